"""Hard negatives: the places on real films where a trained stone network gives false positives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from kubnode.filters import as_image
from kubnode.geometry import Orientation
from kubnode.inference.bundle import DenseSettings
from kubnode.inference.model import RunNetwork
from kubnode.kub import atlas
from kubnode.kub.anatomy import AnatomyMap, ViewClass
from kubnode.kub.candidates import DenseDetector
from kubnode.kub.preprocess import WorkingFilm

from .corpus import TrainingFilm

MIN_SCORE = 0.05
# Other body parts lend rib cartilage, lead markers and hardware.
MAX_PER_FILM = {ViewClass.FRONTAL: 12, ViewClass.LATERAL: 8, ViewClass.OTHER: 5}
BLANK = 0.02  # the deviation of the greys around a place in air or padding, which teaches nothing
# It puts every pixel in a kidney, so that the whole film is searched.
EVERYWHERE = AnatomyMap(ViewClass.OTHER, 0, as_image(np.full((2, 2, 2), np.mean(atlas.KIDNEY, axis=0))))


def first_pass(settings: DenseSettings, network: RunNetwork) -> DenseDetector:
    """Mining goes by the network's own score, so it needs no second look."""
    candidates = settings.candidates.model_copy(update={"second_look": None})
    return DenseDetector(settings.model_copy(update={"candidates": candidates}), network)


def with_hard_negatives(films: Sequence[TrainingFilm], detector: DenseDetector) -> list[TrainingFilm]:
    return [
        replace(film, hard_negatives=_hard_negatives(film, detector)) if film.view in MAX_PER_FILM else film
        for film in films
    ]


def _hard_negatives(film: TrainingFilm, detector: DenseDetector) -> tuple[tuple[float, float], ...]:
    whole = slice(0, film.shape[0]), slice(0, film.shape[1])
    working = WorkingFilm(as_image(film.pixels() / 65535), film.spacing_mm, whole, Orientation())
    marks = film.marks()
    false_positives = [
        found
        for found in detector.detect(working, EVERYWHERE if film.places is None else film.anatomy())
        if found.score >= MIN_SCORE
        and (marks is None or not marks[found.mask.box].any())
        and cv2.getRectSubPix(working.image, (48, 48), found.mask.centre[::-1]).std() > BLANK
    ]
    false_positives.sort(key=lambda found: -found.score)
    worst = false_positives[: MAX_PER_FILM[film.view]]
    return tuple((found.mask.centre[1], found.mask.centre[0]) for found in worst)
