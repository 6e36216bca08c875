"""Results at a peer that an admin has to remove there, or to check."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from kubnode.admin.replaced import list_replaced, note_kept, note_removed
from kubnode.admin.search import LARGEST_ID
from kubnode.console.user import LoggedIn

PAGE = 50

router = APIRouter(prefix="/replaced")

JobNumber = Annotated[int, Form(ge=1, le=LARGEST_ID)]
PeerName = Annotated[str, Form(pattern=r"^[\w()-]+$")]


@router.get("")
def replaced(user: LoggedIn, before: int | None = None) -> Response:
    with user.store.reading() as connection:
        results = list_replaced(connection, PAGE + 1, before)
    numbers = sorted({each.job["id"] for each in results}, reverse=True)
    shown = [each for each in results if each.job["id"] in numbers[:PAGE]]
    older = numbers[PAGE - 1] if len(numbers) > PAGE else None
    return user.show("replaced.html", results=shown, older=older, before=before)


@router.post("/removed")
def removed(
    user: LoggedIn, job: JobNumber, peer: PeerName, possibly_misfiled: Annotated[bool, Form()] = False
) -> Response:
    if not note_removed(user.store, job, peer, user.actor, possibly_misfiled=possibly_misfiled):
        return user.redirect("/replaced", f"Nothing was marked: {peer} holds no listed result of job {job}.")
    return user.redirect("/replaced", f"The results of job {job} are marked as removed from {peer}.")


@router.post("/kept")
def kept(user: LoggedIn, job: JobNumber, peer: PeerName) -> Response:
    note_kept(user.store, job, peer, user.actor)
    return user.redirect("/replaced", f"The results of job {job} are marked as rightly filed at {peer}.")
