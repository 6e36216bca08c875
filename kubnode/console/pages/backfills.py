"""The backfills' pages: their list, the form that counts a new one, and each one's studies and CSV files."""

from dataclasses import replace
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Response, UploadFile
from fastapi.responses import RedirectResponse, StreamingResponse

from kubnode.admin import backfill_results, backfills
from kubnode.admin.accessions import read_accessions
from kubnode.admin.backfill_results import Backfill
from kubnode.admin.jobs import ActionError
from kubnode.admin.search import LARGEST_ID
from kubnode.config import ConfigError
from kubnode.console.user import LoggedIn
from kubnode.store.tables import StudyState

router = APIRouter(prefix="/backfills")

Text = Annotated[str, Form()]


def _found(user: LoggedIn, name: str) -> Backfill:
    try:
        return backfill_results.find_backfill(user.store, name)
    except ActionError as error:
        raise HTTPException(404, str(error)) from error


Found = Annotated[Backfill, Depends(_found)]


@router.get("")
def show_all(user: LoggedIn) -> Response:
    return _show_all(user, backfills.Plan("", ""))


@router.post("")
def count(
    user: LoggedIn,
    name: Text = "",
    peer: Text = "",
    first_day: Text = "",
    last_day: Text = "",
    modalities: Text = "",
    description: Text = "",
    hours: Text = "",
    send: Annotated[bool, Form()] = False,
    accessions: UploadFile | None = None,
) -> Response:
    plan = backfills.Plan(
        name.strip(), peer, first_day, last_day, (), modalities, description.strip(), hours, send
    )
    try:
        if accessions and accessions.filename:
            plan = replace(
                plan, accession_numbers=read_accessions(accessions.file.read(), accessions.filename)
            )
        backfills.count(user.store, user.config, plan)
    except (ActionError, ConfigError) as error:
        return _show_all(user, plan, str(error))
    return RedirectResponse(f"/backfills/{plan.name}", 303)


@router.get("/{name}")
def show(
    user: LoggedIn,
    backfill: Found,
    state: StudyState | None = None,
    after: Annotated[int, Query(ge=0, le=LARGEST_ID)] = 0,
) -> Response:
    studies = backfill_results.list_studies(user.store, backfill, state, after)
    return user.show(
        "backfill.html",
        backfill=backfill,
        effects=backfills.effects(backfill, user.config),
        studies=studies,
        state=state,
        more=len(studies) == backfill_results.PAGE,
    )


@router.get("/{name}/{sheet}.csv")
def export(user: LoggedIn, backfill: Found, sheet: Literal["results", "stones"]) -> Response:
    return StreamingResponse(
        backfill_results.export(user.store, backfill, sheet, user.actor),
        media_type="text/csv",
        headers={"Content-Disposition": f'attachment; filename="kubnode-{backfill.name}-{sheet}.csv"'},
    )


@router.get("/{name}/cancel")
def ask_to_cancel(user: LoggedIn, backfill: Found) -> Response:
    effects = ["It fetches and sends no more, and cannot be resumed.", "Its results so far are kept."]
    question = f"Cancel the backfill {backfill.name}?"
    return user.confirm(question, effects, "Cancel the backfill", back=f"/backfills/{backfill.name}")


@router.post("/{name}/{verb}")
def act(user: LoggedIn, backfill: Found, verb: Literal["start", "pause", "cancel"]) -> Response:
    action = {"start": backfills.start, "pause": backfills.pause, "cancel": backfills.cancel}[verb]
    path = "/backfills" if verb == "cancel" else f"/backfills/{backfill.name}"
    return user.act(path, lambda: action(user.store, backfill.name, user.actor))


def _show_all(user: LoggedIn, plan: backfills.Plan, error: str | None = None) -> Response:
    found = backfill_results.list_backfills(user.store)
    return user.show("backfills.html", 400 if error else 200, backfills=found, plan=plan, error=error)
