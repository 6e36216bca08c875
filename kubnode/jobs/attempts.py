"""An attempt at a job: claim it, then commit its results or put it back."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, select

from kubnode.config import Routes
from kubnode.jobs.leases import DELIVERIES, JOBS, Lease
from kubnode.jobs.report import Report
from kubnode.jobs.spool import remove
from kubnode.jobs.store import Store
from kubnode.jobs.tables import SENT_OR_ON_ITS_WAY, JobState, deliveries, instances, job_instances


@dataclass(frozen=True)
class Attempt:
    lease: Lease
    job_id: int
    failures: int  # of the earlier attempts
    images: tuple[Path, ...]
    routes: Routes
    folder: Path  # this attempt's own, for its results

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(kind for kinds in self.routes.values() for kind in kinds)


def claim_job(store: Store) -> Attempt | None:
    with store.engine.begin() as connection:
        if (lease := JOBS.claim(connection)) is None:
            return None
        (job,) = lease.rows
        files = select(instances.c.file).join(job_instances).where(job_instances.c.job_id == job["id"])
        images = tuple(
            store.spool.images / name for name in connection.scalars(files.order_by(instances.c.id))
        )
    return Attempt(
        lease, job["id"], job["failures"], images, job["routes"], store.spool.attempts / lease.token
    )


def commit_job(store: Store, attempt: Attempt, report: Report) -> tuple[JobState, str | None]:
    """Finish the job and queue its deliveries, in one transaction. Returns its state, and the reason."""
    routes = attempt.routes.items()
    wanted = [(peer, kind) for peer, kinds in routes for kind in report.objects if kind in kinds]
    with store.engine.begin() as connection:
        earlier = _earlier_jobs(connection, report.key)
        new = [delivery for delivery in wanted if delivery not in earlier]
        reason = report.reason
        if report.outcome in (JobState.SKIPPED, JobState.FAILED):
            state = JobState(report.outcome)
        elif wanted and not new:
            state, reason = JobState.SKIPPED, f"A resend: job {earlier[wanted[0]]} made the same result."
        else:
            state = JobState.DONE
        attempt.lease.finish(
            connection,
            attempt.job_id,
            state,
            reason=reason,
            outcome=report.outcome,
            summary=report.summary,
            folder=attempt.folder.name if report.objects else None,
        )
        for peer, kind in new:
            result = {"result_key": report.key, "kind": kind, "sop_instance_uid": report.objects[kind]}
            DELIVERIES.add(connection, job_id=attempt.job_id, peer=peer, **result)
    return state, reason


def put_job_back(store: Store, attempt: Attempt, reason: str, *, wait_s: float, failed: bool) -> None:
    """`failed` is False for an outage or a shutdown, which are not the image's fault."""
    remove(attempt.folder)
    with store.engine.begin() as connection:
        attempt.lease.put_back(connection, attempt.job_id, reason, wait_s, failed)


def _earlier_jobs(connection: Connection, key: str) -> dict[tuple[str, str], int]:
    """For each peer and kind, the job that gave it this very result."""
    rows = connection.execute(select(deliveries).where(deliveries.c.result_key == key))
    return {(row.peer, row.kind): row.job_id for row in rows if row.state in SENT_OR_ON_ITS_WAY}
