"""The report to copy: a job's own, or one for all the radiographs of its study."""

from collections.abc import Sequence

from kubnode.admin.records import Job
from kubnode.admin.search import Filters, every_match
from kubnode.report.study import study_report_text
from kubnode.store.database import Store

_SAME = ("study_uid", "patient_id", "patient_name", "accession_number", "peer", "silent")


def report_for(store: Store, job: Job) -> tuple[str | None, int]:
    """The text, and how many jobs it covers. A replaced result has none, so that nobody copies it."""
    if job.replaced_by is not None:
        return None, 0
    if job.study_uid and _is_current_film(job):
        films = _films_with(job, list(every_match(store, Filters(uid=job.study_uid), order="job")))
        return study_report(films), len(films)
    return job.report, 1


def study_report(jobs: Sequence[Job]) -> str | None:
    """Of the latest film in `jobs`, which are oldest first, and of those that belong with it."""
    if not (current := list(filter(_is_current_film, jobs))):
        return None
    return study_report_text([job.summary or {} for job in _films_with(current[-1], current)])


def _films_with(job: Job, others: Sequence[Job]) -> list[Job]:
    alike = (other for other in others if all(getattr(other, name) == getattr(job, name) for name in _SAME))
    return list(filter(_is_current_film, alike))


def _is_current_film(job: Job) -> bool:
    """A resend is skipped, but has the outcome of the job that it repeats."""
    is_resend = job.state != "done" and job.state != job.outcome
    is_film = job.modality != "CT" and job.compares is None
    return is_film and job.report is not None and job.replaced_by is None and not is_resend
