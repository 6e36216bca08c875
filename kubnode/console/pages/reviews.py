"""The two review queues, and the cases on which readers disagree."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response
from pydantic import Json

from kubnode.admin.reviews import queues
from kubnode.admin.reviews.cases import disagreements
from kubnode.console.render import link
from kubnode.console.review_text import QUEUES, VERDICTS
from kubnode.console.user import LoggedIn, for_readers
from kubnode.store.tables import ReviewQueue

Modality = Literal["KUB", "CT", ""]

router = APIRouter(prefix="/reviews")


@router.get("")
@for_readers
def show(user: LoggedIn) -> Response:
    counts = queues.queue_counts(user.store, user.config)
    return user.show(
        "reviews.html", queues=QUEUES, counts=counts, disagreements=len(disagreements(user.store))
    )


@router.get("/disagreements")
@for_readers
def list_disagreements(user: LoggedIn) -> Response:
    return user.show("disagreements.html", cases=disagreements(user.store))


@router.post("/release", status_code=204)
@for_readers
def release(user: LoggedIn) -> None:
    queues.release(user.store, user.name)


@router.get("/queues/{queue}")
@for_readers
def review_queue(
    user: LoggedIn, queue: ReviewQueue, double: bool = False, modality: Modality = ""
) -> Response:
    title = QUEUES[queue][0] + (", double reading" if double else "")
    path = link(f"/reviews/queues/{queue}", double=double, modality=modality)
    return user.show("review.html", title=title, queue=path, verdicts=VERDICTS)


@router.post("/queues/{queue}")
@for_readers
def reserve(
    user: LoggedIn,
    queue: ReviewQueue,
    exclude: Annotated[Json[list[int]], Form()],
    double: bool = False,
    modality: Modality = "",
) -> dict[str, list[int]]:
    """The reader's current case, and those to load ahead."""
    chosen = queues.next_cases(
        user.store,
        user.config,
        user.name,
        queue,
        double=double,
        exclude=exclude,
        modality=modality or None,
    )
    return {"jobs": [case.job_id for case in chosen]}
