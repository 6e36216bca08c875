"""A patient's page. Its address has a job's number, so that no patient ID gets into a proxy's log."""

from fastapi import APIRouter, HTTPException, Response

from kubnode.admin.patients import comparison_line, find_patient
from kubnode.console.pages.jobs import FoundJob
from kubnode.console.user import LoggedIn, for_readers

router = APIRouter()


@router.get("/jobs/{number}/patient")
@for_readers
def show(user: LoggedIn, history: FoundJob) -> Response:
    if (record := find_patient(user.store, history.job.id)) is None:
        raise HTTPException(404, "The job has no patient ID, or has been purged.")
    shown = {job.id for study in record.studies for job in (*study.jobs, *study.comparisons)}
    user.record_opened(history.job.id, *shown)
    return user.show("patient.html", job=history.job, record=record, comparison_line=comparison_line)
