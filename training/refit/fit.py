"""From a site's candidates to a correction and two thresholds, and their test on held-out patients."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from kubnode.datasets import Label, Use
from kubnode.evaluation.comparison import Pair
from kubnode.evaluation.summary import THRESHOLDS
from kubnode.inference.scorer import Scorer

from .candidates import CaseCandidates, Floats
from .correction import NONE, corrected, fit_correction

FOLDS = 5
FREEDOMS = (0.5, 1.0, 2.0)  # tried in turn; see `fit_correction`
MIN_STONES = 5  # that are candidates; with fewer, nothing shows what a refit costs in sensitivity
LOWEST_THRESHOLD = 0.1
# For other patients' sake, the threshold is lowered a little further: until it finds amply more stones than
# the base, or gives back this share of the false marks that the refit removed.
AMPLE_STONES, AMPLE_SHARE, MARGIN = 2.0, 0.02, 0.2
NEAR_LOGIT = 0.7

Logits = Mapping[CaseCandidates, Floats]


@dataclass(frozen=True)
class Refit:
    correction: Scorer
    threshold: float
    probable_threshold: float


def has_enough_stones(cases: Sequence[CaseCandidates]) -> bool:
    on_stones = {(case, stone) for case in cases for one in case.candidates for stone in one.finds}
    return len(on_stones) >= MIN_STONES


def fit(cases: Sequence[CaseCandidates], base: Refit) -> Refit:
    """Of the corrections that find as many stones as the base, the one with the fewest false marks.

    They are judged by cross-validation. If none is better than the base, the base is returned.
    """
    if not has_enough_stones(cases):
        return base
    # A model's label may be of a stone that the image cannot show, so it does not judge.
    judges = [case for case in cases if case.analysed and not case.model_labelled] or cases
    before = {(source := case.before or case): source.logits for case in judges}
    counts = Counts.of(before, [base.threshold])
    # New networks need their own thresholds, even if they are no better.
    best = (np.inf, 0) if any(case.before for case in cases) else (counts.false[0], -counts.found[0])
    chosen = None
    for freedom in (0, *FREEDOMS):
        logits = _out_of_fold(cases, freedom)
        after = {case: logits[case] for case in judges}
        if threshold := _threshold(before, after, base.threshold):
            counts = Counts.of(after, [threshold])
            if (rank := (counts.false[0], -counts.found[0])) < best:
                best, chosen = rank, (freedom, after, threshold)
    if chosen is None:
        return base
    freedom, after, threshold = chosen
    probable = base.probable_threshold and max(
        threshold, _threshold(before, after, base.probable_threshold) or 0
    )
    return Refit(fit_correction(cases, freedom) if freedom else NONE, threshold, probable)


def held_out(
    learnt: Sequence[CaseCandidates], tests: Sequence[CaseCandidates], base: Refit, final: Refit
) -> list[Pair]:
    """Before and after for each case that may enter a figure, by a refit that has not seen its patient.

    The tests are scored by `final`. For the others the whole refit is repeated, thresholds included.
    """

    def counts(case: CaseCandidates) -> bool:
        return case.use is not Use.TRAINING and not case.model_labelled

    refits = dict.fromkeys(filter(counts, tests), final)
    for others, own in _folds(learnt):
        if counted := list(filter(counts, own)):
            refits |= dict.fromkeys(counted, fit(others, base))
    return [
        Pair(
            case.tally_before(base.threshold),
            case.tally(corrected([case], its.correction)[case], its.threshold),
        )
        for case, its in refits.items()
    ]


def _folds(cases: Sequence[CaseCandidates]) -> Iterator[tuple[list[CaseCandidates], list[CaseCandidates]]]:
    """The other folds' cases, and each fold's own. Patients with stones are dealt out evenly."""
    with_stones = {case.group for case in cases if case.label is Label.STONE}
    groups = sorted({case.group for case in cases})
    random.Random(0).shuffle(groups)
    groups.sort(key=with_stones.__contains__)
    for fold in range(min(FOLDS, len(groups))):
        own = set(groups[fold::FOLDS])
        yield [one for one in cases if one.group not in own], [one for one in cases if one.group in own]


def _out_of_fold(cases: Sequence[CaseCandidates], freedom: float) -> dict[CaseCandidates, Floats]:
    logits: dict[CaseCandidates, Floats] = {}
    for others, own in _folds(cases):
        # A single patient has no others, and is judged by a fit to itself.
        correction = fit_correction(others or own, freedom) if freedom else NONE
        logits |= corrected(own, correction)
    return logits


def _threshold(before: Logits, after: Logits, highest: float) -> float | None:
    """Never above the base's, which is `highest`. None if sensitivity cannot be kept."""
    thresholds = [highest, *(each for each in reversed(THRESHOLDS) if LOWEST_THRESHOLD <= each < highest)]
    old, new = Counts.of(before, [highest]), Counts.of(after, thresholds)
    kept = (
        (new.found >= old.found)
        & (new.likely_found >= old.likely_found - 0.05)
        & (new.flagged >= old.flagged)
    )
    if not kept.any():
        return None
    least = new.false[kept.argmax()]
    cheap = np.count_nonzero(new.false <= least + MARGIN * max(0, old.false[0] - least))
    ample = kept & (new.likely_found >= old.likely_found + max(AMPLE_STONES, AMPLE_SHARE * old.found[0]))
    return thresholds[min(int(cheap) - 1, int(ample.argmax()) if ample.any() else len(thresholds))]


@dataclass(frozen=True)
class Counts:
    """Each at several thresholds."""

    found: Floats
    likely_found: Floats  # a stone near the threshold counts in part, since others like it fall on both sides
    flagged: Floats  # of the stone cases that do not say where
    false: Floats

    @classmethod
    def of(cls, logits: Logits, thresholds: Sequence[float]) -> Counts:
        stones, whole, false = list[float](), list[float](), list[float]()
        for case, own in logits.items():
            pairs = list(zip(case.candidates, own.tolist(), strict=True))
            if case.located:
                on_stones = ([each for one, each in pairs if at in one.finds] for at in range(case.stones))
                stones += [max(each, default=-np.inf) for each in on_stones]
                false += [each for one, each in pairs if not one.finds]
            else:
                whole.append(own.max(initial=-np.inf))
        above = [np.subtract.outer(each, logit(thresholds)) for each in (stones, whole, false)]
        found, flagged, false_marks = ((each >= 0).sum(axis=0) for each in above)
        return cls(found, expit(above[0] / NEAR_LOGIT).sum(axis=0), flagged, false_marks)
