"""Compares a job with the others about the same images: is it new, a resend, a correction or misfiled?

Jobs about the same images have the same digest in the column `lineage`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, case, exists, func, select, update

from kubnode.queue.leases import cancel_replaced
from kubnode.store import audit
from kubnode.store.tables import HL7_MESSAGE, SENT_OR_ON_ITS_WAY, UNFINISHED, JobState, deliveries, jobs

WAITING = "The series does not cover the urinary tract yet. Waiting for more slices."
STANDS = deliveries.c.state.in_(SENT_OR_ON_ITS_WAY) & deliveries.c.replaced_by.is_(None)
IS_APART = jobs.c.silent & jobs.c.backfill_id.is_not(None)


def own_lineage(job: Mapping[Any, Any], images: str | None = None) -> str | None:
    """A backfill that sends nothing stands apart: it never delays, corrects or stands in for another job."""
    is_apart = job["silent"] and job.get("backfill_study_id")
    return audit.digest("backfill", str(job["backfill_study_id"]), images) if is_apart else None


def has_its_turn() -> ColumnElement[bool]:
    """Jobs about the same images run one at a time and in order, so that each sees the earlier results.

    Jobs that wait for more slices go last, so that they block no other. Among them the newest goes first,
    since it may correct the patient of an older one.
    """
    other = jobs.alias("other")
    ahead = case(
        (jobs.c.reason == WAITING, other.c.reason.is_distinct_from(WAITING) | (other.c.id > jobs.c.id)),
        else_=other.c.reason.is_distinct_from(WAITING) & (other.c.id < jobs.c.id),
    ) | (other.c.state == JobState.RUNNING)
    # Adding "" keeps the planner off the index on state, so it reads only the few jobs of these images.
    unfinished = (other.c.state + "").in_(UNFINISHED)
    return ~exists().where(other.c.lineage == jobs.c.lineage, unfinished, ahead).correlate(jobs)


@dataclass(frozen=True)
class RelatedJobs:
    job: RowMapping
    all_jobs: tuple[RowMapping, ...]  # every job about the same images, oldest first
    replaceable: tuple[RowMapping, ...]  # those with a current result at the peers that this job sends to

    @classmethod
    def of(cls, connection: Connection, job: RowMapping) -> RelatedJobs:
        if job["lineage"] is None:
            return cls(job, (), ())
        # Filtered in Python: with more conditions, SQLite may choose an index that scans every job.
        everyone = select(jobs).where(jobs.c.lineage == job["lineage"]).order_by(jobs.c.id)
        all_jobs = tuple(connection.execute(everyone).mappings())
        replaceable = [row for row in all_jobs if _may_replace(job, row)]
        # One that was replaced at other peers may still stand at this job's.
        replaced = [row["id"] for row in replaceable if row["replaced_by"]]
        theirs = select(deliveries.c.job_id, deliveries.c.peer, STANDS).where(
            deliveries.c.job_id.in_(replaced)
        )
        sent = connection.execute(theirs).all() if replaced else []
        standing = {job_id for job_id, peer, stands in sent if stands and peer in job["routes"]}
        if job["compares"]:  # the one before it was marked as soon as a study was corrected
            standing.update(job["related"])
        replaceable = [row for row in replaceable if not row["replaced_by"] or row["id"] in standing]
        return cls(job, all_jobs, tuple(replaceable))

    def without_digest(self) -> list[int]:
        """The jobs with results from 0.1.0, which kept no digest of the pixels."""
        old = (row for row in self.all_jobs if row["filing"] is None and row["pixels_digest"] is None)
        return [row["id"] for row in old if row["objects"] and row["id"] < self.job["id"]]

    def earlier_results(self) -> list[tuple[RowMapping, str | None]]:
        """One job for each result that this one may replace, and the pixel digest needed to replace it.

        Under another patient, the same UID is a correction only if the pixels are the same too.
        """
        found: dict[str, tuple[RowMapping, str | None]] = {}
        for row in self.replaceable:
            same_patient = are_filed_alike(self.job, row)
            if same_patient or row["pixels_digest"]:
                found.setdefault(row["result_key"], (row, None if same_patient else row["pixels_digest"]))
        return list(found.values())

    def first_with(self, key: str) -> int | None:
        """The job that made the same result before."""
        others = (row for row in self.replaceable if row["id"] != self.job["id"])
        return next((row["id"] for row in others if row["result_key"] == key), None)

    def later_with(self, keys: Collection[str]) -> int | None:
        """An old job that is tried again must not replace the result of a correction that came since."""
        later = (row for row in self.replaceable if row["id"] > self.job["id"])
        return next((row["id"] for row in later if row["result_key"] in keys), None)

    def replace(self, connection: Connection, keys: Collection[str], new_key: str) -> None:
        """Mark those results as replaced at this job's peers, and its own result from before a retry."""
        job_id = self.job["id"]
        ids = [row["id"] for row in self.replaceable if row["result_key"] in keys and row["id"] != job_id]
        if not ids and self.job["result_key"] is None:
            return
        connection.execute(update(jobs).where(jobs.c.id.in_(ids)).values(replaced_by=job_id))
        theirs = deliveries.c.job_id.in_(ids) & deliveries.c.peer.in_(self.job["routes"])
        own = (deliveries.c.job_id == job_id) & (deliveries.c.result_key != new_key)
        stale = update(deliveries).where(theirs | own, deliveries.c.replaced_by.is_(None))
        connection.execute(stale.values(replaced_by=job_id))
        cancel_replaced(connection, deliveries.c.job_id.in_([*ids, job_id]))


