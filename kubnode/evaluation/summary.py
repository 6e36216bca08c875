"""The figures of a set of scored films, at one threshold."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from kubnode.datasets import Label
from kubnode.evaluation.confusion import Confusion
from kubnode.evaluation.intervals import Estimate, median, rate, ratio, share
from kubnode.evaluation.scoring import FilmScore, Mark, Truth
from kubnode.evaluation.strata import NOT_GIVEN, SIZES, contrasts, targets
from kubnode.findings import Outcome, Site

Subject = TypeVar("Subject", Truth, Mark)
Trial = tuple[str, Subject, bool]  # the patient; a stone or a mark; whether it was found, or true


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
    def long_axis_error_mm(self) -> float | None:
        """Of the largest mark, which is the size that a reader is given."""
        marked = max(self.marks, key=lambda mark: mark.area).long_axis_mm
        labelled = self.stone.long_axis_mm
        return None if marked is None or labelled is None else marked - labelled


def summarise(
    scores: Sequence[FilmScore], threshold: float, min_contrast: float | None = None
) -> dict[str, Any]:
    films = [score.at(threshold) for score in scores]
    return {
        "counts": _counts(films),
        "sensitivity": _sensitivity(films, min_contrast),
        "positive_predictive_value": _positive_predictive_value(films),
        "marks": _marks(films),
        "by_film": _by_film(films),
        "outlines": _outlines([match for film in films for match in matches(film)]),
        "pixels": _pixels([(film.group, film.pixels) for film in films if film.was_read]),
        "gate": _gate(films),
    }


def matches(film: FilmScore) -> list[Match]:
    return [
        Match(film.group, stone, marks, sum(mark.shared[number] for mark in marks))
        for number, stone in enumerate(film.stones)
        if (marks := film.marks_on(number))
    ]


def _counts(films: list[FilmScore]) -> dict[str, Any]:
    labels = Counter(film.label for film in films)
    return {
        "films": len(films),
        "films_by_label": {label.value: labels[label] for label in Label},
        "stones": sum(len(film.stones) for film in films),
        "skipped": sum(film.not_analysed is Outcome.SKIPPED for film in films),
        "failed": sum(film.not_analysed is Outcome.FAILED for film in films),
    }


def _sensitivity(films: list[FilmScore], min_contrast: float | None) -> dict[str, Any]:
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


def _positive_predictive_value(films: list[FilmScore]) -> dict[str, Any]:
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


def _marks(films: list[FilmScore]) -> dict[str, Estimate]:
    """On analysed films only: a skipped film is not a clean one."""
    read = [film for film in films if film.analysed and film.was_read]
    unread = [film for film in films if film.analysed and film.label is Label.UNREAD]
    return {
        "false_per_film": rate((film.group, len(film.false_marks)) for film in read),
        "per_unread_film": rate((film.group, len(film.marks)) for film in unread),
        "unread_films_with_none": share((film.group, not film.marks) for film in unread),
    }


def _by_film(films: list[FilmScore]) -> dict[str, Estimate]:
    with_stones = [film for film in films if film.label is Label.STONE]
    normal = [film for film in films if film.label is Label.NORMAL and film.analysed]
    return {
        "sensitivity": share((film.group, bool(film.marks)) for film in with_stones),
        "sensitivity_on_a_stone": share((film.group, bool(film.true_marks)) for film in with_stones),
        "specificity": share((film.group, not film.marks) for film in normal),
    }


def _outlines(found: list[Match]) -> dict[str, Estimate]:
    errors = [(match.group, error) for match in found if (error := match.long_axis_error_mm) is not None]
    return {
        "mean_dice": ratio((match.group, match.dice, 1) for match in found),
        "pooled_dice": ratio((match.group, 2 * match.shared, match.areas) for match in found),
        "median_long_axis_error_mm": median((group, abs(error)) for group, error in errors),
        "median_long_axis_bias_mm": median(errors),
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


def _gate(films: list[FilmScore]) -> dict[str, Estimate]:
    return {
        "analysed": share((film.group, film.analysed) for film in films if film.label is not Label.NOT_KUB),
        "not_kub_skipped": share(
            (film.group, film.not_analysed is Outcome.SKIPPED)
            for film in films
            if film.label is Label.NOT_KUB
        ),
    }
