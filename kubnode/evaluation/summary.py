"""The figures of a set of scored cases at one threshold, by group of stones, and the FROC."""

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
from kubnode.evaluation.scoring import CaseScore, Mark, Truth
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
from kubnode.findings import Outcome, Site

NOT_GIVEN = "not given"
TARGET_MM = 4  # smaller stones mostly pass unaided

Subject = TypeVar("Subject", Truth, Mark)
Trial = tuple[str, Subject, bool]  # the patient; a stone or a mark; whether it was found, or true

LOWEST_THRESHOLD = 0.05
THRESHOLDS = (*(hundredths / 100 for hundredths in range(5, 100)), 0.995, 0.999)


@dataclass(frozen=True)
class Bands:
    """Each band takes in its lower edge."""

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


def targets(min_contrast: float | None) -> dict[str, Callable[[Truth], bool]]:
    """The stones behind each headline sensitivity, by its key in the JSON."""

    def large(stone: Truth) -> bool:
        return stone.long_axis_mm is not None and stone.long_axis_mm >= TARGET_MM

    def large_and_visible(stone: Truth) -> bool:
        if min_contrast is None:
            return False
        # Only a failed film leaves the contrast unknown, and a failure must not raise the sensitivity.
        return large(stone) and (stone.contrast is None or stone.contrast >= min_contrast)

    return {"all": lambda stone: True, "from_4_mm": large, "from_4_mm_and_min_contrast": large_and_visible}


@dataclass(frozen=True)
class Match:
    """A stone that was found, and every mark on it."""

    group: str
    stone: Truth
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


def summarise(
    scores: Sequence[CaseScore], threshold: float, min_contrast: float | None = None
) -> dict[str, Any]:
    films = [score.at(threshold) for score in scores]
    return {
        "counts": _counts(films),
        "sensitivity": _sensitivity(films, min_contrast),
        "positive_predictive_value": _positive_predictive_value(films),
        "marks": _marks(films),
        "by_film": _by_film(films) | {"auc": _auc(scores)},
        "outlines": _outlines([match for film in films for match in matches(film)]),
        "pixels": _pixels([(film.group, film.pixels) for film in films if film.was_read]),
        "gate": _gate(films),
    }


def matches(film: CaseScore) -> list[Match]:
    return [
        Match(film.group, stone, marks, sum(mark.shared[number] for mark in marks))
        for number, stone in enumerate(film.stones)
        if (marks := film.marks_on(number))
    ]


def _counts(films: list[CaseScore]) -> dict[str, Any]:
    labels = Counter(film.label for film in films)
    return {
        "films": len(films),
        "films_by_label": {label.value: labels[label] for label in Label},
        "stones": sum(len(film.stones) for film in films),
        "without_outlines": sum(film.label is Label.STONE and not film.outlined for film in films),
        "skipped": sum(film.not_analysed is Outcome.SKIPPED for film in films),
        "failed": sum(film.not_analysed is Outcome.FAILED for film in films),
    }


