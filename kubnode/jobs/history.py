"""What became of the jobs, for people to read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from kubnode.jobs.store import Store
from kubnode.jobs.tables import UNFINISHED, UNSENT, DeliveryState, JobState, deliveries, jobs


@dataclass(frozen=True)
class DeliveryRecord:
    peer: str
    kind: str
    state: DeliveryState
    reason: str | None


@dataclass(frozen=True)
class JobRecord:
    id: int
    state: JobState
    reason: str | None
    summary: dict[str, Any] | None  # its entry of findings.json
    deliveries: tuple[DeliveryRecord, ...]

    @property
    def settled(self) -> bool:
        """It has finished, and has nothing left to send."""
        finished = self.state not in UNFINISHED
        return finished and all(delivery.state not in UNSENT for delivery in self.deliveries)


def list_jobs(store: Store, limit: int = 100) -> list[JobRecord]:
    """The latest jobs, oldest first."""
    with store.reading() as connection:
        rows = connection.execute(select(jobs).order_by(jobs.c.id.desc()).limit(limit)).all()
        found: dict[int, list[DeliveryRecord]] = {row.id: [] for row in rows}
        theirs = select(deliveries).where(deliveries.c.job_id.in_(found)).order_by(deliveries.c.id)
        for row in connection.execute(theirs):
            found[row.job_id].append(DeliveryRecord(row.peer, row.kind, DeliveryState(row.state), row.reason))
    return [
        JobRecord(r.id, JobState(r.state), r.reason, r.summary, tuple(found[r.id])) for r in reversed(rows)
    ]
