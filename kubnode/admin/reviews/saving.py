"""Checks a reader's review against the result, and saves it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import combinations

from sqlalchemy import Connection, delete, func, insert, select, update

from kubnode.admin.filters import bounded
from kubnode.admin.jobs import ActionError
from kubnode.admin.reviews.cases import CASES
from kubnode.admin.reviews.records import Conclusion, JobCase, Review, Verdict, shared_pixels
from kubnode.geometry import Outline, outline_to_json
from kubnode.store import audit, ct_pairs
from kubnode.store.database import Store
from kubnode.store.tables import Now, cases, jobs, reservations, reviews

LONGEST_NOTE = 2000  # characters
MAX_MISSED = 100  # stones on one image


class ReviewError(ActionError):
    """The review was not saved. Sending it again unchanged would not help."""


def save_review(store: Store, job_id: int, reader: str, review: Review, result_key: str) -> None:
    """Add the reader's review, or correct it. `result_key` is that of the case that the reader saw."""
    job_id, note = bounded(job_id), review.note.replace("\0", "").encode(errors="replace").decode().strip()
    with store.engine.begin() as connection:
        # The job first, as a purge takes them.
        connection.execute(select(jobs.c.id).where(jobs.c.id == job_id).with_for_update(key_share=True))
        row = connection.execute(CASES.where(cases.c.job_id == job_id).with_for_update()).mappings().first()
        if row is None:
            raise ReviewError(f"Job {job_id} has no result to review, or has been purged.")
        case = JobCase.of(row)
        if case.result_key != result_key:
            raise ReviewError(f"The review is of another result than job {job_id} has. Open the job again.")
        if fault := why_invalid(case, review):
            raise ReviewError(fault)
        values: dict[str, object] = {
            "conclusion": review.conclusion.value,
            "verdicts": {str(number): verdict.value for number, verdict in review.verdicts.items()},
            "missed": list(map(outline_to_json, review.missed)),
            "note": None if case.purged_at else note or None,
        }
        connection.execute(delete(reservations).filter_by(job_id=job_id, reader=reader))
        if not (action := _write(connection, job_id, reader, values)):
            return
        word = _in_one_word(case, review)
        first = select(reviews.c.reader).filter_by(job_id=job_id).order_by(reviews.c.id).limit(1)
        if not case.has_old_verdict and connection.scalar(first) == reader:
            summary = {"review": word, "review_note": values["note"]}
            connection.execute(update(jobs).where(jobs.c.id == job_id).values(summary))
        if case.modality == "CT":
            ct_pairs.pair_again(connection, [job_id])
        audit.record(connection, action, reader, job_id=job_id, detail=word)


def why_invalid(case: JobCase, review: Review) -> str | None:
    numbers = {mark.number for mark in case.marks}
    if unknown := review.verdicts.keys() - numbers:
        return f"The result has no mark {_listed(unknown)}."
    if len(review.note) > LONGEST_NOTE:
        return f"The note has {len(review.note):,} characters; the limit is {LONGEST_NOTE:,}."
    if fault := _why_not_missed(case, review.missed):
        return fault
    has_stone = review.accepted or review.missed
    if review.conclusion is not Conclusion.STONES and has_stone:
        what = f"mark {_listed(review.accepted)} is accepted" if review.accepted else "a stone is outlined"
        return f'The conclusion is "{review.conclusion.replace("_", " ")}", but {what}.'
    if review.conclusion is Conclusion.CANNOT_TELL:
        return None
    if unanswered := numbers - review.verdicts.keys():
        return f"Mark {_listed(unanswered)} has no verdict. Accept it, or say what it is."
    if review.conclusion is Conclusion.STONES and not has_stone:
        return 'The conclusion is "stones", but no mark is accepted and no stone is outlined.'
    unsure = [number for number, verdict in review.verdicts.items() if verdict is Verdict.CANNOT_TELL]
    if review.conclusion is Conclusion.NO_STONE and unsure:
        return f'The conclusion is "no stone", but mark {_listed(unsure)} is "cannot tell".'
    return None


def _why_not_missed(case: JobCase, missed: tuple[Outline, ...]) -> str | None:
    if len(missed) > MAX_MISSED:
        return f"The review has {len(missed)} missed stones; the limit is {MAX_MISSED}."
    for outline in missed:
        if not outline or not all(mask.area for mask in outline.values()):
            return "The outline of a missed stone is empty."
        if not _is_inside(case, outline):
            return "A missed stone lies outside the image."
        for mark in case.marks:
            if _are_one(outline, mark.outline):
                return f"A missed stone lies on mark {mark.number}. Accept the mark instead."
    if any(_are_one(one, other) for one, other in combinations(missed, 2)):
        return "A missed stone is outlined twice."
    return None


def _is_inside(case: JobCase, outline: Outline) -> bool:
    largest = 2**16  # DICOM's limit, for a result that did not keep its shape
    slices, rows, columns = case.shape or (largest if case.modality == "CT" else 1, largest, largest)
    return all(
        0 <= index < slices
        and min(mask.top, mask.left) >= 0
        and mask.bottom <= rows
        and mask.right <= columns
        for index, mask in outline.items()
    )


def _are_one(one: Outline, other: Outline) -> bool:
    """They share most of each. A small false mark may lie on a large missed stone, or the other way round."""
    areas = [sum(mask.area for mask in outline.values()) for outline in (one, other)]
    return 2 * shared_pixels(one, other) > max(areas)


def _write(connection: Connection, job_id: int, reader: str, values: dict[str, object]) -> str | None:
    """Returns the action for the audit trail. None if the review was saved like this before."""
    own = select(reviews).filter_by(job_id=job_id, reader=reader)
    if (before := connection.execute(own).mappings().first()) is None:
        connection.execute(insert(reviews).values(job_id=job_id, reader=reader, **values))
        count = select(func.count()).where(reviews.c.job_id == job_id).scalar_subquery()
        connection.execute(update(cases).where(cases.c.job_id == job_id).values(readings=count))
        return "reviewed"
    if all(before[name] == value for name, value in values.items()):
        return None
    connection.execute(update(reviews).filter_by(id=before["id"]).values(saved_at=Now(), **values))
    return "review corrected"


def _in_one_word(case: JobCase, review: Review) -> str:
    is_classifiers_positive = case.outcome == "stones" and not case.marks
    if is_classifiers_positive and review.conclusion is not Conclusion.CANNOT_TELL:
        return "agree" if review.missed else "false_mark"
    return review.in_one_word


def _listed(numbers: Iterable[int]) -> str:
    return " or ".join(map(str, sorted(numbers)[:3]))
