"""Fetches a series from a peer, for a backfill, a comparison or a review, and checks that it all came."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass

from kubnode.config import Config
from kubnode.dicom.net.archives import archive_for
from kubnode.dicom.net.ingest import Ingest
from kubnode.dicom.net.query import (
    Archive,
    ArchiveError,
    Retrieval,
    Series,
    UnknownDestination,
    list_instances,
)
from kubnode.queue import retrievals
from kubnode.queue.retrievals import Purpose
from kubnode.store.database import Store

LATE_IMAGES_S = 3.0  # some archives report success first, and send afterwards
CHECK_S = 0.1


@dataclass
class Retriever:
    """For one thread, except `interrupt`."""

    config: Callable[[], Config]
    store: Store
    ingest: Ingest
    is_stopping: bool = False
    _archive: Archive | None = None

    def archive(self, peer: str) -> Archive:
        """Raises ConfigError."""
        self._archive = archive_for(self.config(), peer)
        return self._archive

    def interrupt(self) -> None:
        """From another thread, at shutdown."""
        self.is_stopping = True
        if self._archive:
            self._archive.interrupt()

    def fetch(self, archive: Archive, peer: str, purpose: Purpose, series: Series) -> None:
        """Raises ArchiveError."""
        before = held = retrievals.count_images(self.store, purpose, series.uid)
        if series.instances and held >= series.instances:
            return
        settings = self.config().peers[peer]
        is_move = settings.url is None and settings.retrieve == "move"
        listed = list_instances(archive, series) if is_move else []
        number = retrievals.open_retrieval(
            self.store, purpose, peer, series.uid, is_move=is_move, listed=listed
        )
        try:
            archive.fetch(series, Retrieval(number, self.ingest))
        except UnknownDestination:
            retrievals.expect_nothing(self.store, purpose, number)
            raise
        expected, deadline = series.instances or len(listed) or 1, time.monotonic() + LATE_IMAGES_S
        while (count := retrievals.count_images(self.store, purpose, series.uid)) < expected:
            if count > held:
                held, deadline = count, time.monotonic() + LATE_IMAGES_S
            if is_move and time.monotonic() < deadline and not self.is_stopping:
                time.sleep(CHECK_S)
            elif 0 < count == before:  # asked twice: the rest are objects that the node does not keep
                return
            else:
                advice = (
                    " Check the address and port that it has for this node." if is_move and not count else ""
                )
                raise ArchiveError(
                    f"The archive reported success, but {count} of {expected} images came.{advice}"
                )
