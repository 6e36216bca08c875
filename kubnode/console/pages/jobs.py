"""The list of jobs, and one job's page: its pictures, findings, deliveries and timeline."""

import io
from datetime import date, datetime, time
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from PIL import Image
from pydantic import BaseModel, Field, model_validator
from pydicom import dcmread

from kubnode.admin import jobs
from kubnode.admin.records import Job, JobHistory, timeline
from kubnode.admin.search import Filters, arriving, find_job, search
from kubnode.admin.trial import can_review
from kubnode.admin.wording import counted
from kubnode.console.user import LoggedIn
from kubnode.queue.replacement import kind_of
from kubnode.store.database import Store
from kubnode.store.spool import result_file
from kubnode.store.tables import DeliveryState, JobState

Day = Annotated[date, Field(ge=date(1970, 1, 1), le=date(9998, 1, 1))]

router = APIRouter()


class SearchForm(BaseModel):
    q: str | None = None
    state: JobState | None = None
    outcome: Literal["stones", "no_stone_detected"] | None = None
    delivery: DeliveryState | None = None
    peer: str | None = None
    since: Day | None = None
    until: Day | None = None
    before: int | None = None
    after: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in fields.items() if value and value.strip()}

    def filters(self) -> Filters:
        """Both days are included."""
        return Filters(
            text=self.q,
            since=datetime.combine(self.since, time.min).timestamp() if self.since else None,
            until=datetime.combine(self.until, time.max).timestamp() if self.until else None,
            **self.model_dump(include={"state", "outcome", "delivery", "peer"}),
        )


@router.get("/jobs")
def list_jobs(user: LoggedIn, form: Annotated[SearchForm, Query()]) -> Response:
    studies = () if form.before else arriving(user.store, form.filters())
    page = search(user.store, form.filters(), before=form.before, after=form.after)
    query = form.model_dump(exclude={"before", "after"}, exclude_none=True)
    return user.show("jobs.html", page=page, arriving=studies, form=form, query=query)


def _history(user: LoggedIn, number: int) -> JobHistory:
    if (history := find_job(user.store, number)) is None:
        raise HTTPException(404, f"There is no job {number}.")
    return history


FoundJob = Annotated[JobHistory, Depends(_history)]


@router.get("/jobs/{number}")
def show(user: LoggedIn, history: FoundJob) -> Response:
    job = history.job
    return user.show(
        "job.html",
        job=job,
        images=history.images,
        timeline=timeline(history),
        pictures=_pictures(user.store, job),
        can_retry=jobs.why_no_retry(job) is None,
        can_resend=jobs.why_no_resend(job, user.config) is None,
        can_review=can_review(job),
        under_way=not job.settled,
    )


@router.get("/jobs/{number}/{name}.png")
def picture(user: LoggedIn, history: FoundJob, name: str) -> Response:
    """The same Secondary Capture that a peer is sent. It is uncompressed RGB."""
    if name not in _pictures(user.store, history.job):
        raise HTTPException(404, "The job has no such picture.")
    capture = dcmread(result_file(user.store.spool.attempts / str(history.job.folder), name))
    png = io.BytesIO()
    Image.frombytes("RGB", (capture.Columns, capture.Rows), capture.PixelData).save(
        png, "PNG", compress_level=1
    )
    return Response(png.getvalue(), media_type="image/png")


@router.post("/jobs/{number}/retry")
def retry(user: LoggedIn, history: FoundJob, number: int) -> Response:
    def act() -> str:
        jobs.retry(user.store, user.config, number, user.actor)
        return f"Job {number} was put back in the queue."

    return user.act(f"/jobs/{number}", act)


@router.post("/jobs/{number}/resend")
def resend(user: LoggedIn, history: FoundJob, number: int) -> Response:
    def act() -> str:
        count = jobs.resend(user.store, user.config, number, user.actor)
        return f"{counted(count, 'object')} will be sent again."

    return user.act(f"/jobs/{number}", act)


def _pictures(store: Store, job: Job) -> list[str]:
    """The names of its captures: the overview, then a CT's key images in order."""
    if job.folder is None or job.finished_at is None:
        return []
    names = [file.stem for file in (store.spool.attempts / job.folder).glob("*.dcm")]
    return sorted((name for name in names if kind_of(name) == "sc"), key=lambda name: (len(name), name))
