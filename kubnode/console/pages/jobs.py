"""The list of jobs, and one job's page: its pictures, findings, deliveries and timeline."""

import io
import re
from datetime import date, datetime, time
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Response
from fastapi.responses import RedirectResponse
from PIL import Image
from pydantic import BaseModel, Field, model_validator
from pydicom import dcmread

from kubnode.admin import jobs, peers
from kubnode.admin.filters import job_number
from kubnode.admin.patients import comparison_progress
from kubnode.admin.progress import arriving_progress, job_progress
from kubnode.admin.records import Job, JobHistory, timeline
from kubnode.admin.reports import report_for
from kubnode.admin.reviews.cases import find_case
from kubnode.admin.search import Filters, arriving, find_job, search, widen
from kubnode.admin.wording import Order, counted
from kubnode.console.review_text import describe_reviews
from kubnode.console.user import LoggedIn, for_readers
from kubnode.queue.replacement import kind_of
from kubnode.store.database import Store
from kubnode.store.spool import result_file
from kubnode.store.tables import DeliveryState, JobState

DAYS = {"since": "Arrived from", "until": "Arrived to", "study_from": "Study from", "study_to": "Study to"}
YEARS = range(1900, 2200)

router = APIRouter()


class SearchForm(BaseModel):
    q: str | None = None
    partial: bool | None = None
    description: str | None = None
    state: JobState | None = None
    outcome: Literal["stones", "no_stone_detected"] | None = None
    delivery: DeliveryState | None = None
    ended_since: int | None = Field(None, ge=0, lt=10**10)  # seconds since 1970
    peer: str | None = None
    backfill: int | None = None
    since: str | None = None  # a day, or seconds since 1970
    until: str | None = None
    study_from: str | None = None
    study_to: str | None = None
    sort: Order | None = None
    before: int | None = None
    after: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, fields: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in fields.items() if value and value.strip()}

    @property
    def since_s(self) -> int | None:
        return int(self.since) if self.since and re.fullmatch("[0-9]{9,10}", self.since) else None

    def day(self, name: str) -> date | None:
        """None if it is not given, or is mistyped."""
        if name == "since" and self.since_s:
            return date.fromtimestamp(self.since_s)
        try:
            day = date.fromisoformat(getattr(self, name) or "")
        except ValueError:
            return None
        return day if day.year in YEARS else None

    def filters(self) -> Filters:
        """Both days are included."""
        since, until = self.day("since"), self.day("until")
        return Filters(
            text=self.q,
            since=self.since_s or (datetime.combine(since, time.min).timestamp() if since else None),
            until=datetime.combine(until, time.max).timestamp() if until else None,
            ended_since=self.ended_since,
            study_from=self.day("study_from"),
            study_to=self.day("study_to"),
            **self.model_dump(include={"description", "state", "outcome", "delivery", "peer", "backfill"}),
        )


@router.get("/jobs")
@for_readers
def list_jobs(user: LoggedIn, form: Annotated[SearchForm, Query()]) -> Response:
    query = form.model_dump(exclude={"before", "after"}, exclude_none=True)
    mistyped = [name for name in DAYS if name in query and form.day(name) is None]
    frame: dict[str, Any] = {"form": form, "query": query, "days": DAYS, "mistyped": mistyped}
    if mistyped:
        return user.show("jobs.html", 400, **frame)
    filters = widen(user.store, form.filters(), always=bool(form.partial))
    studies = () if form.before else arriving(user.store, filters)
    page = search(user.store, filters, before=form.before, after=form.after, order=form.sort or "-job")
    # Among many accession numbers that have those digits, the job may be pages away.
    number = job_number(form.q) if form.q and filters.partial and page.older else None
    return user.show(
        "jobs.html",
        page=page,
        arriving=[(study, arriving_progress(study)) for study in studies],
        whole=bool(form.q) and not filters.partial and "partial" not in query and "#" not in str(form.q),
        numbered=number and find_job(user.store, number) and number,
        **frame,
    )


def _history(user: LoggedIn, number: int) -> JobHistory:
    if (history := find_job(user.store, number)) is None:
        raise HTTPException(404, f"There is no job {number}.")
    return history


FoundJob = Annotated[JobHistory, Depends(_history)]


