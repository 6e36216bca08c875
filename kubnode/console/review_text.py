"""Cases and reviews in a reader's words."""

from collections.abc import Mapping
from typing import Any

from kubnode.admin import wording
from kubnode.admin.records import Job
from kubnode.admin.reviews.ct_checks import CtCheck
from kubnode.admin.reviews.records import ReviewedCase, SavedReview, Verdict
from kubnode.report.wording import count_stones, is_possible, place_name
from kubnode.store.tables import ReviewQueue

QUEUES = {
    ReviewQueue.SAMPLE: (
        "Random sample",
        "Cases in a random order. The site's figures come from these alone.",
    ),
    ReviewQueue.INSTRUCTIVE: (
        "Most instructive",
        "The cases that the model can learn most from, for training. They never enter a figure.",
    ),
}
VERDICTS = {  # each with its key
    Verdict.STONE: ("1", "Stone"),
    Verdict.OTHER: ("2", "Not a stone"),
    Verdict.PHLEBOLITH: ("3", "Phlebolith"),
    Verdict.VASCULAR_CALCIFICATION: ("4", "Vascular calcification"),
    Verdict.OTHER_CALCIFICATION: ("5", "Other calcification"),
    Verdict.BONE: ("6", "Bone"),
    Verdict.BOWEL_CONTENT: ("7", "Bowel content"),
    Verdict.FOREIGN_BODY: ("8", "Foreign body"),
    Verdict.CANNOT_TELL: ("9", "Unsure"),
}
SIDES = {"tag": ("R", "L"), "assumed": ("R?", "L?")}  # by the result's side basis
_WHOLE_IMAGE_VERDICTS = {  # of 0.2.0
    "agree": "agree",
    "false_mark": "false mark",
    "missed_stone": "missed stone",
    "false_mark_and_missed_stone": "false mark and missed stone",
    "unsure": "cannot tell",
}


def describe_mark(stone: Mapping[str, Any]) -> str:
    """`stone` is as in findings.json."""
    size = stone["long_axis_mm"] is not None and wording.stone_size(stone).replace(" mm", "\xa0mm")
    density = "max_hu" in stone and f"{stone['max_hu']:.0f}\xa0HU"
    parts = place_name(stone).capitalize(), size, density, is_possible(stone) and "possible"
    return ", ".join(part for part in parts if part)


def describe_reviews(job: Job, reviewed: ReviewedCase | None, reader: str) -> list[str]:
    """No answer is shown to a reader who has not given their own."""
    reviews = reviewed.reviews if reviewed else ()
    lines = list(map(_describe, reviews))
    if reviews and reader not in (readers := [each.reader for each in reviews]):
        lines = [f"Reviewed by {', '.join(readers)}. The answers are shown once you have given your own."]
    if job.review and (reviewed is None or reviewed.case.has_old_verdict):
        note = f" Note: {job.review_note}" if job.review_note else ""
        lines.append(f"Earlier verdict on the whole image: {_WHOLE_IMAGE_VERDICTS[job.review]}.{note}")
    return lines


def describe_ct(check: CtCheck, ct: Job) -> str:
    apart = f"{wording.counted(check.days, 'day')} apart" if check.days else "on the same day"
    found = f"marked {count_stones(ct.stones)}" if ct.stones else "marked no stone"
    sentences = [f"This patient's CT, {apart}: the model {found}."]
    if check.ct.not_assessed:
        sentences.append(f"Not assessed: {', '.join(check.ct.not_assessed)}.")
    if check.false_marks:
        sentences.append(f"Likely false on the film: mark {', '.join(map(str, check.false_marks))}.")
    if check.missed:
        numbers = ", ".join(str(mark.number) for mark in check.missed)
        sentences.append(f"With no mark on the film: CT mark {numbers}.")
    return " ".join(sentences)


def _describe(saved: SavedReview) -> str:
    review = saved.review
    parts = [review.conclusion.replace("_", " ")]
    parts += [
        f"mark {number}: {VERDICTS[each][1].lower()}" for number, each in sorted(review.verdicts.items())
    ]
    parts += [wording.counted(len(review.missed), "missed stone")] if review.missed else []
    note = f" Note: {review.note}" if review.note else ""
    return (
        f"{saved.reader}, {wording.local_time(saved.saved_at, '%Y-%m-%d %H:%M')}: {'; '.join(parts)}.{note}"
    )