def kind_of(name: str) -> str:
    """An object is named for its kind, with a number where there are several: "sc", "sc-1"."""
    return name.partition("-")[0]


def are_filed_alike(job: RowMapping, other: RowMapping) -> bool:
    """A job from before the second migration has no digest of its filing."""
    keys = ("filing",) if job["filing"] and other["filing"] else ("patient_id", "patient_name", "study_uid")
    return all(job[key] == other[key] for key in keys)


def _may_replace(job: RowMapping, other: RowMapping) -> bool:
    if other["objects"] is None or job["silent"] != other["silent"]:
        return False
    # Two archives may each hold the same image under a patient of their own.
    if job["peer"] != other["peer"] and _archives(job).isdisjoint(other["routes"]):
        return False
    return are_related(job, other)


def _archives(job: RowMapping) -> set[str]:
    """Its peers, except a RIS. That two archives share a RIS does not make one correct the other."""
    return {peer for peer, kinds in job["routes"].items() if HL7_MESSAGE not in kinds}


def are_related(job: RowMapping, other: RowMapping) -> bool:
    """Jobs about one film are always related. Jobs about one CT study are if they share an acquisition."""
    if job["related"] is None or job["id"] == other["id"]:
        return True
    return other["id"] in job["related"] or job["id"] in (other["related"] or ())


def lock_pixels(connection: Connection, digest: str | None) -> None:
    """Two copies under different UIDs may finish at once, and one has to see the other.

    On SQLite the transaction already holds the only write lock.
    """
    if digest and connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(digest))))


def later_correction(history: RelatedJobs, pixels: str | None, slices: str | None) -> int | None:
    """A job that has corrected this one's images since. This one was then retried, or waited for slices."""
    job, digests = history.job, {"pixels_digest": pixels, "slice_digests": slices}
    later = (row for row in history.all_jobs if row["id"] > job["id"] and are_related(job, row))
    corrections = (row for row in later if _is_correction(row, job, digests))
    return next((row["id"] for row in corrections if _peers_corrected(row, job) is None), None)


def note_corrections(connection: Connection, history: RelatedJobs) -> None:
    """Once a job has finished, mark the results that it corrects and list those that may be misfiled."""
    job = history.job
    for earlier in history.all_jobs:
        has_results = earlier["objects"] and not earlier["silent"]
        is_another = earlier["id"] < job["id"] and earlier["result_key"] != job["result_key"]
        patient_is_known = earlier["filing"] or earlier["purged_at"] is None  # 0.1.0 kept no digest of it
        if has_results and is_another and patient_is_known and are_related(job, earlier):
            _compare(connection, job, earlier)
    # A job that waited for slices finishes after those that came since.
    for later in history.all_jobs:
        has_finished = later["id"] > job["id"] and later["finished_at"]
        if has_finished and are_related(job, later) and not are_filed_alike(job, later):
            list_as_misfiled(connection, deliveries.c.job_id == job["id"], later["id"])
    if job["pixels_digest"] and job["filing"] and not own_lineage(job):
        _list_copies(connection, job)


