"""Hard negatives: the places on real films where a trained stone network gives false positives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kubnode.filters import as_image
from kubnode.geometry import Orientation
from kubnode.kub.anatomy import ViewClass
from kubnode.kub.candidates import DenseDetector
from kubnode.kub.preprocess import WorkingFilm
from kubnode.kub.scoring import score_candidates

from .corpus import TrainingFilm

MIN_SCORE = 0.02
MAX_PER_FILM = 10


def with_hard_negatives(films: Sequence[TrainingFilm], detector: DenseDetector) -> list[TrainingFilm]:
    return [
        replace(film, hard_negatives=_hard_negatives(film, detector))
        if film.view is ViewClass.FRONTAL
        else film
        for film in films
    ]


def _hard_negatives(film: TrainingFilm, detector: DenseDetector) -> tuple[tuple[float, float], ...]:
    whole = slice(0, film.shape[0]), slice(0, film.shape[1])
    working = WorkingFilm(as_image(film.pixels() / 65535), film.spacing_mm, whole, Orientation())
    marks, anatomy = film.marks(), film.anatomy()
    places, scorer = anatomy.places_on(working.shape), detector.settings.scoring.scorer
    false_positives = [
        found
        for found in score_candidates(detector.detect(working, anatomy), places, detector.spacing_mm, scorer)
        if found.score >= MIN_SCORE and (marks is None or not marks[found.mask.box].any())
    ]
    false_positives.sort(key=lambda found: -found.score)
    return tuple((found.mask.centre[1], found.mask.centre[0]) for found in false_positives[:MAX_PER_FILM])
