"""One patient's studies and comparisons, and what became of a job's comparison."""

from __future__ import annotations

from dataclasses import dataclass

from sqlalchemy import RowMapping, select

from kubnode.admin.progress import Progress
from kubnode.admin.records import Job
from kubnode.admin.search import read_jobs
from kubnode.patient import Patient
from kubnode.queue.priors import PATIENT_COLUMNS, is_at
from kubnode.store.database import Store
from kubnode.store.tables import JobState, StudyState, jobs, prior_searches

MAX_JOBS = 500  # the latest under one patient ID


@dataclass(frozen=True)
class StudyJobs:
    jobs: list[Job]  # oldest first, and at least one
    comparisons: list[Job]

    @property
    def latest(self) -> Job:
        return self.jobs[-1]


@dataclass(frozen=True)
class PatientRecord:
    patient: Patient
    studies: list[StudyJobs]  # the latest first, and those with no date last
    others: int  # jobs under the same ID that may be another patient's


def find_patient(store: Store, job_id: int) -> PatientRecord | None:
    """The patient of that job, at its archive. None if it is purged, or has no patient ID."""
    columns = select(
        *(jobs.c[name] for name in ("id", "peer", "routes", "filing", "study_time", *PATIENT_COLUMNS))
    )
    with store.reading() as connection:
        own = connection.execute(columns.where(jobs.c.id == job_id)).mappings().one()
        if not own["patient_id"]:
            return None
        same_id = columns.where(jobs.c.patient_id == own["patient_id"]).order_by(jobs.c.id.desc())
        rows = {row["id"]: row for row in (*connection.execute(same_id.limit(MAX_JOBS)).mappings(), own)}
        near = [row for row in rows.values() if is_at(row, own["peer"]) or is_at(own, row["peer"])]
        same = _patient_of(own).among(map(_patient_of, near))
        ids = [row["id"] for row in near if _patient_of(row) in same or _is_same_study(row, own)]
        found = read_jobs(connection, ids)[::-1]
    studies: dict[object, StudyJobs] = {}
    for job in (job for job in found if job.compares is None and (_is_current(job) or job.id == job_id)):
        studies.setdefault(job.study_uid or job.id, StudyJobs([], [])).jobs.append(job)
    for job in found:
        if job.comparison and job.state is JobState.DONE and not job.replaced_by and job.study_uid in studies:
            studies[job.study_uid].comparisons.append(job)

    def when(study: StudyJobs) -> tuple[str, str, int]:
        return study.latest.study_date or "", rows[study.latest.id]["study_time"] or "", study.latest.id

    return PatientRecord(
        _patient_of(own), sorted(studies.values(), key=when, reverse=True), len(rows) - len(ids)
    )


def comparison_progress(store: Store, job: Job) -> Progress | None:
    """None if no prior was looked for."""
    theirs = select(prior_searches).where(prior_searches.c.job_id == job.id)
    with store.reading() as connection:
        search = connection.execute(theirs.order_by(prior_searches.c.id.desc()).limit(1)).first()
        if search is None or job.purged_at:
            return None
        made = read_jobs(connection, [search.comparison_id])[0] if search.comparison_id else None
    reason = search.reason or ""
    if search.state == StudyState.ANALYSED and made:
        if made.replaced_by:
            return Progress("Its comparison has been replaced.", "warn", made.id)
        return Progress(f"{comparison_line(made)} {reason}".strip(), "plain", made.id)
    if search.state in (StudyState.SKIPPED, StudyState.FAILED):
        return Progress(f"No comparison. {reason}", "plain", search.comparison_id)
    if search.state == StudyState.WAITING and search.failures:
        return Progress(f"No comparison yet. {reason} The node tries again.", "warn")
    return Progress("No comparison yet: the node is looking for an earlier study, or comparing one.", "busy")


def comparison_line(job: Job) -> str:
    if not (entry := job.comparison):
        return "Compared."
    kind = "CT" if entry["earlier"]["modality"] == "CT" else "KUB"
    return f"Compared with the {kind} of {entry['earlier']['study_date']}. {entry['headline']}"


def _patient_of(job: RowMapping) -> Patient:
    return Patient(*(job[name] or "" for name in PATIENT_COLUMNS))


def _is_same_study(job: RowMapping, other: RowMapping) -> bool:
    return job["id"] == other["id"] or (job["filing"] is not None and job["filing"] == other["filing"])


def _is_current(job: Job) -> bool:
    """A replaced result may belong to another patient, and a resend repeats one."""
    return job.replaced_by is None and not (job.reason or "").startswith("A resend")
