"""An attempt at a job: claim it, then commit its results or put it back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection, select, update

from kubnode.jobs.corrections import later_correction, lock_pixels, note_corrections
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
    kinds: frozenset[str]  # with none, only the digest of the pixels is wanted
    lineage: Lineage
    folder: Path  # this attempt's own, for its results
    reads_for: int | None  # the job of 0.1.0 whose image it reads for a digest, before the job's own


def claim_job(store: Store, *, silent: bool = False) -> Attempt | None:
    """A job that is taken up during a `silent` trial belongs to it, whenever it came."""
    with store.reading() as connection:
        if connection.scalar(_ANY_DUE) is None:
            return None
    with store.engine.begin() as connection:
        if (lease := JOBS.claim(connection, _HAS_ITS_TURN, silent=jobs.c.silent | silent)) is None:
            return None
        (job,) = lease.rows
        lineage = Lineage.of(connection, job)
        reads_for = next((old for old in lineage.without_digest() if _files(connection, old)), None)
        names = _files(connection, reads_for or job["id"])
    kinds = {"sc"}.union(*job["routes"].values())  # the console shows the capture
    return Attempt(
        lease,
        job["id"],
        job["failures"],
        job["lapses"],
        tuple(store.spool.images / name for name in names),
        job["slices"] or 0,
        job["objection"],
        frozenset(() if reads_for or job["skip_reason"] else kinds),
        lineage,
        store.spool.attempts / lease.token,
        reads_for,
    )


def commit_job(store: Store, attempt: Attempt, report: Report) -> tuple[JobState, str | None]:
    """Finish the job and queue its deliveries, in one transaction. Returns its state, and the reason."""
    if attempt.reads_for:
        return _commit_old_digest(store, attempt, report)
    lineage, pixels = attempt.lineage, report.pixels_digest
    if skip_reason := lineage.job["skip_reason"]:
        report = Report(JobState.SKIPPED, skip_reason, pixels_digest=pixels)
        remove(attempt.folder)
    elif later := lineage.later_with(report.replaces) or later_correction(lineage, pixels):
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


def _files(connection: Connection, job_id: int) -> list[str]:
    """Of those images that are still kept."""
    files = select(instances.c.file).join(job_instances).where(job_instances.c.job_id == job_id)
    return list(filter(None, connection.scalars(files.order_by(instances.c.id))))


def _commit_old_digest(store: Store, attempt: Attempt, report: Report) -> tuple[JobState, str]:
    """An image that gives no pixels gets an empty digest, so that it is read only once."""
    reason = f"The image of job {attempt.reads_for} was read first, to compare the two."
    remove(attempt.folder)
    with store.engine.begin() as connection:
        attempt.lease.put_back(connection, attempt.job_id, reason, wait_s=0, failed=False)
        old = update(jobs).where(jobs.c.id == attempt.reads_for)
        connection.execute(old.values(pixels_digest=report.pixels_digest or ""))
    return JobState.QUEUED, reason


def _commit(connection: Connection, attempt: Attempt, report: Report) -> tuple[JobState, str | None]:
    lock_pixels(connection, report.pixels_digest)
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
    finished = attempt.lease.finish(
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
    note_corrections(connection, replace(lineage, job=finished))
    return state, reason


def _given(connection: Connection, key: str) -> dict[tuple[str, str], int]:
    """For each peer and object, the job that gave it this very result."""
    rows = connection.execute(
        select(deliveries, STANDS.label("stands")).where(deliveries.c.result_key == key)
    )
    return {(row.peer, row.kind): row.job_id for row in rows if row.stands}
