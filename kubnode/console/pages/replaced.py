"""Results at a peer that an admin has to remove there, or to check."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Form, Response
from pydantic import BaseModel, Field

from kubnode.admin import replaced
from kubnode.admin.search import LARGEST_ID
from kubnode.console.user import LoggedIn, User

PAGE = 50
DOUBLE_CLICK_S = 0.5

router = APIRouter(prefix="/replaced")


class Row(BaseModel):
    job: int = Field(ge=1, le=LARGEST_ID)
    peer: str = Field(pattern=r"^[\w()-]+$")
    possibly_misfiled: bool = False
    shown_at: float = 0  # only from a page that answered a click


PostedRow = Annotated[Row, Form()]


@router.get("")
def show(user: LoggedIn, before: int | None = None, marked: bool = False) -> Response:
    with user.store.reading() as connection:
        results = replaced.list_replaced(connection, PAGE + 1, before, marked=marked)
    numbers = sorted({each.job["id"] for each in results}, reverse=True)
    return user.show(
        "replaced.html",
        results=[each for each in results if each.job["id"] in numbers[:PAGE]],
        older=numbers[PAGE - 1] if len(numbers) > PAGE else None,
        before=before,
        marked=marked,
        now=time.time(),
    )


@router.post("/removed")
def removed(user: LoggedIn, row: PostedRow) -> Response:
    return _act(user, row, partial(replaced.mark_removed, possibly_misfiled=row.possibly_misfiled))


@router.post("/kept")
def kept(user: LoggedIn, row: PostedRow) -> Response:
    return _act(user, row, replaced.mark_kept)


@router.post("/unmark")
def unmark(user: LoggedIn, row: PostedRow) -> Response:
    return _act(user, row, partial(replaced.unmark, possibly_misfiled=row.possibly_misfiled))


@router.post("/note")
def renew_note(user: LoggedIn, row: PostedRow) -> Response:
    return _act(user, row, replaced.renew_note)


def _act(user: User, row: Row, action: Callable[..., str]) -> Response:
    """After a click the rows move up, so a double-click's second click is on another row's button."""
    if 0 <= time.time() - row.shown_at < DOUBLE_CLICK_S:
        return user.redirect("/replaced", f"That was a double-click. Job {row.job} was left as it is.")
    return user.act("/replaced", lambda: action(user.store, row.job, row.peer, user.actor))
