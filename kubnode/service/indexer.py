"""Adds the rows of CT slices after their Success, many to a transaction, and of those that a crash left."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from kubnode.store.batches import SliceBatch, abandoned_batches, with_rows
from kubnode.store.database import Store

TICK_S = 0.1
RECOVERY_S = 1.0  # between looks for the batches of another receiver that has died
SLICES_PER_COMMIT = 100  # so that a film never waits long for the database

# Python runs one thread at a time, so indexing would slow a sender of over 300 slices a second.
FAST_SLICES, FAST_S = 10, 0.03


class Unindexed(NamedTuple):
    file: Path
    record: bytes  # its batch's


class Indexer:
    """Rows are added in the order of the slices' arrival. Any thread may call it.

    `index` is given files that have no row. `on_recovered` is given the record of a batch that a crash left,
    once all its files have rows.
    """

    def __init__(
        self,
        store: Store,
        index: Callable[[Sequence[Unindexed]], None],
        on_recovered: Callable[[bytes], None],
    ) -> None:
        self._store, self._index, self._on_recovered = store, index, on_recovered
        self._waiting: list[Unindexed | Callable[[], None]] = []  # only the lock's holder removes any
        self._lock = threading.Lock()
        self._arrivals = deque([0.0] * FAST_SLICES, FAST_SLICES)
        self._recovered_at = 0.0

    def add(self, batch: SliceBatch, file: Path) -> None:
        """The file is durable when this returns. Raises OSError."""
        self._waiting.append(Unindexed(batch.add(file), batch.record))
        self._arrivals.append(monotonic())

    def afterwards(self, action: Callable[[], None]) -> None:
        """Do this once all that was added so far has its rows."""
        self._waiting.append(action)

    def step(self) -> float:
        if (pause_s := self._arrivals[0] + FAST_S - monotonic()) > 0:
            return pause_s
        self.catch_up()
        if monotonic() > self._recovered_at + RECOVERY_S:
            self.recover()
        return TICK_S

    def catch_up(self) -> None:
        """Index all that was added so far. After an error, the next call goes on with the rest."""
        with self._lock:
            waiting = list(self._waiting)
            self._add_rows([each for each in waiting if isinstance(each, Unindexed)])
            for each in waiting:
                if not isinstance(each, Unindexed):
                    each()
                del self._waiting[0]

    def recover(self) -> None:
        with self._lock:
            for batch in abandoned_batches(self._store.spool):
                self._add_rows([Unindexed(file, batch.record) for file in batch.files()])
                self._on_recovered(batch.record)
                batch.finish()
            self._recovered_at = monotonic()

    def _add_rows(self, slices: Sequence[Unindexed]) -> None:
        for start in range(0, len(slices), SLICES_PER_COMMIT):
            some = slices[start : start + SLICES_PER_COMMIT]
            # An earlier try may have committed, even if it then got no reply.
            indexed = with_rows(self._store, [each.file.name for each in some])
            self._index([each for each in some if each.file.name not in indexed])
