"""The metrics of a confusion matrix, and figures with 95% intervals by bootstrap over patients."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from statistics import NormalDist
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

RESAMPLES = 2000
MIN_PAIRED = 6  # patients; if five all change one way, that is chance one time in 16
MIN_TO_PROJECT = 10  # stones, marks or cases
_AT_ONCE = 100  # resamples, which keeps the weights small
_FEW_PATIENTS = 64  # up to here, drawing each patient is as quick
_TAIL = 0.025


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


class Estimate(TypedDict):
    value: float | None  # None with nothing to count
    low: float | None  # None with fewer than two patients
    high: float | None
    count: int | None  # the numerator, where that is a count
    of: int  # how many films, stones or marks it rests on


def share(trials: Iterable[tuple[str, bool]]) -> Estimate:
    """How often it holds. Each trial comes with its patient."""
    listed = list(trials)
    estimate = _counted(listed)
    patients = len({patient for patient, _ in listed})
    value, low, high = estimate["value"], estimate["low"], estimate["high"]
    if value is not None and low is not None and high is not None:
        # A bootstrap of few errors is too narrow, and one of none has no width: then only patients count.
        least, most = _wilson(value, patients if value in (0, 1) else len(listed))
        estimate["low"], estimate["high"] = min(low, least), max(high, most)
    return estimate


def rate(counts: Iterable[tuple[str, int]]) -> Estimate:
    """The mean count, such as marks per case."""
    listed = list(counts)
    estimate = _counted(listed)
    if estimate["count"] == 0 and estimate["high"] is not None:
        estimate["high"] = float(-np.log(_TAIL)) / len({patient for patient, _ in listed})  # Poisson's bound
    return estimate


def ratio(parts: Iterable[tuple[str, float, float]]) -> Estimate:
    """The sum of the numerators over the sum of the denominators."""
    listed = [part for part in parts if part[2]]
    if not listed:
        return _estimate(None, None, 0)
    values, bounds = ratios(listed)
    return _estimate(values[0], None if bounds is None else bounds[:, 0], len(listed))


def ratios(parts: Sequence[tuple[str, ArrayLike, float]]) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Several ratios with one denominator, and their lows and highs if there is more than one patient."""
    patients, patient_of = np.unique([patient for patient, _, _ in parts], return_inverse=True)
    tops = np.zeros((len(patients), np.size(parts[0][1])))
    np.add.at(tops, patient_of, np.reshape(np.array([top for _, top, _ in parts]), (len(parts), -1)))
    bottoms = np.bincount(patient_of, [bottom for _, _, bottom in parts])
    values = tops.sum(axis=0) / bottoms.sum()
    if len(patients) < 2:
        return values, None
    sums = _resampled_sums(np.column_stack([tops, bottoms]))
    return values, _bounds([sums[:, :-1] / sums[:, -1:]])


def more_cases_needed(estimate: Estimate, cases: int, half_width: float) -> int | None:
    """For the interval to narrow to this, if new cases are like these. None if these are too few to say."""
    low, high = estimate["low"], estimate["high"]
    if low is None or high is None or estimate["of"] < MIN_TO_PROJECT:
        return None
    return max(0, math.ceil(cases * ((high - low) / 2 / half_width) ** 2) - cases)


def paired_difference(changes: Sequence[tuple[str, int]], *, of_shares: bool) -> Estimate:
    """The mean of after minus before. Each change comes with its patient."""
    estimate = ratio((patient, change, 1) for patient, change in changes)
    if len({patient for patient, _ in changes}) < MIN_PAIRED:
        estimate["low"] = estimate["high"] = None
    if estimate["low"] is not None and estimate["high"] is not None:
        # A bootstrap of few changes is too narrow, and one of none has no width. Bonett and Price's
        # interval adds one change each way.
        padded = np.array([-1, 1, *(change for _, change in changes)])
        reach = NormalDist().inv_cdf(1 - _TAIL) * padded.std() / len(padded) ** 0.5
        limit = 1.0 if of_shares else math.inf
        estimate["low"] = max(-limit, min(estimate["low"], float(padded.mean() - reach)))
        estimate["high"] = min(limit, max(estimate["high"], float(padded.mean() + reach)))
    return estimate


def paired_ratio_difference(
    before: Sequence[tuple[str, bool]], after: Sequence[tuple[str, bool]]
) -> Estimate:
    """After minus before, for two shares of the same patients that rest on different trials."""
    if not (before and after):
        return _estimate(None, None, 0)
    patients, patient_of = np.unique([patient for patient, _ in (*before, *after)], return_inverse=True)
    counts = np.zeros((len(patients), 2, 2))  # by side: trials that hold, and all trials
    for number, (patient, (_, holds)) in enumerate(zip(patient_of, (*before, *after), strict=True)):
        counts[patient, int(number >= len(before))] += holds, 1

    def differences(weights: NDArray[np.float64]) -> NDArray[Any]:
        sums = np.tensordot(weights, counts, 1)
        sums = sums[(sums[..., 1] > 0).all(axis=1)]
        return np.diff(sums[..., 0] / sums[..., 1])[:, 0]

    bounds = _bounds([differences(weights) for weights in _weights(len(patients))])
    # If every resample gives the same difference, that is no interval.
    value = differences(np.ones((1, len(patients))))[0]
    return _estimate(
        value, None if bounds[0] == bounds[1] or len(patients) < MIN_PAIRED else bounds, len(after)
    )