def _sensitivity(films: list[CaseScore], min_contrast: float | None) -> dict[str, Any]:
    trials = [
        (film.group, stone, bool(film.marks_on(number)))
        for film in films
        for number, stone in enumerate(film.stones)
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


def _positive_predictive_value(films: list[CaseScore]) -> dict[str, Any]:
    trials = [
        (film.group, mark, bool(mark.finds)) for film in films for mark in film.true_marks + film.false_marks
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


def _marks(films: list[CaseScore]) -> dict[str, Estimate]:
    """On analysed films only: a skipped film is not a clean one."""
    read = [film for film in films if film.analysed and film.was_read]
    unread = [film for film in films if film.analysed and film.label is Label.UNREAD]
    return {
        "false_per_film": rate((film.group, len(film.false_marks)) for film in read),
        **{
            f"false_per_{label}_film": rate((f.group, len(f.false_marks)) for f in read if f.label is label)
            for label in (Label.STONE, Label.NORMAL)
        },
        "per_unread_film": rate((film.group, len(film.marks)) for film in unread if film.score is None),
        "unread_films_with_none": share((film.group, not film.flagged) for film in unread),
    }


def with_verdicts(films: Sequence[CaseScore]) -> tuple[list[CaseScore], list[CaseScore]]:
    """Those with stones, and the normal ones. A skipped film misses its stones, and clears nobody."""
    with_stones = [film for film in films if film.label is Label.STONE]
    return with_stones, [film for film in films if film.label is Label.NORMAL and film.analysed]


def _by_film(films: list[CaseScore]) -> dict[str, Estimate]:
    with_stones, normal = with_verdicts(films)
    trials = [(film.group, film.label is Label.STONE, film.flagged) for film in with_stones + normal]
    both = trials if with_stones and normal else []
    return {
        "sensitivity": share((film.group, film.flagged) for film in with_stones),
        "sensitivity_on_a_stone": share(
            (film.group, bool(film.true_marks)) for film in with_stones if film.outlined
        ),
        "specificity": share((film.group, not film.flagged) for film in normal),
        "accuracy": share((group, stone == flagged) for group, stone, flagged in both),
        "precision": share((group, stone) for group, stone, flagged in both if flagged),
        "f1": ratio((group, 2 * (stone and flagged), stone + flagged) for group, stone, flagged in both),
    }


def _auc(scores: Sequence[CaseScore]) -> Estimate:
    with_stones, normal = with_verdicts(scores)
    return area_under_roc(
        (film.group, film.label is Label.STONE, film.highest_score) for film in with_stones + normal
    )


def _outlines(found: list[Match]) -> dict[str, Estimate]:
    errors = [(match.group, error) for match in found if (error := match.long_axis_error_mm) is not None]
    volumes = [(match.group, error) for match in found if (error := match.volume_error) is not None]
    sited = [match for match in found if match.stone.site and match.largest.site]
    return {
        "mean_dice": ratio((match.group, match.dice, 1) for match in found),
        "pooled_dice": ratio((match.group, 2 * match.shared, match.areas) for match in found),
        "median_long_axis_error_mm": median((group, abs(error)) for group, error in errors),
        "median_long_axis_bias_mm": median(errors),
        "median_volume_error": median((group, abs(error)) for group, error in volumes),
        "median_volume_bias": median(volumes),
        "right_site": share((match.group, match.largest.site == match.stone.site) for match in sited),
        "split": share((match.group, len(match.marks) > 1) for match in found),
    }


def _pixels(films: list[tuple[str, Confusion]]) -> dict[str, Any]:
    def metrics(of: Confusion, *names: str) -> dict[str, float | None]:
        return {name: None if math.isnan(value := getattr(of, name)) else value for name in names}

    confusion = sum((each for _, each in films), Confusion())
    of_a_class = ("sensitivity", "specificity", "precision", "f1", "iou")
    return {
        **asdict(confusion),
        "stone": metrics(confusion, *of_a_class),
        "background": metrics(confusion.background, *of_a_class),
        **metrics(confusion, "accuracy", "mean_iou", "frequency_weighted_iou"),
        "stone_intervals": {
            "sensitivity": ratio((group, each.tp, each.tp + each.fn) for group, each in films),
            "precision": ratio((group, each.tp, each.tp + each.fp) for group, each in films),
            "f1": ratio((group, 2 * each.tp, 2 * each.tp + each.fp + each.fn) for group, each in films),
            "iou": ratio((group, each.tp, each.tp + each.fp + each.fn) for group, each in films),
        },
    }


def _gate(films: list[CaseScore]) -> dict[str, Estimate]:
    return {
        "analysed": share((film.group, film.analysed) for film in films if film.label is not Label.NOT_KUB),
        "not_kub_skipped": share(
            (film.group, film.not_analysed is Outcome.SKIPPED)
            for film in films
            if film.label is Label.NOT_KUB
        ),
    }


def froc(
    scores: Sequence[CaseScore], min_contrast: float | None = None, thresholds: Sequence[float] = THRESHOLDS
) -> list[dict[str, float | None]]:
    """One point for each threshold, with the figures that `summarise` would give there."""

    def reaching(marks: Iterable[Mark]) -> NDArray[Any]:
        return np.asarray(np.greater_equal.outer([mark.score for mark in marks], thresholds).sum(axis=0))

    def flagged(film: CaseScore) -> NDArray[Any]:
        return np.asarray(np.greater_equal(film.highest_score, thresholds))

    with_stones, normal = with_verdicts(scores)
    stones = [
        (film.group, stone, reaching(film.marks_on(number)) > 0)
        for film in scores
        for number, stone in enumerate(film.stones)
    ]
    read = [film for film in scores if film.analysed and film.was_read]
    unread = [film for film in scores if film.analysed and film.label is Label.UNREAD]
    curves: dict[str, list[tuple[str, ArrayLike, float]]] = {
        **{
            f"sensitivity_{key}": [(group, found, 1) for group, stone, found in stones if counts(stone)]
            for key, counts in targets(min_contrast).items()
        },
        "false_marks_per_film": [(film.group, reaching(film.false_marks), 1) for film in read],
        "marks_per_unread_film": [
            (film.group, reaching(film.marks), 1) for film in unread if film.score is None
        ],
        "unread_films_with_none": [(film.group, ~flagged(film), 1) for film in unread],
        "sensitivity_by_film": [(film.group, flagged(film), 1) for film in with_stones],
        "normal_films_flagged": [(film.group, flagged(film), 1) for film in normal],
    }
    points: list[dict[str, float | None]] = [{"threshold": threshold} for threshold in thresholds]
    for name, parts in curves.items():
        values, bounds = ratios(parts) if parts else (None, None)
        for number, point in enumerate(points):
            point[name] = None if values is None else float(values[number])
            low, high = (None, None) if bounds is None else bounds[:, number].tolist()
            point |= {f"{name}_low": low, f"{name}_high": high}
    return points
