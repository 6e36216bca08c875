"""Group commits: threads that write at the same time share one transaction, and so one flush of the disk."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from sqlalchemy import Connection, Engine


@dataclass(eq=False)
class Write:
    rows: Callable[[Connection], int]  # called again if another write's error rolls it back
    outcome: Future[int] = field(default_factory=Future)
    may_be_committed: bool = False  # a commit whose reply is lost may still have happened


class Commits:
    """A thread that finds no open transaction commits all waiting writes. A lone write never waits."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._waiting: list[Write] = []
        self._changed = threading.Condition()
        self._is_committing = False

    def run(self, write: Write) -> int:
        """Returns what its `rows` returned, once they are committed."""
        if self._engine.dialect.name != "sqlite":
            # Postgres groups its flushes itself, and could deadlock over the row locks of many.
            self._commit([write])
        else:
            with self._changed:
                self._waiting.append(write)
            while group := self._await_turn(write):
                try:
                    self._commit(group)
                finally:
                    self._end_turn()
        return write.outcome.result()

    def _await_turn(self, write: Write) -> list[Write]:
        """Returns the writes that this thread must commit, or none if its own write is done."""
        with self._changed:
            self._changed.wait_for(lambda: write.outcome.done() or not self._is_committing)
            if write.outcome.done():
                return []
            self._is_committing = True
            return list(self._waiting)

    def _end_turn(self) -> None:
        with self._changed:
            self._waiting = [write for write in self._waiting if not write.outcome.done()]
            self._is_committing = False
            self._changed.notify_all()

    def _commit(self, group: list[Write]) -> None:
        """An error in one write fails only that write. The others stay waiting."""
        affected, results = group, []
        try:
            with self._engine.begin() as connection:
                for write in group:
                    affected = [write]
                    results.append(write.rows(connection))
                affected = group
                for write in group:
                    write.may_be_committed = True
        except Exception as error:  # noqa: BLE001 - it is raised in the threads that it concerns
            for write in affected:
                write.outcome.set_exception(error)
        else:
            for write, result in zip(group, results, strict=True):
                write.outcome.set_result(result)
