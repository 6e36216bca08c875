"""Results at a peer that an admin has to remove there, or to check."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from kubnode.admin.replaced import list_stale, note_kept, note_removed
from kubnode.admin.search import LARGEST_ID
from kubnode.console.user import LoggedIn

PAGE = 50

router = APIRouter(prefix="/replaced")

JobNumber = Annotated[int, Form(ge=1, le=LARGEST_ID)]
PeerName = Annotated[str, Form(pattern=r"^[\w()-]+$")]


@router.get("")
def replaced(viewer: LoggedIn, before: int | None = None) -> Response:
    with viewer.store.reading() as connection:
        stale = list_stale(connection, PAGE + 1, before)
    numbers = sorted({each.job["id"] for each in stale}, reverse=True)
    shown = [each for each in stale if each.job["id"] in numbers[:PAGE]]
    older = numbers[PAGE - 1] if len(numbers) > PAGE else None
    return viewer.show("replaced.html", stale=shown, older=older, before=before)


@router.post("/removed")
def removed(
    viewer: LoggedIn, job: JobNumber, peer: PeerName, possibly_misfiled: Annotated[bool, Form()] = False
) -> Response:
    if not note_removed(viewer.store, job, peer, viewer.actor, possibly_misfiled=possibly_misfiled):
        return viewer.send_to("/replaced", f"Nothing was marked: {peer} holds no listed result of job {job}.")
    return viewer.send_to("/replaced", f"The results of job {job} are marked as removed from {peer}.")


@router.post("/kept")
def kept(viewer: LoggedIn, job: JobNumber, peer: PeerName) -> Response:
    note_kept(viewer.store, job, peer, viewer.actor)
    return viewer.send_to("/replaced", f"The results of job {job} are marked as rightly filed at {peer}.")
