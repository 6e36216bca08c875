"""The JSON API: what became of a study, and what was found. It only reads."""

import hmac
from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Request

from kubnode.admin.records import Job
from kubnode.admin.search import Filters, arriving, find_job, search
from kubnode.admin.wording import json_time
from kubnode.console.rate_limit import RateLimited
from kubnode.console.user import CurrentState, address_of
from kubnode.store.database import Store
from kubnode.store.tables import UNFINISHED, UNSENT, DeliveryState, JobState

MOST_JOBS = 500  # in one answer
NAMES = ("study_uid", "accession_number", "patient_id", "peer")  # together they tell one study from another

Json = dict[str, Any]


def _has_token(request: Request, site: CurrentState, authorization: Annotated[str, Header()] = "") -> None:
    if (token := site.config().console.api_token) is None:
        raise HTTPException(403, "The API is off. To turn it on, set console.api_token.")
    scheme, _, given = authorization.partition(" ")
    try:
        right = scheme.lower() == "bearer" and site.token_guesses.judge(
            address_of(request), lambda: hmac.compare_digest(given.strip().encode(), token.encode())
        )
    except RateLimited as refusal:
        raise HTTPException(429, str(refusal), refusal.headers) from refusal
    if not right:
        advice = "Send console.api_token in the header Authorization: Bearer TOKEN."
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})


router = APIRouter(prefix="/api/v1", dependencies=[Depends(_has_token)])


@router.get("/studies")
def find_studies(
    site: CurrentState,
    study_uid: str | None = None,
    accession_number: str | None = None,
    patient_id: str | None = None,
    peer: str | None = None,
) -> Json:
    if not (study_uid or accession_number or patient_id):
        raise HTTPException(400, "Give a study_uid, an accession_number or a patient_id.")
    filters = Filters(uid=study_uid, accession_number=accession_number, patient_id=patient_id, peer=peer)
    return {"studies": _studies(site.store, filters)}


@router.get("/studies/{study_uid}")
def one_study(
    site: CurrentState, study_uid: str, patient_id: str | None = None, peer: str | None = None
) -> Json:
    found = _studies(site.store, Filters(uid=study_uid, patient_id=patient_id, peer=peer))
    if not found:
        raise HTTPException(404, "The node has no such study: it never came, or it has been purged.")
    if len(found) > 1:
        raise HTTPException(
            409, "Several studies have this UID. /api/v1/studies?study_uid=UID lists them apart."
        )
    return found[0]


@router.get("/jobs/{number}")
def one_job(site: CurrentState, number: int) -> Json:
    if (story := find_job(site.store, number)) is None:
        raise HTTPException(404, f"There is no job {number}.")
    return {name: getattr(story.job, name) for name in NAMES} | _job(story.job)


def _studies(store: Store, filters: Filters) -> list[Json]:
    """Two patients who share a UID, or two archives that do, are never put together."""
    # In this order, a study that becomes a job in between is seen twice, and never missed.
    incomplete = [tuple(getattr(study, name) for name in NAMES) for study in arriving(store, filters)]
    page = search(store, filters, MOST_JOBS)
    if page.older is not None:
        raise HTTPException(400, f"More than {MOST_JOBS} jobs match. Give a study_uid too.")
    studies: dict[tuple[str | None, ...], list[Job]] = defaultdict(list, {names: [] for names in incomplete})
    for job in page.jobs:
        if job.purged_at is None:
            studies[tuple(getattr(job, name) for name in NAMES)].insert(0, job)
    return [
        dict(zip(NAMES, names, strict=True))
        | {"status": "arriving" if names in incomplete else _status(jobs), "jobs": list(map(_job, jobs))}
        for names, jobs in studies.items()
    ]


def _status(jobs: list[Job]) -> str:
    current = [job for job in jobs if job.replaced_by is None]
    states = {job.state for job in current}
    sent = {delivery.state for job in current for delivery in job.deliveries}
    if not states.isdisjoint(UNFINISHED):
        return "analysing"
    if not sent.isdisjoint(UNSENT):
        return "sending"
    if JobState.FAILED in states:
        return "failed"
    if DeliveryState.REFUSED in sent:
        return "refused"
    return "done" if JobState.DONE in states else "skipped" if current else "replaced"


def _job(job: Job) -> Json:
    return {
        "id": job.id,
        "state": job.state,
        "reason": job.reason,
        "modality": job.modality,
        "queued_at": json_time(job.created_at),
        "finished_at": json_time(job.finished_at),
        "purged_at": json_time(job.purged_at),
        "silent": job.silent,
        "replaced_by": job.replaced_by,
        "findings": job.summary if job.finished_at else None,
        "deliveries": [
            {
                name: getattr(delivery, name)
                for name in ("peer", "kind", "sop_instance_uid", "state", "reason")
            }
            | {"finished_at": json_time(delivery.finished_at)}
            for delivery in job.deliveries
        ],
    }
