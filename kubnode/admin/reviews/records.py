"""A case, which is one job's result, and what readers said about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from itertools import combinations, product
from typing import Any

from kubnode.geometry import Mask, Orientation, Outline, outline_from_json
from kubnode.store.tables import ReviewQueue, cases


class Verdict(StrEnum):
    """What a reader says that a mark is."""

    STONE = "stone"
    PHLEBOLITH = "phlebolith"
    VASCULAR_CALCIFICATION = "vascular_calcification"
    OTHER_CALCIFICATION = "other_calcification"
    BONE = "bone"
    BOWEL_CONTENT = "bowel_content"
    FOREIGN_BODY = "foreign_body"
    OTHER = "other"
    CANNOT_TELL = "cannot_tell"

    @property
    def is_false(self) -> bool:
        return self not in (Verdict.STONE, Verdict.CANNOT_TELL)


class Conclusion(StrEnum):
    """What a reader says about the whole image."""

    STONES = "stones"
    NO_STONE = "no_stone"
    CANNOT_TELL = "cannot_tell"


@dataclass(frozen=True)
class ReportedMark:
    """A stone that the model reported, on the source's own pixels."""

    number: int
    slice: int | None  # 0 on a film; None only for a multi-frame CT that 0.2.0 analysed
    row: int
    column: int
    side: str | None
    site: str
    certainty: str | None
    score: float
    long_axis_mm: float | None
    _outline: list[dict[str, Any]] = field(repr=False)

    @property
    def outline(self) -> Outline:
        """Empty for a result from 0.2.0 or before."""
        return outline_from_json(self._outline)


@dataclass(frozen=True)
class JobCase:
    job_id: int
    result_key: str
    modality: str  # "KUB" or "CT"
    outcome: str  # a classifier says "stones", and has no marks
    model: str  # its name and version
    model_digest: str
    threshold: float
    month: str  # of the study, as 2027-01; of the job, if the study has no date
    station: str | None
    patient: str | None  # a pseudonym
    image: str  # equal for equal pixels
    queue: ReviewQueue | None  # None with no patient ID
    is_sampled: bool
    is_corrected: bool  # it has been replaced by another image, or was filed under the wrong patient
    has_old_verdict: bool  # its job's `review` is from 0.2.0
    purged_at: float | None  # from then on, a note is not kept
    marks: tuple[ReportedMark, ...]
    not_assessed: tuple[str, ...]
    shape: tuple[int, int, int] | None  # slices, rows and columns; None from 0.2.0, as is the orientation
    orientation: Orientation | None

    @staticmethod
    def of(row: Mapping[Any, Any]) -> JobCase:
        values = {name: row[name] for name in _CASE_COLUMNS}
        found = row["findings"]
        marks = (
            ReportedMark(**{name: mark[name] for name in mark if name != "outline"}, _outline=mark["outline"])
            for mark in found["marks"]
        )
        values |= {
            "queue": row["queue"] and ReviewQueue(row["queue"]),
            "marks": tuple(marks),
            "not_assessed": tuple(found["not_assessed"]),
            "shape": tuple(found["shape"]) if "shape" in found else None,
            "orientation": Orientation(*found["orientation"]) if "orientation" in found else None,
        }
        return JobCase(**values)


_CASE_COLUMNS = [each.name for each in fields(JobCase) if each.name in cases.c]


@dataclass(frozen=True)
class Review:
    conclusion: Conclusion
    verdicts: Mapping[int, Verdict] = field(default_factory=dict)  # by the mark's number
    missed: tuple[Outline, ...] = ()
    note: str = ""

    @property
    def accepted(self) -> set[int]:
        return {number for number, verdict in self.verdicts.items() if verdict is Verdict.STONE}

    @property
    def rejected(self) -> set[int]:
        return {number for number, verdict in self.verdicts.items() if verdict.is_false}

    @property
    def in_one_word(self) -> str:
        """For the `review` column of a job's CSV and JSON."""
        if self.rejected:
            return "false_mark_and_missed_stone" if self.missed else "false_mark"
        if self.missed:
            return "missed_stone"
        is_sure = self.conclusion is not Conclusion.CANNOT_TELL and self.accepted == set(self.verdicts)
        return "agree" if is_sure else "unsure"


@dataclass(frozen=True)
class SavedReview:
    reader: str
    review: Review
    saved_at: float

    @staticmethod
    def of(row: Mapping[Any, Any]) -> SavedReview:
        verdicts = {int(number): Verdict(verdict) for number, verdict in row["verdicts"].items()}
        missed = tuple(map(outline_from_json, row["missed"]))
        review = Review(Conclusion(row["conclusion"]), verdicts, missed, row["note"] or "")
        return SavedReview(row["reader"], review, row["saved_at"])


@dataclass(frozen=True)
class ReviewedCase:
    case: JobCase
    reviews: tuple[SavedReview, ...]  # in the order in which the readers first saved

    @property
    def review(self) -> Review:
        """The first reader's. Leaving out the disputed cases would make a figure look better than it is."""
        return self.reviews[0].review

    def review_by(self, reader: str) -> SavedReview | None:
        return next((each for each in self.reviews if each.reader == reader), None)

    @property
    def differences(self) -> list[str]:
        """One sentence for each. Two names for a mark that is no stone are no difference."""
        return [text for one, other in combinations(self.reviews, 2) for text in _differences(one, other)]

    @property
    def is_disputed(self) -> bool:
        return bool(self.differences)


def shared_pixels(one: Outline, other: Outline) -> int:
    return sum(_shared(one[index], other[index]) for index in one.keys() & other.keys())


def _shared(one: Mask, other: Mask) -> int:
    top, left = max(one.top, other.top), max(one.left, other.left)
    bottom, right = min(one.bottom, other.bottom), min(one.right, other.right)
    if top >= bottom or left >= right:
        return 0
    first, second = (
        mask.pixels[top - mask.top : bottom - mask.top, left - mask.left : right - mask.left]
        for mask in (one, other)
    )
    return int((first & second).sum())


def _differences(one: SavedReview, other: SavedReview) -> list[str]:
    def says(first: str, second: str) -> str:
        first, second = (
            "not a stone" if said is Verdict.OTHER else said.replace("_", " ") for said in (first, second)
        )
        return f"{one.reader} says {first}, and {other.reader} says {second}."

    found, conclusions = [], (one.review.conclusion, other.review.conclusion)
    if conclusions[0] is not conclusions[1]:
        found.append(f"The image: {says(*conclusions)}")
    if Conclusion.CANNOT_TELL in conclusions:
        return found
    for number, verdict in sorted(one.review.verdicts.items()):
        second = other.review.verdicts[number]
        if verdict is not second and not (verdict.is_false and second.is_false):
            found.append(f"Mark {number}: {says(verdict, second)}")
    for by, not_by in ((one, other), (other, one)):
        pairs = product(enumerate(by.review.missed), not_by.review.missed)
        both = {index for (index, own), theirs in pairs if shared_pixels(own, theirs)}
        if count := len(by.review.missed) - len(both):
            stones = "a missed stone" if count == 1 else f"{count} missed stones"
            found.append(f"{by.reader} outlined {stones} that {not_by.reader} did not.")
    return found