def _compare(connection: Connection, job: RowMapping, earlier: RowMapping) -> None:
    theirs = deliveries.c.job_id == earlier["id"]
    if _is_correction(job, earlier, dict(earlier)):
        peers = _peers_corrected(job, earlier)
        wrong = theirs if peers is None else theirs & deliveries.c.peer.in_(peers)
        standing = update(deliveries).where(wrong, deliveries.c.replaced_by.is_(None))
        if connection.execute(standing.values(replaced_by=job["id"])).rowcount:
            unmarked = update(jobs).where(jobs.c.id == earlier["id"], jobs.c.replaced_by.is_(None))
            connection.execute(unmarked.values(replaced_by=job["id"]))
            cancel_replaced(connection, theirs, reason="Its image has been corrected since.")
    elif not are_filed_alike(job, earlier):
        # It may be another picture under a reused UID, or the same one compressed with loss.
        list_as_misfiled(connection, theirs, job["id"])


def _is_correction(job: RowMapping, earlier: RowMapping, digests: Mapping[str, Any]) -> bool:
    """`digests` are the earlier job's, which its row lacks until it has finished."""
    pixels, before = job["pixels_digest"], digests["pixels_digest"]
    if not pixels or not before or job["outcome"] == JobState.FAILED:
        return False
    if not are_filed_alike(job, earlier):
        slices, slices_before = (set((one["slice_digests"] or "").split()) for one in (job, digests))
        return pixels == before or bool(slices_before and slices_before <= slices)
    # Other voxels in the same CT study may be a part of the series, or another reconstruction.
    return pixels != before and job["study_id"] is None


def _peers_corrected(job: RowMapping, earlier: RowMapping) -> set[str] | None:
    """Where the correction holds. None is everywhere."""
    if job["peer"] == earlier["peer"]:
        return None
    own = {job["peer"], *_archives(job)}
    if _is_from_an_archive(earlier):  # which may hold the image under a patient of its own
        own = {job["peer"]} if _is_from_an_archive(job) else own
        return None if earlier["peer"] in own else own
    return own if own.isdisjoint(earlier["routes"]) else None


def _is_from_an_archive(job: RowMapping) -> bool:
    """An archive takes the results of the images that it sends."""
    return job["peer"] in job["routes"]


def _list_copies(connection: Connection, job: RowMapping) -> None:
    same_pixels = select(jobs.c.id).where(jobs.c.pixels_digest == job["pixels_digest"], ~IS_APART)
    before = jobs.c.id < job["id"]
    # A resend says nothing new about the jobs before its first sending.
    sent_before = same_pixels.where(before, jobs.c.filing == job["filing"]).order_by(jobs.c.id.desc())
    since = connection.scalar(sent_before.limit(1)) or 0
    elsewhere = same_pixels.where(
        jobs.c.filing != job["filing"], jobs.c.result_key.is_distinct_from(job["result_key"] or "")
    )
    list_as_misfiled(
        connection, deliveries.c.job_id.in_(elsewhere.where(before, jobs.c.id > since)), job["id"]
    )
    # Jobs under different UIDs may finish in any order.
    if later := connection.scalar(elsewhere.where(jobs.c.id > job["id"]).order_by(jobs.c.id).limit(1)):
        list_as_misfiled(connection, deliveries.c.job_id == job["id"], later)


def list_as_misfiled(connection: Connection, chosen: ColumnElement[bool], refiled_by: int) -> None:
    """One that an admin has found rightly filed is listed again only for a newer copy."""
    kept_before = deliveries.c.kept_at.is_not(None) & (deliveries.c.refiled_by < refiled_by)
    unlisted = update(deliveries).where(chosen, deliveries.c.refiled_by.is_(None) | kept_before)
    connection.execute(unlisted.values(refiled_by=refiled_by, kept_at=None))
