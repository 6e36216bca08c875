"""The silent trial's page and its CSV files."""

from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.responses import StreamingResponse

from kubnode.admin import trial
from kubnode.admin.filters import Filters, Trial
from kubnode.admin.search import search
from kubnode.console.user import LoggedIn, for_readers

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
        totals = trial.count_results(connection, chosen)
        trials, cancelled = trial.list_trials(connection), trial.cancelled_jobs(connection)
    return user.show(
        "trial.html",
        trial=chosen,
        trials=trials,
        totals=totals,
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
