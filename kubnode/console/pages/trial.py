"""The silent trial's page, its review form and its CSV files."""

from collections import Counter
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Form, Response
from fastapi.responses import StreamingResponse

from kubnode.admin import trial
from kubnode.admin.search import Filters, search
from kubnode.admin.trial import Review
from kubnode.console.pages.jobs import FoundJob
from kubnode.console.user import LoggedIn

LONGEST_NOTE = 500

router = APIRouter(prefix="/trial")


@router.get("")
def show(user: LoggedIn, before: int | None = None, after: int | None = None) -> Response:
    with user.store.reading() as connection:
        counts, waiting = trial.count_reviews(connection), trial.next_to_review(connection)
    totals = Counter(outcome for outcome, _ in counts.elements())
    page = search(user.store, Filters(silent=True), before=before, after=after)
    return user.show("trial.html", counts=counts, totals=totals, waiting=waiting, page=page)


@router.get("/{sheet}.csv")
def export(user: LoggedIn, sheet: Literal["results", "stones"]) -> Response:
    return StreamingResponse(
        trial.export(user.store, sheet, user.actor),
        media_type="text/csv",
        headers={"Content-Disposition": f'attachment; filename="kubnode-{sheet}-{date.today()}.csv"'},
    )


@router.post("/reviews/{number}")
def save_review(
    user: LoggedIn,
    history: FoundJob,
    review: Annotated[Review, Form()],
    note: Annotated[str, Form(max_length=LONGEST_NOTE)] = "",
) -> Response:
    number = history.job.id
    if not trial.save_review(user.store, number, review, note, user.actor):
        reason = "only a trial's result can be reviewed, and only until it is replaced or purged"
        return user.redirect(f"/jobs/{number}", f"The review was not saved: {reason}.", good=False)
    with user.store.reading() as connection:
        following = trial.next_to_review(connection, after=number) or trial.next_to_review(connection)
    if following is None:
        return user.redirect("/trial", f"The review of job {number} is saved. No result is left to review.")
    return user.redirect(
        f"/jobs/{following}", f"The review of job {number} is saved. This is the next result."
    )


@router.get("/start")
def ask_to_start(user: LoggedIn) -> Response:
    effects = trial.start_effects(user.store, user.config)
    return user.confirm("Start a silent trial?", effects, "Start the trial", back="/trial")


@router.post("/start")
def start(user: LoggedIn) -> Response:
    return user.act("/trial", lambda: trial.start(user.store, user.config, user.actor))


@router.get("/end")
def ask_to_end(user: LoggedIn) -> Response:
    return user.confirm(
        "End the silent trial?", trial.end_effects(user.config), "End the trial", back="/trial"
    )


@router.post("/end")
def end(user: LoggedIn) -> Response:
    return user.act("/trial", lambda: trial.end(user.store, user.config, user.actor))
