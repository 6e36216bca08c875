"""The KUB paper's metrics, from a confusion matrix of pixels, crops or films."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Confusion:
    """Stone is the positive class. A metric with nothing to count is NaN."""

    tp: int = 0
    fp: int = 0
    tn: int = 0
    fn: int = 0

    @classmethod
    def of(cls, truth: NDArray[np.bool_], predicted: NDArray[np.bool_]) -> Confusion:
        tp = int(np.count_nonzero(truth & predicted))
        fp, fn = int(np.count_nonzero(predicted)) - tp, int(np.count_nonzero(truth)) - tp
        return cls(tp, fp, truth.size - tp - fp - fn, fn)

    def __add__(self, other: Confusion) -> Confusion:
        return Confusion(self.tp + other.tp, self.fp + other.fp, self.tn + other.tn, self.fn + other.fn)

    @property
    def background(self) -> Confusion:
        """The same matrix with the background as the positive class."""
        return Confusion(tp=self.tn, fp=self.fn, tn=self.tp, fn=self.fp)

    @property
    def total(self) -> int:
        return self.tp + self.fp + self.tn + self.fn

    @property
    def accuracy(self) -> float:
        return _share(self.tp + self.tn, self.total)

    @property
    def sensitivity(self) -> float:
        return _share(self.tp, self.tp + self.fn)

    @property
    def specificity(self) -> float:
        return self.background.sensitivity

    @property
    def precision(self) -> float:
        return _share(self.tp, self.tp + self.fp)

    @property
    def f1(self) -> float:
        """For pixels, this is Dice."""
        return _share(2 * self.tp, 2 * self.tp + self.fp + self.fn)

    @property
    def iou(self) -> float:
        return _share(self.tp, self.tp + self.fp + self.fn)

    @property
    def mean_iou(self) -> float:
        return (self.iou + self.background.iou) / 2

    @property
    def frequency_weighted_iou(self) -> float:
        """Over both classes, as the paper's figures are; its equation 8 shows only one."""
        present = [each for each in (self, self.background) if each.tp + each.fn]
        return _share(sum((each.tp + each.fn) * each.iou for each in present), self.total)


def _share(part: float, whole: int) -> float:
    return part / whole if whole else math.nan
