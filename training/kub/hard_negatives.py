"""Hard negatives: the places on real films that a trained stone network is tempted to mark."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kubnode.filters import as_image
from kubnode.geometry import Orientation
from kubnode.kub.anatomy import ViewClass
from kubnode.kub.candidates import Detector
from kubnode.kub.preprocess import WorkingFilm

from .corpus import TrainingFilm

TEMPTING = 0.02
MOST_A_FILM = 10


def with_hard_negatives(films: Sequence[TrainingFilm], detector: Detector) -> list[TrainingFilm]:
    return [
        replace(film, decoys=_hard_negatives(film, detector)) if film.view is ViewClass.FRONTAL else film
        for film in films
    ]


def _hard_negatives(film: TrainingFilm, detector: Detector) -> tuple[tuple[float, float], ...]:
    whole = slice(0, film.shape[0]), slice(0, film.shape[1])
    working = WorkingFilm(as_image(film.pixels() / 65535), film.spacing_mm, whole, Orientation())
    marks = film.marks()
    stray = [
        found
        for found in detector.detect(working, film.anatomy())
        if found.score >= TEMPTING and (marks is None or not marks[found.mask.box].any())
    ]
    stray.sort(key=lambda found: -found.score)
    return tuple((found.mask.centre[1], found.mask.centre[0]) for found in stray[:MOST_A_FILM])
