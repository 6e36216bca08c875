"""Leave one patient out: each series is scored by scorers that were fitted to the other patients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kubnode.ct.scoring import ScoredCandidate, rank, score_candidate
from kubnode.findings import Site
from kubnode.inference.ct_parameters import CtScoring

from .embedding import STONE, EmbeddedFocus
from .examples import DOUBTFUL, Focus
from .scorers import ALTERNATIVES, fit_alternatives, fit_scoring

MIN_MM = 4.0
URETERIC: dict[str, Callable[[EmbeddedFocus], bool]] = {
    "all": lambda stone: True,
    "with a wider ureter": lambda stone: stone.wider_ureter,
    "without a wider ureter": lambda stone: not stone.wider_ureter,
    "on the labelled ureter": lambda stone: stone.on_own_ureter,
    "across the corridor": lambda stone: not stone.on_own_ureter,
    "at the junction with the bladder": lambda stone: stone.at_junction,
    "drawn": lambda stone: stone.donor is None,
    "pasted": lambda stone: stone.donor is not None,
}


@dataclass(frozen=True, eq=False)
class ScoredFocus:
    example: Focus
    candidate: ScoredCandidate | None

    def reaches(self, threshold: float) -> bool:
        return self.candidate is not None and self.candidate.score >= threshold


def leave_one_out(examples: Sequence[Focus], start: CtScoring) -> list[ScoredFocus]:
    """What was cut from the patient who is left out is not learnt from either."""
    scored = []
    for patient in sorted({one.patient for one in examples}):
        others = [
            one for one in examples if patient not in (one.patient, one.embedded and one.embedded.donor)
        ]
        scoring = fit_scoring(others, start).model_copy(update={"alternatives": fit_alternatives(others)})
        scored += score_series([one for one in examples if one.patient == patient], scoring)
    return scored


def score_series(examples: Sequence[Focus], scoring: CtScoring) -> list[ScoredFocus]:
    """Of one patient. Each embedded thing is ranked as if it alone had been added to the series."""
    alone = {one: score_candidate(one.mask, one.features, scoring) for one in examples if one.features}
    own = [candidate for one, candidate in alone.items() if not one.embedded]

    def ranked(one: Focus) -> ScoredCandidate:
        among = [*own, alone[one]] if one.embedded else own
        return next(candidate for candidate in rank(among, scoring) if candidate.mask is one.mask)

    return [ScoredFocus(one, ranked(one) if one.features else None) for one in examples]


def figures(scored: Sequence[ScoredFocus], threshold: float, probable_threshold: float) -> dict[str, object]:
    """Counts. A false mark is any mark below the kidneys on a real focus that is not a stone or doubtful."""

    def marked(some: Sequence[ScoredFocus]) -> dict[str, int]:
        return {
            "of": len(some),
            "marked": sum(one.reaches(threshold) for one in some),
            "probable": sum(one.reaches(max(threshold, probable_threshold)) for one in some),
        }

    def stones(
        site: Site, chosen: Callable[[EmbeddedFocus], bool], patient: str | None = None
    ) -> dict[str, int]:
        some = [
            one
            for one in scored
            if (stone := one.example.embedded) and stone.site is site and chosen(stone)
            if patient in (None, one.example.patient)
        ]
        at_site = [one for one in some if one.candidate and one.candidate.site is site]
        return marked(some) | {"marked at its site": marked(at_site)["marked"]}

    def large(chosen: Callable[[EmbeddedFocus], bool]) -> Callable[[EmbeddedFocus], bool]:
        return lambda stone: stone.long_axis_mm >= MIN_MM and chosen(stone)

    real = [one for one in scored if not one.example.embedded]
    mimics = [
        one
        for one in real
        if one.example.kind not in (STONE, DOUBTFUL)
        and one.candidate
        and one.candidate.site is not Site.KIDNEY
    ]
    patients = sorted({one.example.patient for one in scored})
    named = Counter(
        one.candidate.alternative == ALTERNATIVES[one.example.kind]
        for one in mimics
        if one.candidate and one.example.kind in ALTERNATIVES
    )
    return {
        "patients": len(patients),
        "false marks": marked(mimics),
        "false marks by patient": {
            patient: marked([one for one in mimics if one.example.patient == patient]) for patient in patients
        },
        "real mimics rightly named": {"of": named.total(), "right": named[True]},
        "real stones": marked([one for one in real if one.example.kind == STONE]),
        "ureteric stones of 4 mm or more": {
            name: stones(Site.URETER, large(is_)) for name, is_ in URETERIC.items()
        },
        "the same by patient": {each: stones(Site.URETER, large(URETERIC["all"]), each) for each in patients},
        "ureteric stones under 4 mm": stones(Site.URETER, lambda stone: stone.long_axis_mm < MIN_MM),
        "renal stones": stones(Site.KIDNEY, URETERIC["all"]),
        "bladder stones": stones(Site.BLADDER, URETERIC["all"]),
        "embedded mimics": {
            kind: marked([one for one in scored if one.example.embedded and one.example.kind == kind])
            for kind in ALTERNATIVES
        },
    }
