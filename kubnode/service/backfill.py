"""Fetches the studies of running backfills, one at a time. It runs in a receiver, where images arrive."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import structlog
from sqlalchemy import Row

from kubnode.config import Config, ConfigError
from kubnode.dicom.net.query import (
    Archive,
    ArchiveError,
    ArchiveUnavailable,
    UnknownDestination,
    find_series,
)
from kubnode.dicom.read.rules import excluding_rule
from kubnode.queue import backfills, retrievals
from kubnode.queue.backfills import Hours
from kubnode.queue.leases import Backoff, Lease, LeaseLost
from kubnode.service.loop import renewing
from kubnode.service.retrieval import Retriever
from kubnode.service.series_choice import choose_series
from kubnode.store.database import Store
from kubnode.store.retention import BACKFILL_RESERVES
from kubnode.store.tables import BackfillState, Now, StudyState

IDLE_S = 1.0
BUSY_S = 0.2  # while it waits for the workers
OUTAGE_WAIT_S = 5.0
MAX_ATTEMPTS = 4  # to fetch one study
RETRY = Backoff(first_s=3)
FAILURES_TO_PAUSE = 10  # so many, with no study fetched, point to the archive and not to a study

log = structlog.get_logger()


@dataclass
class BackfillFetcher:
    config: Callable[[], Config]
    store: Store
    retriever: Retriever

    def step(self) -> float:
        """Fetch one study, if one may be fetched now. Returns the seconds until it is worth asking again."""
        for name in backfills.settle(self.store):
            log.info("backfill finished", backfill=name)
        wait_s = IDLE_S
        for backfill in backfills.running(self.store):
            if reason := self._reason_to_wait(backfill):
                self._record_reason(backfill, reason)
            elif backfill.is_due and (lease := backfills.claim_study(self.store, backfill.id)):
                with suppress(LeaseLost), renewing(lease, self.store.engine):  # it may be cancelled meanwhile
                    self._attempt(backfill, lease)
                return 0
            elif backfill.is_due:
                wait_s = BUSY_S
        return wait_s

    def _reason_to_wait(self, backfill: Row[Any]) -> str | None:
        config = self.config()
        least_mib = BACKFILL_RESERVES * config.limits.free_disk_mib
        if backfill.peer not in config.peers:
            return f"There is no peer called {backfill.peer} any more."
        if config.peers[backfill.peer].paused:
            return f"The peer {backfill.peer} is paused."
        if backfill.send and config.node.silent:
            return "It is to send its results, and the node is in a silent trial."
        if backfill.hours and datetime.now().hour not in Hours.parse(backfill.hours):
            return f"It is outside its hours, {backfill.hours}."
        if self.store.spool.free_mib() < least_mib:
            return f"Less than {least_mib} MiB of disk is free."
        return None

    def _record_reason(self, backfill: Row[Any], reason: str | None, **values: object) -> None:
        if reason != backfill.reason or values:
            with self.store.engine.begin() as connection:
                backfills.change(connection, backfill.id, BackfillState.RUNNING, reason=reason, **values)
        if reason and reason != backfill.reason:
            log.warning("backfill waits", backfill=backfill.name, reason=reason)

    def _attempt(self, backfill: Row[Any], lease: Lease) -> None:
        try:
            state, values = self._fetch_study(self.retriever.archive(backfill.peer), backfill, lease)
        except (ArchiveError, ConfigError) as error:
            self._put_back(backfill, lease, error)
        else:
            with self.store.engine.begin() as connection:
                backfills.end_fetch(connection, lease, state, **values)
            self._record_reason(backfill, None)

    def _fetch_study(
        self, archive: Archive, backfill: Row[Any], lease: Lease
    ) -> tuple[StudyState, dict[str, object]]:
        (study,) = lease.rows
        if not (found := find_series(archive, study["study_uid"])):
            raise ArchiveError("The archive lists no series in the study.")
        peer = self.config().peers[backfill.peer]
        wanted, reason = choose_series(
            found,
            study["study_description"] or "",
            backfill.modalities,
            partial(excluding_rule, name=backfill.peer, peer=peer, is_complete=False),
            any_body_part=backfill.first_day is None or backfill.description is not None,
        )
        if not wanted:
            return StudyState.SKIPPED, {"reason": reason}
        purpose = retrievals.Purpose("backfill_study_id", study["id"])
        uids = [series.uid for series in wanted]
        has_begun = any(retrievals.count_images(self.store, purpose, uid) for uid in uids)
        if not has_begun and (
            other := retrievals.fetched_before(self.store, backfill, study["study_uid"], uids)
        ):
            return StudyState.ANALYSING, {"same_as": other}
        for series in wanted:
            if not retrievals.is_complete(self.store, purpose, series.uid):
                self.retriever.fetch(archive, backfill.peer, purpose, series)
                retrievals.complete(self.store, purpose, series.uid)
        return StudyState.ANALYSING, {"fetched_at": Now()}

    def _put_back(self, backfill: Row[Any], lease: Lease, error: Exception) -> None:
        """Only a fault that may be the study's own counts against it."""
        (study,), reason = lease.rows, str(error)
        is_outage = isinstance(error, ArchiveUnavailable | ConfigError)
        failed = not is_outage and not self.retriever.is_stopping and not self._reason_to_wait(backfill)
        attempts = study["failures"] + 1
        with self.store.engine.begin() as connection:
            if failed and attempts >= MAX_ATTEMPTS:
                last = f"It could not be fetched in {attempts} attempts. {reason}"
                backfills.end_fetch(connection, lease, StudyState.FAILED, reason=last, failures=attempts)
            else:
                lease.put_back(connection, study["id"], reason, RETRY.after(attempts) * failed, failed)
            keeps_failing = failed and backfills.count_failures(connection, backfill.id) == FAILURES_TO_PAUSE
        if isinstance(error, UnknownDestination) or keeps_failing:
            self._record_reason(backfill, reason, state=BackfillState.PAUSED)
        elif is_outage and not self.retriever.is_stopping:
            self._record_reason(backfill, reason, due_at=Now() + OUTAGE_WAIT_S)
        elif failed:
            log.warning("fetch failed", backfill=backfill.name, attempt=attempts, reason=reason)
