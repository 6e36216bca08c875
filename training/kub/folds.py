"""Marks on real films, and the gate's rates, over every patient: each by a model that has not seen them."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kubnode.analysis.bundle import Bundle
from kubnode.analysis.model import load_model
from kubnode.datasets import read_dataset
from kubnode.evaluation.froc import LOWEST_THRESHOLD
from kubnode.evaluation.run import score_cases, write_results

from .. import labels
from . import corpus, exam
from .corpus import PublicFilm
from .recipe import train_networks
from .settings import Settings

ABOUT = (
    "Real films that nobody has read for stones, by folds of patients. The test and validation patients are "
    "scored by the bundle, and each fold by the same recipe trained without it, at the bundle's threshold."
)


def cross_validate(
    films: Sequence[PublicFilm], bundle: Bundle, settings: Settings, out: Path, work: Path
) -> dict[str, Any]:
    judges = dict.fromkeys((labels.TEST, labels.VALIDATION), bundle)
    for fold in labels.FOLDS:
        others = corpus.trained_on(films, fold)
        judges[fold] = train_networks(
            others, settings, work / fold / "bundle", work / fold, name=fold, version="1"
        )
    cases, scores = [], []
    for part, judge in judges.items():
        folder = work / part / "held-out"
        shutil.rmtree(folder, ignore_errors=True)
        exam.write_public_exam(
            [film for film in films if film.part == part], folder, copies=0, for_test=False
        )
        held_out = read_dataset(folder)
        cases += held_out
        scores += score_cases(load_model(judge.folder, threshold=LOWEST_THRESHOLD), held_out)
    return write_results(load_model(bundle.folder).identity, cases, scores, out, about=ABOUT)
