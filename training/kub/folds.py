"""Marks and the gate's rates over every real film whose patient is known, in two folds by patient.

A model that `train kub` made is one fold's: it was not trained on the test patients. A second model is
trained on those, and is tested on the first one's training patients.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kubnode.datasets import Case, read_dataset
from kubnode.evaluation.run import score_kub_cases, trained_on, write_results
from kubnode.evaluation.scoring import CaseScore
from kubnode.inference.bundle import Bundle
from kubnode.pipeline.models import load_kub_model

from ..common.errors import TrainingError
from ..data import kub
from . import corpus, test_set
from .corpus import PublicFilm

ABOUT = (
    "Real films with no labels for stones, each scored by the one of two models that was not trained "
    "on its patient, at that model's threshold. The validation patients among them chose both thresholds."
)


def swapped(films: Sequence[PublicFilm]) -> list[PublicFilm]:
    """The split for the second model. Validation patients, and films with no patient, keep their parts."""
    learnt = {film.name for film in corpus.trained_on(films) if film.patient}
    return [
        replace(film, part=kub.TEST)
        if film.name in learnt
        else replace(film, part=kub.ALWAYS_TRAINED if film.part == kub.TEST else film.part)
        for film in films
    ]


def score_folds(
    films: Sequence[PublicFilm], first: Bundle, second: Bundle, out: Path, work: Path
) -> dict[str, Any]:
    folds = {
        "first": (first, [film for film in films if film.part in (kub.TEST, kub.VALIDATION)]),
        "second": (second, [film for film in swapped(films) if film.part == kub.TEST]),
    }
    cases: list[Case] = []
    scores: list[CaseScore] = []
    for name, (bundle, held_out) in folds.items():
        test_set.write_test_set(held_out, work / f"{name}-films", copies=0, for_test=False)
        own_cases = read_dataset(work / f"{name}-films")
        tested = {film.name for film in held_out if film.part == kub.TEST}
        if learnt := tested.intersection(trained_on(bundle, own_cases)):
            raise TrainingError(f"{bundle.folder} was trained on {min(learnt)}, so it cannot be tested on it")
        model = load_kub_model(bundle.folder)
        own_scores = score_kub_cases(model, own_cases)
        write_results(model.identity, own_cases, own_scores, out / name, about=test_set.ABOUT)
        cases += own_cases
        scores += own_scores
    # Each model has applied its own threshold, so reporting at the lower one removes no further mark.
    lower = min(first, second, key=lambda bundle: bundle.manifest.threshold)
    return write_results(load_kub_model(lower.folder).identity, cases, scores, out, about=ABOUT)
