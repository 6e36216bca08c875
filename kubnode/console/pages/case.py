"""The review of one job: its page, and the marks, pixels and outlines that its script asks for."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, HTTPException, Query, Response
from pydantic import BaseModel, ValidationError

from kubnode.admin.records import Job
from kubnode.admin.reviews.cases import find_case
from kubnode.admin.reviews.ct_checks import ct_check
from kubnode.admin.reviews.images import case_images, fetch_images
from kubnode.admin.reviews.records import Conclusion, JobCase, Review, ReviewedCase, Verdict
from kubnode.admin.reviews.saving import ReviewError, save_review
from kubnode.admin.search import find_job
from kubnode.console import review_text
from kubnode.console.pages.jobs import FoundJob
from kubnode.console.render import person
from kubnode.console.user import CurrentState, LoggedIn, User, for_readers
from kubnode.geometry import Outline, outline_from_json, outline_to_json
from kubnode.report.wording import NO_OUTLINE, SIDE_CAUTIONS, is_possible
from kubnode.service.viewing_process import Source

MAX_SLICES = 32  # in one answer
IN_FLIGHT_S = 60  # a review may be saved this long after its correction was made

Index = Annotated[int, Form(ge=0, lt=2**16)]

router = APIRouter(prefix="/jobs/{number}/review")


class SentReview(BaseModel):
    result_key: str
    conclusion: Conclusion
    verdicts: dict[int, Verdict]
    missed: list[list[dict[str, Any]]]
    note: str


def _case(user: LoggedIn, number: int) -> ReviewedCase:
    if (reviewed := find_case(user.store, number)) is None:
        raise HTTPException(404, f"Job {number} has no result to review, or has been purged.")
    return reviewed


FoundCase = Annotated[ReviewedCase, Depends(_case)]


@router.get("")
@for_readers
def show(user: LoggedIn, reviewed: FoundCase, number: int) -> Response:
    title = f"Review of job {number}"
    return user.show("review.html", title=title, queue=None, job=number, verdicts=review_text.VERDICTS)


@router.post("")
@for_readers
def save(
    user: LoggedIn,
    reviewed: FoundCase,
    number: int,
    reader: Annotated[str, Form()],
    review: Annotated[str, Form()],
    age_s: Annotated[float, Form(ge=0)] = 0,
) -> dict[str, bool]:
    """The review may have waited `age_s` in the browser, while another user logged in there."""
    if reader != user.name:
        raise HTTPException(403, f"This review is by {reader}, and you are logged in as {user.name}.")
    if (own := reviewed.review_by(reader)) and own.saved_at > time.time() - age_s + IN_FLIGHT_S:
        raise HTTPException(409, "You have saved a later review of it, which stands.")
    try:
        sent = SentReview.model_validate_json(review)
        given = Review(sent.conclusion, sent.verdicts, tuple(map(outline_from_json, sent.missed)), sent.note)
        save_review(user.store, number, reader, given, sent.result_key)
    except ValidationError as error:
        first = error.errors()[0]
        raise HTTPException(
            400, f"{'.'.join(map(str, ('review', *first['loc'])))}: {first['msg']}."
        ) from error
    except (ValueError, ReviewError) as error:
        raise HTTPException(400, str(error)) from error
    return {"saved": True}


@router.get("/case")
@for_readers
def describe(user: LoggedIn, history: FoundJob, reviewed: FoundCase) -> dict[str, Any]:
    job, case = history.job, reviewed.case
    user.record_opened(job.id)
    own, check = reviewed.review_by(user.name), ct_check(user.store, user.config.review, case)
    ct = find_job(user.store, check.ct.job_id) if check else None
    study = job.patient_id, job.accession_number, job.study_date, job.study_description
    return {
        "job": job.id,
        "result_key": case.result_key,
        "patient": "Purged" if job.purged_at else person(job.patient_name) or "No name",
        "study": " · ".join(str(part) for part in study if part),
        "cautions": _cautions(job, case),
        "marks": _marks(job, case),
        "keeps_note": not case.purged_at,
        "own": own and _answers(own.review),
        "reviews": review_text.describe_reviews(job, reviewed, user.name) if own else [],
        "ct": check
        and ct
        and {
            "job": ct.job.id,
            "says": review_text.describe_ct(check, ct.job),
            "marks": _marks(ct.job, check.ct),
        },
    }


@router.post("/image")
@for_readers
def image(
    user: LoggedIn,
    state: CurrentState,
    history: FoundJob,
    reviewed: FoundCase,
    number: int,
    fetch_again: Annotated[bool, Form()] = False,
) -> dict[str, Any]:
    """Its size, windows and orientation; or a `wait`, while the archive sends it again."""
    if fetch_again:
        images = fetch_images(user.store, user.config, number, user.actor)
    else:
        images = case_images(user.store, user.config, number)
    if images.state == "fetching":
        return {"wait": images.reason or "Fetching the image from the archive again…"}
    user.record_opened(number)
    side_basis = "tag" if reviewed.case.modality == "CT" else (history.job.summary or {}).get("side_basis")
    return state.viewing.layout(_source(user, reviewed.case)) | {
        "sides": review_text.SIDES.get(side_basis or "")
    }


@router.get("/pixels")
@for_readers
def pixels(
    user: LoggedIn,
    state: CurrentState,
    reviewed: FoundCase,
    first: Annotated[int, Query(ge=0)] = 0,
    count: Annotated[int, Query(ge=1, le=MAX_SLICES)] = 1,
) -> Response:
    """Upright slices, with two bytes to a pixel, the lower one first."""
    user.record_opened(reviewed.case.job_id)
    content = state.viewing.pixels(_source(user, reviewed.case), slice(first, first + count))
    return Response(content, media_type="application/octet-stream")


@router.post("/outline")
@for_readers
def outline(
    user: LoggedIn, state: CurrentState, reviewed: FoundCase, slice: Index, row: Index, column: Index
) -> dict[str, Any]:
    """Of the stone at this pixel of the source."""
    found = state.viewing.outline(_source(user, reviewed.case), slice, row, column)
    return _stone(found) if found else {"outline": None}


def _source(user: User, case: JobCase) -> Source:
    images, models = case_images(user.store, user.config, case.job_id), user.config.model
    if images.state != "kept":
        raise HTTPException(409, images.reason)
    return Source(
        images.files,
        images.stacks,
        case.modality == "CT",
        images.pixels_digest,
        case.orientation,
        models.kub,
        models.ct,
    )


def _cautions(job: Job, case: JobCase) -> list[str]:
    lines = [f"Job {job.replaced_by} has replaced this result."] if job.replaced_by else []
    if case.outcome == "stones" and not case.marks:
        lines.append(f"The model says that a stone is present. {NO_OUTLINE}")
    if case.not_assessed:
        lines.append(f"Not assessed: {', '.join(case.not_assessed)}.")
    side_caution = SIDE_CAUTIONS.get((job.summary or {}).get("side_basis", ""))
    return [*lines, side_caution] if side_caution else lines


def _marks(job: Job, case: JobCase) -> list[dict[str, Any]]:
    entries = {stone["number"]: stone for stone in job.stones}
    marks = []
    for mark in case.marks:
        entry = entries.get(mark.number) or vars(mark)  # a purged job has no findings left
        place = {"slice": mark.slice, "label": entry.get("image"), "row": mark.row, "column": mark.column}
        words = {"name": review_text.describe_mark(entry), "possible": is_possible(entry)}
        marks.append({"number": mark.number, **place, **words, "outline": outline_to_json(mark.outline)})
    return marks


def _answers(review: Review) -> dict[str, Any]:
    return {"verdicts": review.verdicts, "missed": list(map(_stone, review.missed)), "note": review.note}


def _stone(outline: Outline) -> dict[str, Any]:
    widest = max(outline, key=lambda index: outline[index].area)
    row, column = map(round, outline[widest].centre)
    is_point = sum(mask.area for mask in outline.values()) == 1
    return {
        "slice": widest,
        "row": row,
        "column": column,
        "outline": outline_to_json(outline),
        "isPoint": is_point,
    }
