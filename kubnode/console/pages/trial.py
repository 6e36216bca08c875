"""The silent trial's page, its review form and its CSV files."""

from collections import Counter
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Response
from fastapi.responses import StreamingResponse

from kubnode.admin import trial
from kubnode.admin.filters import Filters, Trial
from kubnode.admin.search import search
from kubnode.admin.trial import Review
from kubnode.console.pages.jobs import FoundJob
from kubnode.console.user import LoggedIn, for_readers

LONGEST_NOTE = 500

router = APIRouter(prefix="/trial")


def _chosen(user: LoggedIn, number: Annotated[int | None, Query(alias="trial")] = None) -> Trial:
    """The latest, unless another is asked for."""
    with user.store.reading() as connection:
        trials = trial.list_trials(connection)
    if number is not None and not 1 <= number <= len(trials):
        raise HTTPException(404, f"There is no trial {number}.")
    return trials[(number or len(trials)) - 1]


ChosenTrial = Annotated[Trial, Depends(_chosen)]


@router.get("")
@for_readers
def show(
    user: LoggedIn, chosen: ChosenTrial, before: int | None = None, after: int | None = None
) -> Response:
    with user.store.reading() as connection:
        counts, waiting = trial.count_reviews(connection, chosen), trial.next_to_review(connection, chosen)
        trials, cancelled = trial.list_trials(connection), trial.cancelled_jobs(connection)
    return user.show(
        "trial.html",
        trial=chosen,
        trials=trials,
        counts=counts,
        totals=Counter(outcome for outcome, _ in counts.elements()),
        waiting=waiting,
        cancelled=cancelled,
        page=search(user.store, Filters(trial=chosen), before=before, after=after),
    )


@router.get("/{sheet}.csv")
def export(
    user: LoggedIn, chosen: ChosenTrial, sheet: Literal["results", "stones"], every_job: bool = False
) -> Response:
    name = f"kubnode-{'jobs' if every_job else sheet}-trial-{chosen.number}-{date.today()}.csv"
    return StreamingResponse(
        trial.export(user.store, chosen, sheet, user.actor, every_job=every_job),
        media_type="text/csv",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


@router.post("/cancelled")
def send_cancelled(user: LoggedIn) -> Response:
    return user.act("/trial", lambda: trial.send_cancelled(user.store, user.config, user.actor))


@router.post("/reviews/{number}")
@for_readers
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
        own = trial.trial_of(connection, history.job)
        following = trial.next_to_review(connection, own, number) or trial.next_to_review(connection, own)
    if following is None:
        return user.redirect(
            f"/trial?trial={own.number}", f"The review of job {number} is saved. No result is left to review."
        )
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
        "End the silent trial?", trial.end_effects(user.store, user.config), "End the trial", back="/trial"
    )


@router.post("/end")
def end(user: LoggedIn) -> Response:
    return user.act("/trial", lambda: trial.end(user.store, user.config, user.actor))
