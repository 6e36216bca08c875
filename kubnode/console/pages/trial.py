"""The silent trial: starting and ending it, reviewing its results, and exporting them."""

from collections import Counter
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response
from fastapi.responses import StreamingResponse

from kubnode.admin import status
from kubnode.admin.export import SHEETS
from kubnode.admin.search import Filters, every_match, search
from kubnode.admin.trial import EXPORTED, Review, next_to_review, save_review, tally
from kubnode.admin.wording import counted
from kubnode.config import ConfigError
from kubnode.config.edit import set_silent
from kubnode.console.pages.job import TheStory
from kubnode.console.user import LoggedIn, User

LONGEST_NOTE = 500

router = APIRouter(prefix="/trial")


@router.get("")
def trial(viewer: LoggedIn, before: int | None = None, after: int | None = None) -> Response:
    with viewer.store.reading() as connection:
        counts, waiting = tally(connection), next_to_review(connection)
    totals = Counter(outcome for outcome, _ in counts.elements())
    page = search(viewer.store, Filters(silent=True), before=before, after=after)
    return viewer.show("trial.html", counts=counts, totals=totals, waiting=waiting, page=page)


@router.get("/{sheet}.csv")
def export(viewer: LoggedIn, sheet: Literal["results", "stones"]) -> Response:
    viewer.audit(EXPORTED, detail=f"{sheet}.csv")
    return StreamingResponse(
        SHEETS[sheet].write(every_match(viewer.store, Filters(silent=True))),
        media_type="text/csv",
        headers={"Content-Disposition": f'attachment; filename="kubnode-{sheet}-{date.today()}.csv"'},
    )


@router.post("/reviews/{number}")
def review(
    viewer: LoggedIn,
    story: TheStory,
    verdict: Annotated[Review, Form()],
    note: Annotated[str, Form(max_length=LONGEST_NOTE)] = "",
) -> Response:
    number = story.job.id
    if not save_review(viewer.store, number, verdict, note.replace("\0", "").strip(), viewer.actor):
        reason = "only a trial's result that has been neither replaced nor purged takes one"
        return viewer.send_to(f"/jobs/{number}", f"The review was not saved: {reason}.", good=False)
    with viewer.store.reading() as connection:
        following = next_to_review(connection, after=number) or next_to_review(connection)
    if following is None:
        return viewer.send_to("/trial", f"The review of job {number} is saved. No result is left to review.")
    return viewer.send_to(
        f"/jobs/{following}", f"The review of job {number} is saved. This is the next result."
    )


@router.get("/start")
def ask_to_start(viewer: LoggedIn) -> Response:
    with viewer.store.reading() as connection:
        waiting = sum(backlog.count for backlog in status.unsent(connection).values())
    consequences = [
        "Images are still received and analysed, but their results stay in this console. "
        "They are never sent to a peer, even after the trial.",
        f"Each result is kept for {counted(viewer.config.node.trial_days, 'day')}. "
        "For a longer trial, set keep_trial_days under [node].",
        f"Whatever still waits to be sent is cancelled: {counted(waiting, 'object')} at present.",
    ]
    return viewer.confirm("Start a silent trial?", consequences, "Start the trial", back="/trial")


@router.get("/end")
def ask_to_end(viewer: LoggedIn) -> Response:
    consequences = [
        "The results of images that arrive from now on go to the peers, and a PACS keeps what it is sent.",
        "Nothing from the trial is sent. Export its results: each is purged "
        f"{counted(viewer.config.node.trial_days, 'day')} after it was made.",
    ]
    return viewer.confirm("End the silent trial?", consequences, "End the trial", back="/trial")


@router.post("/start")
def start(viewer: LoggedIn) -> Response:
    return _switch(viewer, True, "silent trial started", "The silent trial has started.")


@router.post("/end")
def end(viewer: LoggedIn) -> Response:
    return _switch(viewer, False, "silent trial ended", "The silent trial has ended. New results are sent.")


def _switch(viewer: User, silent: bool, action: str, message: str) -> Response:
    try:
        set_silent(viewer.config.file, silent)
    except ConfigError as error:
        return viewer.send_to("/trial", str(error), good=False)
    viewer.audit(action)
    return viewer.send_to("/trial", message)
