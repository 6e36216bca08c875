"""Fits a KUB bundle's scorer and its two thresholds to labelled films. It needs no TensorFlow.

`find_candidates` takes as long as an evaluation. `refit` then takes seconds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import GroupKFold

from kubnode.datasets import Case, Label
from kubnode.datasets.read import progress
from kubnode.evaluation.scoring import MIN_ON_STONE
from kubnode.evaluation.summary import THRESHOLDS
from kubnode.inference.bundle import Bundle, DenseSettings, update_manifest
from kubnode.inference.scorer import Scorer, Term
from kubnode.kub.anatomy import find_anatomy
from kubnode.kub.gate import reason_to_skip
from kubnode.kub.model import KubModel
from kubnode.kub.scoring import Features, score_of

from ..common.scorers import fit_scorer

TERMS = (
    Term(feature="views_logit"),
    Term(feature="network_logit", clip=(-6, 6)),
    Term(feature="organ_distance_mm", ramp=(5, 25)),
    Term(feature="diameter_mm", ramp=(2, 6)),
    Term(feature="length_mm", ramp=(25, 100)),
    Term(feature="edge_to_noise", ramp=(0.5, 3)),
    Term(feature="solidity", ramp=(0.7, 1)),
)
PENALTY = 10.0
FOLDS = 5
MIN_FILMS = 20  # fewer give unreliable thresholds
MIN_CANDIDATES = 30  # of stones, and of others; fewer give an unreliable scorer
MARKS_PER_FILM, PROBABLE_MARKS_PER_FILM = 0.2, 0.05  # false ones, that the two thresholds allow
# So that a few clean films cannot lower them to where marks are mostly false.
LOWEST, LOWEST_PROBABLE = 0.2, 0.5


@dataclass(frozen=True)
class FilmCandidates:
    fingerprint: str
    group: str  # the patient
    has_stones: bool
    features: Sequence[Features]
    is_stone: Sequence[bool]


def find_candidates(model: KubModel, cases: Sequence[Case]) -> list[FilmCandidates]:
    """Of the films that the model would analyse. Every candidate on an unread film is taken for false."""
    found = []
    for case in progress(cases, "Finding candidates"):
        if case.label is Label.NOT_KUB or case.fingerprint is None:
            continue
        film = case.film()
        film_anatomy = find_anatomy(film, model.anatomy_network, model.gate)
        if reason_to_skip(film_anatomy, model.gate):
            continue
        working = film_anatomy.working(model.detector.spacing_mm)
        cover = np.zeros(working.shape)
        for stone in case.stones():
            cover += working.from_source(stone.mask, film.shape)
        candidates = model.candidates(working, film_anatomy.anatomy)
        is_stone = [
            bool(cover[one.mask.box][one.mask.pixels].mean() >= MIN_ON_STONE) for one, _ in candidates
        ]
        features = [features for _, features in candidates]
        found.append(
            FilmCandidates(case.fingerprint, case.group, case.label is Label.STONE, features, is_stone)
        )
    return found


def refit(bundle: Bundle, films: Sequence[FilmCandidates]) -> Bundle:
    """Rewrites the manifest. What the films are too few for stays as it was, and a line says so."""
    detector = bundle.manifest.detector
    assert isinstance(detector, DenseSettings)
    if len(films) < MIN_FILMS:
        print(f"fewer than {MIN_FILMS} films were analysed, so the scorer and thresholds stay as they were")
        return bundle
    scorer = detector.scoring.scorer
    if scores := out_of_fold_scores(films):
        scorer = _fit(films)
    else:
        print("too few stones, false candidates or patients to fit the scorer, so it stays as it was")
        scores = [[score_of(features, scorer) for features in film.features] for film in films]
    threshold, probable = choose_thresholds(films, scores)
    scoring = detector.scoring.model_copy(update={"scorer": scorer})
    detector = detector.model_copy(update={"scoring": scoring})
    # From now on these films are no fair test of the bundle.
    training = bundle.manifest.training
    seen = tuple(sorted({*training.films, *(film.fingerprint for film in films)}))
    return update_manifest(
        bundle,
        detector=detector,
        threshold=threshold,
        probable_threshold=probable,
        training=training.model_copy(update={"films": seen}),
    )


def out_of_fold_scores(films: Sequence[FilmCandidates]) -> list[list[float]] | None:
    """Each film's scores by a scorer that has not seen its patient. None if a fold would have too little."""
    groups = [film.group for film in films]
    if len(set(groups)) < FOLDS:
        return None
    scores: list[list[float]] = [[] for _ in films]
    for fitted, held_out in GroupKFold(FOLDS).split(groups, groups=groups):
        others = [films[index] for index in fitted]
        labels = [label for film in others for label in film.is_stone]
        if min(labels.count(True), labels.count(False)) < MIN_CANDIDATES:
            return None
        scorer = _fit(others)
        for index in held_out:
            scores[index] = [score_of(features, scorer) for features in films[index].features]
    return scores


def choose_thresholds(
    films: Sequence[FilmCandidates], scores: Sequence[Sequence[float]]
) -> tuple[float, float]:
    """The lowest at which false marks stay rare: on the films without a stone, if there are enough."""
    counted = list(zip(films, scores, strict=True))
    if len(stone_free := [pair for pair in counted if not pair[0].has_stones]) >= MIN_FILMS:
        counted = stone_free
    false = np.array(
        [score for film, own in counted for score, true in zip(own, film.is_stone, strict=True) if not true]
    )

    def lowest(least: float, per_film: float) -> float:
        rare = (
            each for each in THRESHOLDS if each >= least and np.sum(false >= each) <= per_film * len(counted)
        )
        return next(rare, THRESHOLDS[-1])

    return lowest(LOWEST, MARKS_PER_FILM), lowest(LOWEST_PROBABLE, PROBABLE_MARKS_PER_FILM)


def _fit(films: Sequence[FilmCandidates]) -> Scorer:
    features = [features for film in films for features in film.features]
    return fit_scorer(TERMS, features, [label for film in films for label in film.is_stone], penalty=PENALTY)
