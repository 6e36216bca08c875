"""The JSON API: a study's status and findings, and the feed of new results. It only reads."""

import hmac
from collections import defaultdict
from dataclasses import replace
from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request

from kubnode.admin.records import Job, job_json, study_status
from kubnode.admin.reports import study_report
from kubnode.admin.search import Filters, arriving, find_job, read_jobs, search, widen
from kubnode.admin.wording import Order
from kubnode.console.rate_limit import RateLimited
from kubnode.console.user import CurrentState, address_of
from kubnode.queue.feed import last_number, read_feed
from kubnode.store.database import Store

MAX_JOBS = 500  # in one answer
NAMES = ("study_uid", "accession_number", "patient_id", "peer")  # together they tell one study from another
JOB_KEYS = (
    *("id", "state", "reason", "modality", "finished_at", "purged_at", "silent", "replaced_by"),
    *("study_date", "study_description", "backfill_id", "compares", "report"),
)
STUDY_KEYS = ("study_date", "study_description")
DELIVERY_KEYS = ("peer", "kind", "sop_instance_uid", "state", "reason", "finished_at")

Json = dict[str, Any]


def _has_token(request: Request, state: CurrentState, authorization: Annotated[str, Header()] = "") -> None:
    if (token := state.config().console.api_token) is None:
        raise HTTPException(403, "The API is off. To turn it on, set console.api_token.")
    scheme, _, given = authorization.partition(" ")
    try:
        accepted = scheme.lower() == "bearer" and state.token_limit.check(
            address_of(request), lambda: hmac.compare_digest(given.strip().encode(), token.encode())
        )
    except RateLimited as error:
        raise HTTPException(429, str(error), error.headers) from error
    if not accepted:
        advice = "Send console.api_token in the header Authorization: Bearer TOKEN."
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})


router = APIRouter(prefix="/api/v1", dependencies=[Depends(_has_token)])


@router.get("/studies")
def find_studies(
    state: CurrentState,
    study_uid: str | None = None,
    accession_number: str | None = None,
    patient_id: str | None = None,
    peer: str | None = None,
    q: str | None = None,
    description: str | None = None,
    study_from: date | None = None,
    study_to: date | None = None,
    sort: Order = "-job",
) -> Json:
    if not (study_uid or accession_number or patient_id or q or description or study_from or study_to):
        raise HTTPException(
            400, "Give a study_uid, an accession_number, a patient_id, q, a description or a study date."
        )
    filters = Filters(q, uid=study_uid, accession_number=accession_number, patient_id=patient_id, peer=peer)
    filters = replace(filters, description=description, study_from=study_from, study_to=study_to)
    return {"studies": _studies(state.store, widen(state.store, filters), sort)}


@router.get("/studies/{study_uid}")
def one_study(
    state: CurrentState, study_uid: str, patient_id: str | None = None, peer: str | None = None
) -> Json:
    found = _studies(state.store, Filters(uid=study_uid, patient_id=patient_id, peer=peer))
    if not found:
        raise HTTPException(404, "The node has no such study: it never arrived, or it has been purged.")
    if len(found) > 1:
        raise HTTPException(
            409, "Several studies have this UID. /api/v1/studies?study_uid=UID lists them separately."
        )
    return found[0]


@router.get("/jobs/{number}")
def one_job(state: CurrentState, number: int) -> Json:
    if (history := find_job(state.store, number)) is None:
        raise HTTPException(404, f"There is no job {number}.")
    return _named_job(history.job)


@router.get("/results")
def new_results(
    state: CurrentState,
    cursor: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_JOBS)] = 100,
) -> Json:
    with state.store.reading() as connection:
        if cursor > last_number(connection):
            raise HTTPException(400, "This database never gave that cursor. Start again without one.")
        entries = read_feed(connection, cursor, limit + 1)
        page, more = entries[:limit], len(entries) > limit
        jobs = {job.id: job for job in read_jobs(connection, [entry.job_id for entry in page])}
    results = [
        _named_job(jobs[entry.job_id]) | {"replaces": entry.replaces} for entry in page if entry.is_current
    ]
    return {"results": results, "cursor": page[-1].number if page else cursor, "more": more}


def _named_job(job: Job) -> Json:
    return {name: getattr(job, name) for name in NAMES} | _job(job)


def _studies(store: Store, filters: Filters, order: Order = "-job") -> list[Json]:
    """Two patients who share a UID, or two archives that do, are never put together."""
    # In this order, a study that becomes a job in between is seen twice, and never missed.
    incomplete = {tuple(getattr(study, name) for name in NAMES): study for study in arriving(store, filters)}
    page = search(store, filters, MAX_JOBS, order=order)
    if page.older is not None:
        raise HTTPException(400, f"More than {MAX_JOBS} jobs match. Narrow the search.")
    studies: dict[tuple[str | None, ...], list[Job]] = defaultdict(list, {names: [] for names in incomplete})
    for job in page.jobs:
        if job.purged_at is None:
            studies[tuple(getattr(job, name) for name in NAMES)].append(job)
    for jobs in studies.values():
        jobs.sort(key=lambda job: job.id)
    return [
        dict(zip(NAMES, names, strict=True))
        | {key: getattr(incomplete.get(names) or jobs[-1], key) for key in STUDY_KEYS}
        | {"study_report": study_report(jobs)}
        | {"status": "arriving" if names in incomplete else study_status(jobs), "jobs": list(map(_job, jobs))}
        for names, jobs in studies.items()
    ]


def _job(job: Job) -> Json:
    """The API's part of what `kubnode jobs list --json` prints."""
    full = job_json(job)
    return {key: full[key] for key in JOB_KEYS} | {
        "queued_at": full["created_at"],
        "findings": job.summary if job.finished_at else None,
        "deliveries": [{key: each[key] for key in DELIVERY_KEYS} for each in full["deliveries"]],
    }
