"""A correction to a scorer's logit, fitted to a site's candidates and shrunk towards none.

Its terms are ramps over every feature, and a few rules. A rule is a product of ramps, so it can pick out a
look-alike that recurs at one place with one size, and leave other candidates as they were.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from kubnode.inference.scorer import Scorer, Term

from .candidates import CaseCandidates, Floats

NONE = Scorer(terms=())

STONE_WEIGHT = 2.0  # a missed stone costs more than a false mark
QUANTILES = (0.02, 0.2, 0.4, 0.6, 0.8, 0.98)  # where a feature's ramps start and end
IN_DOUBT_LOGIT = -2.5  # a weaker false candidate says nothing about where ramps are needed
BIAS_SD, RAMP_SD, RULE_SD = 0.3, 0.075, 3.0  # of the priors on the weights, in logits
MAX_RULES, MAX_RAMPS_IN_A_RULE = 4, 8
MIN_GAIN, MIN_FURTHER_GAIN = 8.0, 1.0  # of a rule and of a further ramp in it, as chi-squared
MIN_PATIENTS = 5  # in whom a rule corrects an error; one patient's films repeat the same errors
MIN_ERROR = 0.25  # of a candidate's weighted score
# Where a rule starts to fade, and where it ends: in interquartile ranges beyond its errors' quartiles.
FENCES = (2.0, 5.0)
NARROW = 0.25  # the share of stones between those quartiles, up to which a feature sets the errors apart
# Made-up stones stand for those that the site has yet to see, and ask that their scores stay as they are.
PRIOR_STONES, PRIOR_WEIGHT, ANYWHERE = 400, 20.0, 0.25
PRIOR_COST = 100.0  # of a rule that covers them all
SMALLEST_WEIGHT = 0.005


def fit_correction(cases: Sequence[CaseCandidates], freedom: float) -> Scorer:
    """Logistic regression with the base's logit as an offset. `freedom` scales the priors' deviations."""
    rows = [(one, case) for case in cases if case.located for one in case.candidates if not one.doubtful]
    in_doubt = [one.features for one, _ in rows if one.finds or one.logit > IN_DOUBT_LOGIT]
    if not in_doubt:
        return NONE
    ramps = _ramps(in_doubt)
    columns = _with_prior(_columns([one.features for one, _ in rows]), [bool(one.finds) for one, _ in rows])
    offsets = np.r_[[one.logit for one, _ in rows], np.zeros(PRIOR_STONES)]
    targets = np.r_[[bool(one.finds) for one, _ in rows], np.full(PRIOR_STONES, 0.5)]
    weights = np.r_[
        [case.weight * (STONE_WEIGHT if one.finds else 1) for one, case in rows],
        np.full(PRIOR_STONES, PRIOR_WEIGHT / PRIOR_STONES),
    ]

    def fit(terms: Sequence[Term]) -> tuple[Scorer, Floats]:
        """With each candidate's new score."""
        design = np.array([np.ones(len(offsets)), *(_values(term, columns) for term in terms)]).T
        means = np.r_[0, design[-PRIOR_STONES:, 1:].mean(axis=0)]
        deviations = [BIAS_SD, *(RULE_SD if term.times else RAMP_SD for term in terms)]
        fitted = _ridge(design - means, offsets, targets, weights, (freedom * np.array(deviations)) ** -2)
        weighted = (
            term.model_copy(update={"weight": round(float(weight), 4)})
            for term, weight in zip(terms, fitted[1:], strict=True)
            if abs(weight) >= SMALLEST_WEIGHT
        )
        scorer = Scorer(bias=round(float(fitted[0] - fitted @ means), 4), terms=tuple(weighted))
        return scorer, expit(offsets + (design - means) @ fitted)

    either_way = [*ramps, *(Term(feature=one.feature, ramp=one.ramp and one.ramp[::-1]) for one in ramps)]
    values = np.array([_values(term, columns) for term in either_way])
    rules: list[Term] = []
    is_isolated = np.zeros(len(offsets), bool)  # errors of a kind that too few patients have
    for _ in range(MAX_RULES if ramps else 0):
        residuals = weights * (targets - fit(rules)[1]) * ~is_isolated
        # A candidate that is surely right costs little to move, but a rule should still keep clear of it.
        costs = np.abs(residuals) / 2 + weights / 50
        costs[-PRIOR_STONES:] = PRIOR_COST / PRIOR_STONES
        rule = _best_rule(either_way, values, residuals, costs)
        if rule is None:
            break
        covered = _values(rule, columns)
        is_corrected = (covered > 0.5) & (residuals * np.sign(covered @ residuals) > MIN_ERROR)
        errors = np.flatnonzero(is_corrected[: len(rows)])
        if len({rows[at][1].group for at in errors}) >= MIN_PATIENTS:
            rules.append(_confined(rule, columns, errors))
        else:
            is_isolated[errors] = True
    return fit([*rules, *ramps])[0]


