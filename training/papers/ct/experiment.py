"""The paper's comparison: three ways to start a network, on the same folds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kubnode.filters import Image

from .corpus import Fold, ScoreUnit
from .metrics import Answers
from .settings import Strategy
from .trainer import Trainer, Tuned

MOST_PLOTTED = 300  # of a fold's views, in its t-SNE


@dataclass(frozen=True, eq=False)
class FoldRun:
    fold: Fold
    tuned: Tuned
    answers: Answers
    threshold: float
    features: Image  # of some of the validation views
    marked: NDArray[np.bool_]  # of the same views

    @property
    def metrics(self) -> dict[str, float]:
        return self.answers.measure(self.threshold)


Runs = dict[Strategy, list[FoldRun]]


def compare(trainer: Trainer, folds: Sequence[Fold]) -> Runs:
    runs: Runs = {strategy: [] for strategy in Strategy}
    for fold in folds:
        for strategy in Strategy:
            runs[strategy].append(run := _run(trainer, strategy, fold))
            print(f"fold {fold.number}, {strategy}: AUC {run.metrics['AUC']:.3f}", flush=True)
    return runs


def _run(trainer: Trainer, strategy: Strategy, fold: Fold) -> FoldRun:
    tuned, unit = trainer.train(strategy, fold), trainer.corpus.unit
    threshold = 0.5  # Views are trained on in balanced batches.
    if (
        unit is ScoreUnit.SCAN
    ):  # The best of a scan's many scores is higher than that, with a stone or without.
        threshold = Answers.of(
            fold.training, trainer.score(tuned, fold.training).scores, unit
        ).best_threshold()
    scored = trainer.score(tuned, fold.validation)
    marked = np.concatenate([sample.marked for sample in fold.validation])
    plotted = np.random.default_rng(trainer.plan.seed).permutation(len(marked))[:MOST_PLOTTED]
    answers = Answers.of(fold.validation, scored.scores, unit)
    return FoldRun(fold, tuned, answers, threshold, scored.features[plotted], marked[plotted])
