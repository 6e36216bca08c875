"""Notices a step of the database's clock, by the monotonic clock, and starts every running wait again."""

from __future__ import annotations

import threading
from collections.abc import Callable
from math import inf
from time import monotonic

import structlog
from sqlalchemy import Column, ColumnElement, Connection, select, update

from kubnode.queue.leases import DELIVERIES, JOBS, LEASE_S
from kubnode.queue.studies import StudyTimeouts, restart_waits
from kubnode.store.database import Store
from kubnode.store.processes import SILENCE_S
from kubnode.store.tables import Now, processes

MIN_STEP_S = 2.0

log = structlog.get_logger()


class Clock:
    """Times are reset and never shifted, so any number of processes may handle the same step."""

    def __init__(self, store: Store, timeouts: Callable[[], StudyTimeouts]) -> None:
        self._store, self._timeouts = store, timeouts
        self._offset_s: tuple[float, float] | None = None  # from the monotonic clock: the least and the most
        self._stepped_at = -inf
        self._lock = threading.Lock()

    def check(self) -> None:
        """Call it before acting on a time that has run out."""
        with self._lock:
            with self._store.reading() as connection:
                before, now, after = monotonic(), connection.execute(select(Now())).scalar_one(), monotonic()
            least, most = now - after, now - before
            if self._offset_s is None:  # it may have been set back while no node ran
                with self._store.engine.begin() as connection:
                    _bring_forward(connection)
            elif least - self._offset_s[1] > MIN_STEP_S or self._offset_s[0] - most > MIN_STEP_S:
                self._restart_timers(most - self._offset_s[0])
            self._offset_s = least, most

    def steady_s(self) -> float:
        """Since the last step."""
        self.check()
        return monotonic() - self._stepped_at

    def _restart_timers(self, step_s: float) -> None:
        skipped_s = max(step_s, 0) + SILENCE_S  # the step is noticed a little after it happens
        with self._store.engine.begin() as connection:
            restart_waits(connection, self._timeouts(), skipped_s)
            _bring_forward(connection)
            for queue in (JOBS, DELIVERIES):
                _set(connection, queue.table.c.lease_until, LEASE_S, queue.table.c.state == queue.busy)
            _set(connection, processes.c.seen_at, 0, processes.c.seen_at > Now() - skipped_s)
        self._stepped_at = monotonic()
        log.warning("the clock has stepped; waits start again", seconds=round(step_s))


def _bring_forward(connection: Connection) -> None:
    """Reset the times that are in the future only because the clock was set back."""
    for queue in (JOBS, DELIVERIES):
        columns = queue.table.c
        _set(
            connection,
            columns.due_at,
            0,
            columns.state.in_([queue.waiting, queue.busy]),
            columns.due_at > Now(),
        )
        too_long = columns.lease_until > Now() + LEASE_S
        _set(connection, columns.lease_until, LEASE_S, columns.state == queue.busy, too_long)
    _set(connection, processes.c.seen_at, 0, processes.c.seen_at > Now())


def _set(connection: Connection, time: Column[float], from_now_s: float, *where: ColumnElement[bool]) -> None:
    connection.execute(update(time.table).where(*where).values({time: Now() + from_now_s}))