@router.get("/jobs/{number}")
@for_readers
def show(user: LoggedIn, history: FoundJob) -> Response:
    job = history.job
    user.record_opened(job.id)
    report, films = report_for(user.store, job)
    comparison = comparison_progress(user.store, job)
    reviewed = find_case(user.store, job.id)
    return user.show(
        "job.html",
        job=job,
        images=history.images,
        timeline=timeline(history),
        pictures=_pictures(user.store, job),
        report=report,
        films=films,
        progress=job_progress(user.store, user.config, job),
        comparison=comparison,
        missing=jobs.missing_results(job, user.config),
        can_retry=user.is_admin and jobs.why_no_retry(job) is None,
        can_resend=user.is_admin and jobs.why_no_resend(job, user.config) is None,
        can_review=reviewed is not None,
        reviews=describe_reviews(job, reviewed, user.name),
        under_way=not job.settled or (comparison is not None and comparison.tone == "busy"),
    )


@router.get("/jobs/{number}/{name}.png")
@for_readers
def picture(user: LoggedIn, history: FoundJob, name: str) -> Response:
    """The same Secondary Capture that a peer is sent. It is uncompressed RGB."""
    if name not in _pictures(user.store, history.job):
        raise HTTPException(404, "The job has no such picture.")
    if user.request.headers.get("sec-fetch-dest") == "document":  # a bare picture would outlast the logout
        user.record_opened(history.job.id)
        return user.show("picture.html", job=history.job, name=name)
    capture = dcmread(result_file(user.store.spool.attempts / str(history.job.folder), name))
    png = io.BytesIO()
    Image.frombytes("RGB", (capture.Columns, capture.Rows), capture.PixelData).save(
        png, "PNG", compress_level=1
    )
    return Response(png.getvalue(), media_type="image/png")


@router.get("/jobs/{number}/retry")
def ask_to_retry(user: LoggedIn, history: FoundJob, number: int) -> Response:
    if reason := jobs.why_no_retry(history.job):
        return user.redirect(f"/jobs/{number}", reason, good=False)
    effects = jobs.retry_effects(user.store, user.config, history.job)
    return user.confirm(f"Retry job {number}?", effects, "Retry the job", back=f"/jobs/{number}")


@router.post("/jobs/{number}/retry")
def retry(
    user: LoggedIn,
    history: FoundJob,
    number: int,
    unasked: Annotated[bool, Form()] = False,
    told: Annotated[str | None, Form()] = None,
) -> Response:
    effects = jobs.retry_effects(user.store, user.config, history.job)
    if unasked and effects:
        return RedirectResponse(f"/jobs/{number}/retry", 303)
    if told not in (None, " ".join(effects)):
        changed = "Not retried: what it would do has changed since that page was opened."
        return user.redirect(f"/jobs/{number}/retry", changed, good=False)

    def act() -> str:
        jobs.retry(user.store, user.config, number, user.actor)
        return f"Job {number} was put back in the queue."

    return user.act(f"/jobs/{number}", act)


@router.post("/jobs/{number}/resend")
def resend(
    user: LoggedIn, history: FoundJob, number: int, everything: Annotated[bool, Form()] = False
) -> Response:
    def act() -> str:
        count = jobs.resend(
            user.store, user.config, number, user.actor, states=jobs.ENDED if everything else None
        )
        return f"{counted(count, 'object')} will be sent again."

    return user.act(f"/jobs/{number}", act)


@router.post("/jobs/{number}/send")
def send_now(user: LoggedIn, history: FoundJob, number: int) -> Response:
    def act() -> str:
        waiting = job_progress(user.store, user.config, history.job).waiting_peers
        done = [peers.send_now(user.store, user.config, name, user.actor) for name in waiting]
        return " ".join(done) or "No result of this job is waiting for a next try."

    return user.act(f"/jobs/{number}", act)


def _pictures(store: Store, job: Job) -> list[str]:
    """The names of its captures: the overview, then a CT's key images in order."""
    if job.folder is None or job.finished_at is None:
        return []
    names = [file.stem for file in (store.spool.attempts / job.folder).glob("*.dcm")]
    return sorted((name for name in names if kind_of(name) == "sc"), key=lambda name: (len(name), name))
