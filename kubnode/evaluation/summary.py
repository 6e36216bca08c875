"""The figures of a set of scored cases at one threshold, by group of stones, and the FROC.

The keys are those of evaluation.json, where "film" stands for any case.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kubnode.datasets import Label
from kubnode.evaluation.scoring import MIN_COVERED, CaseScore, Mark, ReferenceStone
from kubnode.evaluation.statistics import (
    Confusion,
    Estimate,
    area_under_roc,
    median,
    rate,
    ratio,
    ratios,
    share,
)
from kubnode.findings import Certainty, Outcome, Site

NOT_GIVEN = "not given"
TARGET_MM = 4  # smaller stones mostly pass unaided

Subject = TypeVar("Subject", ReferenceStone, Mark)
Trial = tuple[str, Subject, bool]  # the patient; a stone or a mark; whether it was found, or true

LOWEST_THRESHOLD = 0.05
THRESHOLDS = (*(hundredths / 100 for hundredths in range(5, 100)), 0.995, 0.999)


def summarise(
    scores: Sequence[CaseScore], threshold: float, min_contrast: float | None = None
) -> dict[str, Any]:
    cases = [score.at(threshold) for score in scores]
    return {
        "counts": _counts(cases),
        "sensitivity": _sensitivity(cases, min_contrast),
        "positive_predictive_value": _positive_predictive_value(cases),
        "marks": _marks(cases),
        "probable": _probable([case.probable_only() for case in cases], min_contrast),
        "staghorns_as_one_stone": _staghorns(cases),
        "by_film": _by_case(cases) | {"auc": _auc(scores)},
        "outlines": _outlines([match for case in cases for match in matches(case)]),
        "pixels": _pixels(
            [(case.group, case.pixels) for case in _judged(cases, lambda case: case.fully_outlined)]
        ),
        "gate": _gate(cases),
    }


def froc(
    scores: Sequence[CaseScore], min_contrast: float | None = None, thresholds: Sequence[float] = THRESHOLDS
) -> list[dict[str, float | None]]:
    """One point for each threshold, with the figures that `summarise` would give there."""

    def reaching(marks: Iterable[Mark]) -> NDArray[Any]:
        return np.asarray(np.greater_equal.outer([mark.score for mark in marks], thresholds).sum(axis=0))

    def flagged(case: CaseScore) -> NDArray[Any]:
        return np.asarray(np.greater_equal(case.highest_score, thresholds))

    with_stones, normal = _positives_and_negatives(scores)
    stones = [
        (case.group, stone, reaching(case.marks_on(number)) > 0)
        for case in scores
        for number, stone in enumerate(case.stones)
    ]
    read = [case for case in scores if case.analysed and case.has_reference]
    unread = [case for case in scores if case.analysed and case.label is Label.UNREAD]
    curves: dict[str, list[tuple[str, ArrayLike, float]]] = {
        **{
            f"sensitivity_{key}": [(group, found, 1) for group, stone, found in stones if counts(stone)]
            for key, counts in targets(min_contrast).items()
        },
        "false_marks_per_film": [(case.group, reaching(case.false_positives), 1) for case in read],
        "marks_per_unread_film": [
            (case.group, reaching(case.marks), 1) for case in unread if case.score is None
        ],
        "unread_films_with_none": [(case.group, ~flagged(case), 1) for case in unread],
        "sensitivity_by_film": [(case.group, flagged(case), 1) for case in with_stones],
        "normal_films_flagged": [(case.group, flagged(case), 1) for case in normal],
    }
    points: list[dict[str, float | None]] = [{"threshold": threshold} for threshold in thresholds]
    for name, parts in curves.items():
        values, bounds = ratios(parts) if parts else (None, None)
        for number, point in enumerate(points):
            point[name] = None if values is None else float(values[number])
            low, high = (None, None) if bounds is None else bounds[:, number].tolist()
            point |= {f"{name}_low": low, f"{name}_high": high}
    return points


@dataclass(frozen=True)
class Bands:
    """Each band includes its lower edge."""

    edges: Sequence[float]
    unit: str = ""

    @property
    def names(self) -> list[str]:
        between = (f"{low:g} to under {high:g}{self.unit}" for low, high in pairwise(self.edges))
        return [f"under {self.edges[0]:g}{self.unit}", *between, f"{self.edges[-1]:g}{self.unit} or more"]

    def name_of(self, value: float | None) -> str:
        return NOT_GIVEN if value is None else self.names[bisect_right(self.edges, value)]


SIZES = Bands((TARGET_MM, 6, 10, 20), " mm")


def contrasts(min_contrast: float | None) -> Bands:
    return Bands(sorted({1, 2, 4, 8} | ({min_contrast} if min_contrast is not None else set())))


def targets(min_contrast: float | None) -> dict[str, Callable[[ReferenceStone], bool]]:
    """The stones behind each headline sensitivity, by its key in the JSON."""

    def large(stone: ReferenceStone) -> bool:
        return stone.long_axis_mm is not None and stone.long_axis_mm >= TARGET_MM

    def large_and_visible(stone: ReferenceStone) -> bool:
        if min_contrast is None:
            return False
        # Only a failed case leaves the contrast unknown, and a failure must not raise the sensitivity.
        return large(stone) and (stone.outlined if stone.contrast is None else stone.contrast >= min_contrast)

    return {"all": lambda stone: True, "from_4_mm": large, "from_4_mm_and_min_contrast": large_and_visible}


@dataclass(frozen=True)
class Match:
    """A stone that was found, and every mark on it."""

    group: str
    stone: ReferenceStone
    marks: list[Mark]
    shared: int

    @property
    def areas(self) -> int:
        return self.stone.area + sum(mark.area for mark in self.marks)

    @property
    def dice(self) -> float:
        return 2 * self.shared / self.areas

    @property
    def largest(self) -> Mark:
        """The mark whose size a reader is given."""
        return max(self.marks, key=lambda mark: mark.area)

    @property
    def long_axis_error_mm(self) -> float | None:
        marked, labelled = self.largest.long_axis_mm, self.stone.long_axis_mm
        return None if marked is None or labelled is None else marked - labelled

    @property
    def volume_error(self) -> float | None:
        """As a share of the labelled volume."""
        marked, labelled = self.largest.in_series, self.stone.in_series
        return marked.volume_mm3 / labelled.volume_mm3 - 1 if marked and labelled else None


def matches(case: CaseScore) -> list[Match]:
    return [
        Match(case.group, stone, marks, sum(mark.shared[number] for mark in marks))
        for number, stone in enumerate(case.stones)
        if (marks := case.marks_on(number))
    ]


def _judged(cases: list[CaseScore], says_enough: Callable[[CaseScore], bool]) -> list[CaseScore]:
    """None if every stone case says too little, since the normal ones alone would give a precision of 0."""
    with_stones = [case for case in cases if case.label is Label.STONE]
    return list(filter(says_enough, cases)) if not with_stones or any(map(says_enough, with_stones)) else []


def _counts(cases: list[CaseScore]) -> dict[str, Any]:
    labels = Counter(case.label for case in cases)
    return {
        "films": len(cases),
        "films_by_label": {label.value: labels[label] for label in Label},
        "stones": sum(len(case.stones) for case in cases),
        "possible_marks": sum(mark.certainty is Certainty.POSSIBLE for case in cases for mark in case.marks),
        "without_outlines": sum(case.label is Label.STONE and not case.outlined for case in cases),
        "boxes_and_points": sum(not stone.outlined for case in cases for stone in case.stones),
        "skipped": sum(case.not_analysed is Outcome.SKIPPED for case in cases),
        "failed": sum(case.not_analysed is Outcome.FAILED for case in cases),
    }


def _sensitivity(cases: list[CaseScore], min_contrast: float | None) -> dict[str, Any]:
    trials = [
        (case.group, stone, bool(case.marks_on(number)))
        for case in cases
        for number, stone in enumerate(case.stones)
    ]
    bands = contrasts(min_contrast)
    return {
        **{
            key: share((group, found) for group, stone, found in trials if counts(stone))
            for key, counts in targets(min_contrast).items()
        },
        **_by_size_and_site(trials),
        "by_contrast": _by(trials, lambda stone: bands.name_of(stone.contrast), bands.names),
        "by_shape": _by(
            trials, lambda stone: stone.shape, sorted({s.shape for _, s, _ in trials if s.shape})
        ),
    }


def _probable(cases: list[CaseScore], min_contrast: float | None) -> dict[str, Any]:
    return {
        "sensitivity": _sensitivity(cases, min_contrast),
        "marks": _marks(cases),
        "by_film": _by_case(cases),
    }


def _staghorns(cases: list[CaseScore]) -> Estimate:
    """One mark on the tip of a branch is not the stone."""
    return share(
        (
            case.group,
            len(marks := case.marks_on(number)) == 1 and marks[0].shared[number] >= MIN_COVERED * stone.area,
        )
        for case in cases
        for number, stone in enumerate(case.stones)
        if stone.shape == "staghorn" and stone.outlined
    )


def _positive_predictive_value(cases: list[CaseScore]) -> dict[str, Any]:
    trials = [
        (case.group, mark, bool(mark.finds))
        for case in _judged(cases, lambda case: case.has_reference)
        for mark in case.true_positives + case.false_positives
    ]
    return {"all": share((group, true) for group, _, true in trials), **_by_size_and_site(trials)}


def _by_size_and_site(trials: list[Trial[Subject]]) -> dict[str, dict[str, Estimate]]:
    return {
        "by_size": _by(trials, lambda each: SIZES.name_of(each.long_axis_mm), SIZES.names),
        "by_site": _by(trials, lambda each: each.site, Site),
    }


def _by(
    trials: list[Trial[Subject]], stratum: Callable[[Subject], str | None], order: Iterable[str]
) -> dict[str, Estimate]:
    strata = defaultdict(list)
    for group, subject, outcome in trials:
        strata[stratum(subject) or NOT_GIVEN].append((group, outcome))
    return {str(name): share(strata[name]) for name in (*order, NOT_GIVEN) if name in strata}


def _marks(cases: list[CaseScore]) -> dict[str, Estimate]:
    """On analysed cases only: a skipped case would count as one with no marks."""
    read = [case for case in cases if case.analysed and case.has_reference]
    unread = [case for case in cases if case.analysed and case.label is Label.UNREAD]
    return {
        "false_per_film": rate((case.group, len(case.false_positives)) for case in read),
        **{
            f"false_per_{label}_film": rate(
                (case.group, len(case.false_positives)) for case in read if case.label is label
            )
            for label in (Label.STONE, Label.NORMAL)
        },
        "per_unread_film": rate((case.group, len(case.marks)) for case in unread if case.score is None),
        "unread_films_with_none": share((case.group, not case.flagged) for case in unread),
    }


def _positives_and_negatives(cases: Sequence[CaseScore]) -> tuple[list[CaseScore], list[CaseScore]]:
    """Cases with stones, and normal ones. A skipped case is a false negative, but never a true negative."""
    with_stones = [case for case in cases if case.label is Label.STONE]
    return with_stones, [case for case in cases if case.label is Label.NORMAL and case.analysed]


def _by_case(cases: list[CaseScore]) -> dict[str, Estimate]:
    with_stones, normal = _positives_and_negatives(cases)
    trials = [(case.group, case.label is Label.STONE, case.flagged) for case in with_stones + normal]
    both = trials if with_stones and normal else []
    return {
        "sensitivity": share((case.group, case.flagged) for case in with_stones),
        "sensitivity_on_a_stone": share(
            (case.group, bool(case.true_positives)) for case in with_stones if case.outlined
        ),
        "specificity": share((case.group, not case.flagged) for case in normal),
        "accuracy": share((group, stone == flagged) for group, stone, flagged in both),
        "precision": share((group, stone) for group, stone, flagged in both if flagged),
        "f1": ratio((group, 2 * (stone and flagged), stone + flagged) for group, stone, flagged in both),
    }


def _auc(scores: Sequence[CaseScore]) -> Estimate:
    with_stones, normal = _positives_and_negatives(scores)
    return area_under_roc(
        (case.group, case.label is Label.STONE, case.highest_score) for case in with_stones + normal
    )


def _outlines(found: list[Match]) -> dict[str, Estimate]:
    drawn = [match for match in found if match.stone.outlined]
    errors = [(match.group, error) for match in drawn if (error := match.long_axis_error_mm) is not None]
    volumes = [(match.group, error) for match in drawn if (error := match.volume_error) is not None]
    sited = [match for match in found if match.stone.site and match.largest.site]
    return {
        "mean_dice": ratio((match.group, match.dice, 1) for match in drawn),
        "pooled_dice": ratio((match.group, 2 * match.shared, match.areas) for match in drawn),
        "median_long_axis_error_mm": median((group, abs(error)) for group, error in errors),
        "median_long_axis_bias_mm": median(errors),
        "median_volume_error": median((group, abs(error)) for group, error in volumes),
        "median_volume_bias": median(volumes),
        "right_site": share((match.group, match.largest.site == match.stone.site) for match in sited),
        "split": share((match.group, len(match.marks) > 1) for match in found),
    }


def _pixels(cases: list[tuple[str, Confusion]]) -> dict[str, Any]:
    def metrics(of: Confusion, *names: str) -> dict[str, float | None]:
        return {name: None if math.isnan(value := getattr(of, name)) else value for name in names}

    confusion = sum((each for _, each in cases), Confusion())
    of_a_class = ("sensitivity", "specificity", "precision", "f1", "iou")
    return {
        **asdict(confusion),
        "stone": metrics(confusion, *of_a_class),
        "background": metrics(confusion.background, *of_a_class),
        **metrics(confusion, "accuracy", "mean_iou", "frequency_weighted_iou"),
        "stone_intervals": {
            "sensitivity": ratio((group, each.tp, each.tp + each.fn) for group, each in cases),
            "precision": ratio((group, each.tp, each.tp + each.fp) for group, each in cases),
            "f1": ratio((group, 2 * each.tp, 2 * each.tp + each.fp + each.fn) for group, each in cases),
            "iou": ratio((group, each.tp, each.tp + each.fp + each.fn) for group, each in cases),
        },
    }


def _gate(cases: list[CaseScore]) -> dict[str, Estimate]:
    return {
        "analysed": share((case.group, case.analysed) for case in cases if case.label is not Label.NOT_KUB),
        "not_kub_skipped": share(
            (case.group, case.not_analysed is Outcome.SKIPPED)
            for case in cases
            if case.label is Label.NOT_KUB
        ),
    }
