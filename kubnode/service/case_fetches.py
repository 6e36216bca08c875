"""Fetches the images of a case again, once they have left the spool. It runs in a receiver."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import structlog
from sqlalchemy import RowMapping

from kubnode.config import Config, ConfigError
from kubnode.dicom.net.query import ArchiveError, ArchiveUnavailable, find_series
from kubnode.queue import retrievals
from kubnode.queue.case_fetches import case_source, claim_fetch, fetched_files
from kubnode.queue.leases import LeaseLost
from kubnode.service.loop import IDLE_S, renewing
from kubnode.service.retrieval import Retriever
from kubnode.store.database import Store
from kubnode.store.retention import BACKFILL_RESERVES
from kubnode.store.tables import Now, StudyState

MAX_ATTEMPTS = 2  # a reader is waiting; only a second request shows that the rest are objects of no use

log = structlog.get_logger()


@dataclass
class CaseFetcher:
    config: Callable[[], Config]
    store: Store
    retriever: Retriever

    def step(self) -> float:
        """Do one fetch, if one is due. Returns the seconds until it is worth asking again."""
        if (lease := claim_fetch(self.store)) is None:
            return IDLE_S
        (fetch,) = lease.rows
        with suppress(LeaseLost), renewing(lease, self.store.engine):  # its job may be deleted meanwhile
            try:
                reason, tries_again = self._fetch(fetch), False
            except (ArchiveUnavailable, ConfigError) as error:
                reason, tries_again = f"{fetch['peer']} could not be asked. {error}", False
            except ArchiveError as error:
                reason, tries_again = str(error), fetch["failures"] + 1 < MAX_ATTEMPTS
            with self.store.engine.begin() as connection:
                if reason and (tries_again or self.retriever.is_stopping):
                    lease.put_back(connection, fetch["id"], reason, 0, tries_again)
                    return 0
                state = StudyState.FAILED if reason else StudyState.ANALYSED
                lease.finish(connection, fetch["id"], state, reason=reason, due_at=Now())
            if reason:
                log.warning(
                    "images not fetched again", job=fetch["job_id"], peer=fetch["peer"], reason=reason
                )
        return 0

    def _fetch(self, fetch: RowMapping) -> str | None:
        """Returns why it cannot be done."""
        config, peer = self.config(), fetch["peer"]
        with self.store.reading() as connection:
            source = case_source(connection, fetch["job_id"])
        if source is None:
            return "The UIDs of its images are no longer kept."
        if peer not in config.peers or config.peers[peer].paused:
            return f"The peer {peer} is paused, or has been removed."
        if self.store.spool.free_mib() < (least_mib := BACKFILL_RESERVES * config.limits.free_disk_mib):
            return f"Less than {least_mib} MiB of disk is free."
        archive, purpose = self.retriever.archive(peer), retrievals.Purpose("fetch_id", fetch["id"])
        for series in find_series(archive, source["study_uid"]):
            if series.uid == source["series_uid"]:
                self.retriever.fetch(archive, peer, purpose, series)
                retrievals.complete(self.store, purpose, series.uid)
        with self.store.reading() as connection:
            is_whole = fetched_files(connection, fetch["id"], source)
        return None if is_whole else f"{peer} no longer holds the images that were analysed."
