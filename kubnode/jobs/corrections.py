"""What a job's images say about earlier results, whether or not it has a result for the same peers.

The same UIDs and pixels under another patient or study are a correction: the earlier result is replaced.
The same pixels alone may also be an anonymised copy, or another archive's: the earlier result is only
listed as possibly misfiled, and is still sent.
"""

from __future__ import annotations

from sqlalchemy import ColumnElement, Connection, RowMapping, func, select, update

from kubnode.jobs.leases import cancel_replaced
from kubnode.jobs.lineage import Lineage, are_filed_alike, are_related
from kubnode.jobs.tables import JobState, deliveries, jobs


def lock_pixels(connection: Connection, digest: str | None) -> None:
    """Two copies under different UIDs may finish at once, and one has to see the other.

    On SQLite the transaction already holds the only write lock.
    """
    if digest and connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(digest))))


def later_correction(lineage: Lineage, pixels: str | None) -> int | None:
    """A job that has corrected this one's images since. This one was then retried, or waited for slices."""
    job = lineage.job
    later = (row for row in lineage.family if lineage.came_before(job, row) and are_related(job, row))
    corrections = (row for row in later if _is_correction(row, job, row["pixels_digest"], pixels))
    return next((row["id"] for row in corrections if _peers_corrected(row, job) is None), None)


def note_corrections(connection: Connection, lineage: Lineage) -> None:
    """The lineage's job has just finished."""
    job = lineage.job
    for earlier in lineage.family:
        has_results = earlier["objects"] and not earlier["silent"]
        is_another = lineage.came_before(earlier, job) and earlier["result_key"] != job["result_key"]
        patient_is_known = earlier["filing"] or earlier["purged_at"] is None  # 0.1.0 kept no digest of it
        if has_results and is_another and patient_is_known and are_related(job, earlier):
            _compare(connection, job, earlier)
    if job["pixels_digest"] and job["filing"]:
        _list_copies(connection, job)


def _compare(connection: Connection, job: RowMapping, earlier: RowMapping) -> None:
    theirs = deliveries.c.job_id == earlier["id"]
    digests = job["pixels_digest"], earlier["pixels_digest"]
    if _is_correction(job, earlier, *digests):
        peers = _peers_corrected(job, earlier)
        wrong = theirs if peers is None else theirs & deliveries.c.peer.in_(peers)
        standing = update(deliveries).where(wrong, deliveries.c.replaced_by.is_(None))
        if connection.execute(standing.values(replaced_by=job["id"])).rowcount:
            unmarked = update(jobs).where(jobs.c.id == earlier["id"], jobs.c.replaced_by.is_(None))
            connection.execute(unmarked.values(replaced_by=job["id"]))
            cancel_replaced(connection, theirs, reason="Its image has been corrected since.")
    elif not all(digests) and not are_filed_alike(job, earlier):
        _list(connection, theirs, job["id"])  # without the pixels, it may be another picture


def _is_correction(job: RowMapping, earlier: RowMapping, pixels: str | None, before: str | None) -> bool:
    if not pixels or not before or job["outcome"] == JobState.FAILED:
        return False
    if not are_filed_alike(job, earlier):
        return pixels == before
    # Other voxels in the same CT study may be a part of the series, or another reconstruction.
    return pixels != before and job["study_id"] is None


def _peers_corrected(job: RowMapping, earlier: RowMapping) -> set[str] | None:
    """Where the correction holds. None is everywhere."""
    if job["peer"] == earlier["peer"]:
        return None
    own = {job["peer"], *job["routes"]}
    if _is_from_an_archive(earlier):  # which may hold the image under a patient of its own
        own = {job["peer"]} if _is_from_an_archive(job) else own
        return None if earlier["peer"] in own else own
    return own if own.isdisjoint(earlier["routes"]) else None


def _is_from_an_archive(job: RowMapping) -> bool:
    """An archive takes the results of the images that it sends."""
    return job["peer"] in job["routes"]


def _list_copies(connection: Connection, job: RowMapping) -> None:
    same_pixels = select(jobs.c.id).where(jobs.c.pixels_digest == job["pixels_digest"])
    before = jobs.c.id < job["id"]
    # A resend says nothing new about the jobs before its first sending.
    sent_before = same_pixels.where(before, jobs.c.filing == job["filing"]).order_by(jobs.c.id.desc())
    since = connection.scalar(sent_before.limit(1)) or 0
    elsewhere = same_pixels.where(
        jobs.c.filing != job["filing"], jobs.c.result_key.is_distinct_from(job["result_key"] or "")
    )
    _list(connection, deliveries.c.job_id.in_(elsewhere.where(before, jobs.c.id > since)), job["id"])
    # Jobs under different UIDs may finish in any order.
    if later := connection.scalar(elsewhere.where(jobs.c.id > job["id"]).order_by(jobs.c.id).limit(1)):
        _list(connection, deliveries.c.job_id == job["id"], later)


def _list(connection: Connection, chosen: ColumnElement[bool], refiled_by: int) -> None:
    """One that an admin has found rightly filed is listed again only for a newer copy."""
    kept_before = deliveries.c.kept_at.is_not(None) & (deliveries.c.refiled_by < refiled_by)
    unlisted = update(deliveries).where(chosen, deliveries.c.refiled_by.is_(None) | kept_before)
    connection.execute(unlisted.values(refiled_by=refiled_by, kept_at=None))
