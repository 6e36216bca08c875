"""An attempt at a job: claim it, then commit its results or put it back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection, select

from kubnode.jobs.leases import DELIVERIES, JOBS, Lease, LeaseLost
from kubnode.jobs.lineage import STANDS, Lineage, has_its_turn
from kubnode.jobs.report import Report, kind_of
from kubnode.jobs.spool import remove
from kubnode.jobs.store import Store
from kubnode.jobs.tables import JobState, deliveries, instances, job_instances, jobs

_HAS_ITS_TURN = has_its_turn()
_ANY_DUE = JOBS.any_due()


@dataclass(frozen=True)
class Attempt:
    lease: Lease
    job_id: int
    failures: int  # of the earlier attempts
    lapses: int
    images: tuple[Path, ...]
    slices: int
    objection: str | None
    kinds: frozenset[str]
    lineage: Lineage
    folder: Path  # this attempt's own, for its results


def claim_job(store: Store, *, silent: bool = False) -> Attempt | None:
    """A job that is taken up during a `silent` trial belongs to it, whenever it came."""
    with store.reading() as connection:
        if connection.scalar(_ANY_DUE) is None:
            return None
    with store.engine.begin() as connection:
        if (lease := JOBS.claim(connection, _HAS_ITS_TURN, silent=jobs.c.silent | silent)) is None:
            return None
        (job,) = lease.rows
        files = select(instances.c.file).join(job_instances).where(job_instances.c.job_id == job["id"])
        names = connection.scalars(files.order_by(instances.c.id)).all()
        lineage = Lineage.of(connection, job)
    return Attempt(
        lease,
        job["id"],
        job["failures"],
        job["lapses"],
        tuple(store.spool.images / name for name in names),
        job["slices"] or 0,
        job["objection"],
        frozenset({"sc"}.union(*job["routes"].values())),  # the console shows the capture
        lineage,
        store.spool.attempts / lease.token,
    )


def commit_job(store: Store, attempt: Attempt, report: Report) -> tuple[JobState, str | None]:
    """Finish the job and queue its deliveries, in one transaction. Returns its state, and the reason."""
    if later := attempt.lineage.later_with(report.replaces):
        report = Report(JobState.SKIPPED, f"Job {later} has a later version of the image.")
        remove(attempt.folder)
    try:
        with store.engine.begin() as connection:
            state, reason = _commit(connection, attempt, report)
    except LeaseLost:
        remove(attempt.folder)
        raise
    if before_a_retry := attempt.lineage.job["folder"]:
        remove(store.spool.attempts / before_a_retry)
    return state, reason


def put_job_back(
    store: Store, attempt: Attempt, reason: str, *, wait_s: float, failed: bool, lapsed: bool = False
) -> None:
    """`failed` where the image may be at fault, and `lapsed` where the process was killed from outside."""
    remove(attempt.folder)
    with store.engine.begin() as connection:
        lapses = jobs.c.lapses + int(lapsed)
        attempt.lease.put_back(connection, attempt.job_id, reason, wait_s, failed, lapses=lapses)


def _commit(connection: Connection, attempt: Attempt, report: Report) -> tuple[JobState, str | None]:
    # Read anew, under a lock: a peer may have been removed since the claim.
    own_row = select(jobs).where(jobs.c.id == attempt.job_id).with_for_update(key_share=True)
    job = connection.execute(own_row).mappings().one()
    lineage = replace(attempt.lineage, job=job)
    routes = {} if job["silent"] else job["routes"]
    wanted = [(peer, name) for peer in routes for name in report.objects if kind_of(name) in routes[peer]]
    given = _given(connection, report.key)
    new = [delivery for delivery in wanted if delivery not in given]
    first = given.get(wanted[0]) if wanted else lineage.first_with(report.key)
    state, reason = JobState.DONE, report.reason
    if report.outcome in (JobState.SKIPPED, JobState.FAILED):
        state = JobState(report.outcome)
    elif not new and first not in (None, attempt.job_id):
        state, reason = JobState.SKIPPED, f"A resend: job {first} made the same result."
    attempt.lease.finish(
        connection,
        attempt.job_id,
        state,
        reason=reason,
        outcome=report.outcome,
        summary=report.summary,
        folder=attempt.folder.name if report.objects else None,
        objects=report.objects or None,
        result_key=report.key or None,
        pixels_digest=report.pixels_digest,
    )
    lineage.replace(connection, report.replaces, report.key)
    for peer, name in new:
        result = {"result_key": report.key, "kind": name, "sop_instance_uid": report.objects[name]}
        DELIVERIES.add(connection, job_id=attempt.job_id, peer=peer, **result)
    return state, reason


def _given(connection: Connection, key: str) -> dict[tuple[str, str], int]:
    """For each peer and object, the job that gave it this very result."""
    rows = connection.execute(
        select(deliveries, STANDS.label("stands")).where(deliveries.c.result_key == key)
    )
    return {(row.peer, row.kind): row.job_id for row in rows if row.stands}