def corrected(cases: Sequence[CaseCandidates], correction: Scorer) -> dict[CaseCandidates, Floats]:
    """The logits of each case's candidates."""
    rows = [one for case in cases for one in case.candidates]
    logits = np.array([one.logit for one in rows]) + correction.bias
    if rows and correction.terms:
        columns = _columns([one.features for one in rows])
        logits += sum(term.weight * _values(term, columns) for term in correction.terms)
    return dict(
        zip(cases, np.split(logits, np.cumsum([len(case.candidates) for case in cases])), strict=False)
    )


def _columns(candidates: Sequence[Mapping[str, float]]) -> dict[str, Floats]:
    return {name: np.array([each[name] for each in candidates], float) for name in candidates[0]}


def _with_prior(columns: Mapping[str, Floats], is_stone: Sequence[bool]) -> dict[str, Floats]:
    """Each feature of a made-up stone is that of a real one, drawn apart from the others, or is any value."""
    random, made = np.random.default_rng(0), {}
    for name, values in columns.items():
        anywhere = random.uniform(values.min(), values.max(), PRIOR_STONES)
        of_stones = random.choice(values[is_stone], PRIOR_STONES) if any(is_stone) else anywhere
        made[name] = np.r_[values, np.where(random.random(PRIOR_STONES) < ANYWHERE, anywhere, of_stones)]
    return made


def _ramps(candidates: Sequence[Mapping[str, float]]) -> list[Term]:
    return [
        Term(feature=name, ramp=ends)
        for name, values in _columns(candidates).items()
        for ends in pairwise(sorted(set(map(_rounded, np.quantile(values, QUANTILES)))))
    ]


def _rounded(end: float) -> float:
    """So that a manifest holds no patient's measurement."""
    return float(f"{end:.3g}")


def _values(term: Term, columns: Mapping[str, Floats]) -> Floats:
    """`Term.value` of a ramp or a rule, for all candidates at once."""
    assert term.ramp
    start, end = term.ramp
    values = np.clip((columns[term.feature] - start) / (end - start), 0, 1)
    return np.asarray(values * _values(term.times, columns) if term.times else values)


def _best_rule(ramps: Sequence[Term], values: Floats, residuals: Floats, costs: Floats) -> Term | None:
    """The product of ramps that explains most of the errors: the best pair, then one ramp at a time."""

    def gains(products: Floats) -> Floats:
        explained = (products * residuals) @ values.T
        return np.asarray(explained**2 / ((products**2 * costs) @ (values**2).T + RULE_SD**-2))

    pairs = gains(values)
    chosen = [int(at) for at in np.unravel_index(pairs.argmax(), pairs.shape)]
    gain = pairs.max()
    while len(chosen) < MAX_RAMPS_IN_A_RULE:
        further = gains(values[chosen].prod(axis=0))
        if further.max() < gain + MIN_FURTHER_GAIN:
            break
        gain = further.max()
        chosen.append(int(further.argmax()))
    rule = None
    for at in chosen if gain >= MIN_GAIN else ():
        rule = ramps[at].model_copy(update={"times": rule})
    return rule


def _confined(rule: Term, columns: Mapping[str, Floats], errors: NDArray[np.intp]) -> Term:
    """The rule, only near the errors that it corrects. Else it takes in stones not yet seen."""
    for name, values in columns.items():
        low, high = np.quantile(values[errors], (0.25, 0.75))
        stones = values[-PRIOR_STONES:]
        if np.mean((low <= stones) & (stones <= high)) <= NARROW:
            for quartile, outwards in ((low, low - high), (high, high - low)):
                full, end = (_rounded(quartile + fence * outwards) for fence in FENCES)
                rule = Term(feature=name, ramp=(end, full), times=rule) if end != full else rule
    return rule


def _ridge(design: Floats, offsets: Floats, targets: Floats, weights: Floats, penalties: Floats) -> Floats:
    """By Newton's method. A step is limited, since a surely wrong candidate has almost no curvature."""
    fitted = np.zeros(design.shape[1])
    for _ in range(100):
        scores = expit(offsets + design @ fitted)
        curvature = (design.T * (weights * scores * (1 - scores))) @ design + np.diag(penalties)
        step = np.linalg.solve(curvature, design.T @ (weights * (targets - scores)) - penalties * fitted)
        reach = np.abs(design @ step).max()
        fitted += step / max(1, reach / 2)
        if reach < 1e-3:
            break
    return fitted