def median(measurements: Iterable[tuple[str, float]]) -> Estimate:
    ordered = sorted(measurements, key=lambda measurement: measurement[1])
    if not ordered:
        return _estimate(None, None, 0)
    values = np.array([value for _, value in ordered])
    patients, patient_of = np.unique([patient for patient, _ in ordered], return_inverse=True)
    medians = []
    for weights in _weights(len(patients)):
        ranks = np.cumsum(weights[:, patient_of], axis=1)
        half = ranks[:, -1:] / 2
        medians.append(
            (values[np.argmax(ranks >= half, axis=1)] + values[np.argmax(ranks > half, axis=1)]) / 2
        )
    return _estimate(float(np.median(values)), _bounds(medians) if len(patients) > 1 else None, len(values))


def area_under_roc(trials: Iterable[tuple[str, bool, float]]) -> Estimate:
    """How often a positive outscores a negative. Each trial is a patient, the truth and a score."""
    listed = sorted(trials, key=lambda trial: trial[2])
    if len({positive for _, positive, _ in listed}) < 2:
        return _estimate(None, None, 0)
    patients, patient_of = np.unique([patient for patient, _, _ in listed], return_inverse=True)
    _, tie_starts = np.unique([score for _, _, score in listed], return_index=True)
    truth = np.array([positive for _, positive, _ in listed], dtype=bool)

    def areas(weights: NDArray[np.float64]) -> NDArray[Any]:
        negatives, positives = (
            np.add.reduceat(weights[:, patient_of] * of, tie_starts, axis=1) for of in (~truth, truth)
        )
        wins = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
        pairs = positives.sum(axis=1) * negatives.sum(axis=1)
        return np.asarray(wins[pairs > 0] / pairs[pairs > 0])

    bounds = _bounds([areas(weights) for weights in _weights(len(patients))]) if len(patients) > 1 else None
    # With no overlap between the classes, every resample gives the same area, which is no interval.
    bounds = None if bounds is None or bounds[0] == bounds[1] else bounds
    return _estimate(areas(np.ones((1, len(patients))))[0], bounds, len(listed))


def _counted(counts: Sequence[tuple[str, int]]) -> Estimate:
    trials = Counter(map(itemgetter(0), counts))
    totals = dict.fromkeys(trials, 0)
    for patient, count in counts:
        totals[patient] += count
    estimate = ratio(zip(trials, totals.values(), trials.values(), strict=True))
    estimate["count"], estimate["of"] = sum(totals.values()), len(counts)
    return estimate


def _wilson(value: float, trials: int) -> tuple[float, float]:
    pull = NormalDist().inv_cdf(_TAIL) ** 2 / trials
    middle, reach = value + pull / 2, (pull * value * (1 - value) + pull**2 / 4) ** 0.5
    return max(0.0, (middle - reach) / (1 + pull)), min(1.0, (middle + reach) / (1 + pull))


def _weights(patients: int) -> Iterator[NDArray[np.float64]]:
    """How often each resample draws each patient. Seeded, so that a report can be made again."""
    random = np.random.default_rng(0)
    for _ in range(RESAMPLES // _AT_ONCE):
        draws = random.integers(patients, size=(_AT_ONCE, patients)) + patients * np.arange(_AT_ONCE)[:, None]
        yield np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.float64)


def _resampled_sums(totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each resample, the sum of the drawn patients' rows."""
    patients = len(totals)
    if patients > _FEW_PATIENTS and len(alike := Counter(map(tuple, totals.tolist()))) * 4 < patients:
        # Patients with equal rows are interchangeable, so it is enough to draw how many of each there are.
        rows, counts = zip(*sorted(alike.items()), strict=True)
        drawn = np.random.default_rng(0).multinomial(patients, np.divide(counts, patients), RESAMPLES)
        return np.asarray(drawn @ np.array(rows))
    return np.concatenate([weights @ totals for weights in _weights(patients)])


def _bounds(resampled: list[NDArray[Any]]) -> NDArray[Any]:
    return np.quantile(np.concatenate(resampled), [_TAIL, 1 - _TAIL], axis=0)


def _estimate(value: float | None, bounds: NDArray[Any] | None, of: int) -> Estimate:
    low, high = (None, None) if bounds is None else map(float, bounds)
    return Estimate(value=None if value is None else float(value), low=low, high=high, count=None, of=of)
