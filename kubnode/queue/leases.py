"""Leases on jobs and deliveries. Only the holder of a lease may finish the work or put it back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Engine,
    RowMapping,
    Select,
    Table,
    insert,
    select,
    update,
)

from kubnode.store.tables import REJECTION_NOTE, DeliveryState, JobState, Now, deliveries, events, jobs

LEASE_S = 20.0


@dataclass(frozen=True)
class Backoff:
    first_s: float = 1.0
    longest_s: float = 60.0

    def after(self, failures: int) -> float:
        """Doubles with each failure, up to the longest."""
        return min(self.first_s * 2.0 ** min(failures - 1, 64), self.longest_s)


class LeaseLost(Exception):
    """The lease ran out and the work was requeued, so this attempt is discarded."""


@dataclass(frozen=True)
class Queue:
    """A table of work. The rows of one job are claimed together."""

    table: Table
    job_id: Column[int]
    waiting: str
    busy: str
    order: tuple[Column[Any], ...]

    def add(self, connection: Connection, **values: object) -> int:
        row = connection.execute(insert(self.table).returning(self.table), {"state": self.waiting} | values)
        return int(self._record(connection, row.mappings().all())[0]["id"])

    def change(
        self, connection: Connection, *where: ColumnElement[bool], **values: object
    ) -> Sequence[RowMapping]:
        """Every change of state goes through here, and leaves an event."""
        values = {"lease_token": None, "lease_until": None, "reason": None} | values
        changed = connection.execute(update(self.table).where(*where).values(values).returning(self.table))
        return self._record(connection, changed.mappings().all())

    def any_due(self, *where: ColumnElement[bool]) -> Select[int]:
        """An idle process polls with this query, which takes no lock."""
        return select(self.table.c.id).where(*self._due(), *where).order_by(*self.order[:-1]).limit(1)

    def claim(self, connection: Connection, *where: ColumnElement[bool], **values: object) -> Lease | None:
        columns = self.table.c
        due = (*self._due(), *where)
        # SQLite has no SKIP LOCKED, and needs none: there the transaction holds the only write lock.
        free = select(columns.id).where(*due).with_for_update(skip_locked=True).correlate(None)
        next_job = free.with_only_columns(self.job_id).order_by(*self.order).limit(1).scalar_subquery()
        chosen = columns.id.in_(free.where(self.job_id == next_job))
        token = uuid4().hex
        rows = self.change(
            connection, chosen, state=self.busy, lease_token=token, lease_until=Now() + LEASE_S, **values
        )
        return Lease(self, token, rows) if rows else None

    def expire(self, connection: Connection, **values: object) -> int:
        """Requeue the work whose lease has run out. That does not count as a failure."""
        expired = (self.table.c.state == self.busy, self.table.c.lease_until < Now())
        return len(
            self.change(connection, *expired, state=self.waiting, reason="Its lease ran out.", **values)
        )

    def _due(self) -> tuple[ColumnElement[bool], ...]:
        return self.table.c.state == self.waiting, self.table.c.due_at <= Now()

    def _record(self, connection: Connection, rows: Sequence[RowMapping]) -> Sequence[RowMapping]:
        rows = sorted(rows, key=lambda row: row["id"])
        if rows:
            connection.execute(insert(events), [self._event(row) for row in rows])
        return rows

    def _event(self, row: RowMapping) -> dict[str, object]:
        event = {"job_id": row[self.job_id], "state": row["state"], "reason": row["reason"]}
        return event | {"delivery_id": row["id"] if self.table is deliveries else None}


@dataclass(frozen=True)
class Lease:
    queue: Queue
    token: str
    rows: Sequence[RowMapping]

    def renew(self, engine: Engine) -> None:
        table = self.queue.table
        held = (table.c.id.in_([row["id"] for row in self.rows]), table.c.lease_token == self.token)
        with engine.begin() as connection:
            connection.execute(update(table).where(*held).values(lease_until=Now() + LEASE_S))

    def finish(self, connection: Connection, row_id: int, state: str, **values: object) -> RowMapping:
        return self._release(connection, row_id, state=state, finished_at=Now(), **values)

    def put_back(
        self,
        connection: Connection,
        row_id: int,
        reason: str | None,
        wait_s: float,
        failed: bool,
        **values: object,
    ) -> None:
        failures = self.queue.table.c.failures + int(failed)
        values |= {"reason": reason, "due_at": Now() + wait_s, "failures": failures}
        self._release(connection, row_id, state=self.queue.waiting, **values)

    def _release(self, connection: Connection, row_id: int, **values: object) -> RowMapping:
        columns = self.queue.table.c
        held = (columns.id == row_id, columns.lease_token == self.token)
        if not (rows := self.queue.change(connection, *held, **values)):
            raise LeaseLost
        return rows[0]


JOBS = Queue(jobs, jobs.c.id, JobState.QUEUED, JobState.RUNNING, (jobs.c.priority, jobs.c.due_at, jobs.c.id))
DELIVERIES = Queue(
    deliveries,
    deliveries.c.job_id,
    DeliveryState.PENDING,
    DeliveryState.SENDING,
    (deliveries.c.due_at, deliveries.c.id),
)


def expire_leases(engine: Engine) -> int:
    with engine.begin() as connection:
        count = JOBS.expire(connection, lapses=jobs.c.lapses + 1)
        count += DELIVERIES.expire(connection, unanswered=True)
        if count:
            cancel_replaced(connection)
        return count


def cancel_deliveries(connection: Connection, reason: str, *where: ColumnElement[bool]) -> int:
    values = {"state": DeliveryState.CANCELLED, "reason": reason, "finished_at": Now()}
    unanswered = deliveries.c.unanswered | (deliveries.c.state == DeliveryState.SENDING)
    return len(DELIVERIES.change(connection, *where, **values, unanswered=unanswered))


def cancel_replaced(
    connection: Connection, *where: ColumnElement[bool], reason: str = "A newer job replaces it."
) -> None:
    """Cancel pending deliveries of replaced results. One that is being sent is cancelled only if it fails."""
    stale = (deliveries.c.state == DeliveryState.PENDING, deliveries.c.replaced_by.is_not(None))
    cancel_deliveries(connection, reason, *stale, deliveries.c.kind != REJECTION_NOTE, *where)
