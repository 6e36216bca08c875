"""The paper's five metrics, its paired t-test, and the choice of a threshold."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import ttest_rel
from sklearn import metrics

from kubnode.filters import Image

from .dataset import ScoreUnit, SliceSample

METRICS = ("Accuracy", "Precision", "Recall", "F1", "AUC")


@dataclass(frozen=True, eq=False)
class Predictions:
    truth: NDArray[np.bool_]
    scores: Image
    weights: NDArray[np.float64]

    @classmethod
    def of(cls, samples: Sequence[SliceSample], scores: Image, unit: ScoreUnit) -> Predictions:
        """A scan counts once. A patient's slices count once together, or large stones would decide all."""
        counts = Counter(sample.group for sample in samples)
        weights = [1.0 if unit is ScoreUnit.SCAN else 1 / counts[sample.group] for sample in samples]
        return cls(np.array([sample.stone for sample in samples], bool), scores, np.array(weights))

    def measure(self, threshold: float) -> dict[str, float]:
        """Precision counts as 0 if no stone is predicted."""
        predicted = self.scores >= threshold
        accuracy = metrics.accuracy_score(self.truth, predicted, sample_weight=self.weights)
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            self.truth, predicted, average="binary", sample_weight=self.weights, zero_division=0
        )
        auc = metrics.roc_auc_score(self.truth, self.scores, sample_weight=self.weights)
        return dict(zip(METRICS, map(float, (accuracy, precision, recall, f1, auc)), strict=True))

    def roc(self) -> list[NDArray[np.float64]]:
        """The false and the true positive rate at each threshold, and those thresholds, from the highest."""
        return list(
            metrics.roc_curve(self.truth, self.scores, sample_weight=self.weights, drop_intermediate=False)
        )

    def best_threshold(self) -> float:
        """Maximises sensitivity plus specificity. It lies halfway to the next lower score."""
        false, true, thresholds = (values[1:] for values in self.roc())  # The first predicts no stone at all.
        best = int(np.argmax(true - false))
        return float(np.clip(np.append(thresholds, 0)[best : best + 2].mean(), 1e-6, 1 - 1e-6))


def paired_p(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Two-sided, over the folds. None if the difference is the same in each, which leaves no test."""
    if math.isclose(np.ptp(np.subtract(first, second)), 0, abs_tol=1e-12):
        return None
    return float(ttest_rel(first, second).pvalue)
