"""Sensitivity against marks that are not stones, as the threshold moves."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kubnode.datasets import Label
from kubnode.evaluation.intervals import ratios
from kubnode.evaluation.scoring import FilmScore, Mark
from kubnode.evaluation.strata import targets
from kubnode.evaluation.summary import with_verdicts

LOWEST_THRESHOLD = 0.05
THRESHOLDS = (*(hundredths / 100 for hundredths in range(5, 100)), 0.995, 0.999)


def froc(
    scores: Sequence[FilmScore], min_contrast: float | None = None, thresholds: Sequence[float] = THRESHOLDS
) -> list[dict[str, float | None]]:
    """One point for each threshold, with the figures that `summarise` would give there."""

    def reaching(marks: Iterable[Mark]) -> NDArray[Any]:
        return np.asarray(np.greater_equal.outer([mark.score for mark in marks], thresholds).sum(axis=0))

    def flagged(film: FilmScore) -> NDArray[Any]:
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
