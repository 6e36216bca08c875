"""One job: its pictures, findings, timeline and deliveries, and what can be done about it."""

import io
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Response
from PIL import Image
from pydicom import dcmread

from kubnode.admin import jobs
from kubnode.admin.records import Job, JobHistory, timeline
from kubnode.admin.search import find_job
from kubnode.admin.trial import can_review
from kubnode.admin.wording import counted
from kubnode.console.user import LoggedIn
from kubnode.queue.report import kind_of
from kubnode.store.database import Store
from kubnode.store.spool import result_file
from kubnode.store.tables import UNFINISHED, UNSENT

router = APIRouter(prefix="/jobs/{number}")


def _story(viewer: LoggedIn, number: int) -> JobHistory:
    if (story := find_job(viewer.store, number)) is None:
        raise HTTPException(404, f"There is no job {number}.")
    return story


TheStory = Annotated[JobHistory, Depends(_story)]


@router.get("")
def show(viewer: LoggedIn, story: TheStory) -> Response:
    job = story.job
    return viewer.show(
        "job.html",
        job=job,
        images=story.images,
        timeline=timeline(story),
        pictures=_pictures(viewer.store, job),
        can_retry=jobs.why_no_retry(job) is None,
        can_resend=jobs.why_no_resend(job, viewer.config) is None,
        can_review=can_review(job),
        under_way=job.state in UNFINISHED or any(each.state in UNSENT for each in job.deliveries),
    )


@router.get("/{name}.png")
def picture(viewer: LoggedIn, story: TheStory, name: str) -> Response:
    """The very Secondary Capture that a peer is sent. It is the node's own, and needs no codec."""
    if name not in _pictures(viewer.store, story.job):
        raise HTTPException(404, "The job has no such picture.")
    capture = dcmread(result_file(viewer.store.spool.attempts / str(story.job.folder), name))
    png = io.BytesIO()
    Image.frombytes("RGB", (capture.Columns, capture.Rows), capture.PixelData).save(
        png, "PNG", compress_level=1
    )
    return Response(png.getvalue(), media_type="image/png")


@router.post("/retry")
def retry(viewer: LoggedIn, story: TheStory, number: int) -> Response:
    try:
        jobs.retry(viewer.store, viewer.config, number, viewer.actor)
    except jobs.ActionError as error:
        return viewer.send_to(f"/jobs/{number}", str(error), good=False)
    return viewer.send_to(f"/jobs/{number}", f"Job {number} was put back in the queue.")


@router.post("/resend")
def resend(viewer: LoggedIn, story: TheStory, number: int) -> Response:
    try:
        count = jobs.resend(viewer.store, viewer.config, number, viewer.actor)
    except jobs.ActionError as error:
        return viewer.send_to(f"/jobs/{number}", str(error), good=False)
    return viewer.send_to(f"/jobs/{number}", f"{counted(count, 'object')} will be sent again.")


def _pictures(store: Store, job: Job) -> list[str]:
    """The names of its captures: the overview, then a CT's key images in order."""
    if job.folder is None or job.finished_at is None:
        return []
    names = [file.stem for file in (store.spool.attempts / job.folder).glob("*.dcm")]
    return sorted((name for name in names if kind_of(name) == "sc"), key=lambda name: (len(name), name))
