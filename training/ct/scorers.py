"""The CT scorers' terms, and their fit to labelled candidates. Imports no TensorFlow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from kubnode.ct.scoring import by_name, site_of
from kubnode.findings import Site
from kubnode.inference.ct_parameters import CtScoring
from kubnode.inference.scorer import Scorer, Term

from ..common.scorers import fit_scorer
from .embedding import PHLEBOLITH, PLAQUE, PROSTATE, STONE
from .examples import DOUBTFUL, OTHER, Focus

PENALTY = 5.0
# Added to each fitted bias. Chosen, leaving one patient out, to allow one false mark in four series.
SHIFTS = {Site.URETER: -0.1, Site.BLADDER: -0.65}
# What a patient's embedded stones weigh together, and its embedded mimics; then what one real focus weighs.
STONES_WEIGHT, EMBEDDED_MIMICS_WEIGHT, REAL_WEIGHT, OTHER_WEIGHT = 60.0, 20.0, 3.0, 0.6
ALTERNATIVES = {
    PHLEBOLITH: "phlebolith",
    PLAQUE: "arterial plaque",
    PROSTATE: "prostatic or other pelvic calcification",
}


def ramp(feature: str, start: float, end: float, times: Term | None = None) -> Term:
    return Term(feature=feature, ramp=(start, end), times=times)


LOW = ramp("below_junction_mm", -50, -25)  # among the veins around the bladder
URETER = (
    ramp("course_mm", 6, 16),
    ramp("course_mm", 16, 30),
    ramp("lateral_to_course_mm", 5, 16),
    ramp("behind_course_mm", 4, 16),
    ramp("below_junction_mm", 2, 14),
    ramp("axial_logit", -6, 1),
    ramp("rim", 0.85, 1),
    ramp("rim", 0.5, 1, LOW),
    ramp("dilated_above", 0.1, 0.5),
    # Plaque and phleboliths come in groups, but company says little if a wide ureter leads up from it.
    ramp("calcifications", 1, 4, ramp("water_above", 0.85, 0.55)),
    ramp("artery", 0.1, 0.6),
    ramp("elongation", 1.5, 2.5),
    ramp("max_hu", 150, 500),
    ramp("volume_mm3", 5, 40),
    ramp("volume_mm3", 60, 200),
)
BLADDER = (
    ramp("urine_in_front", 0.1, 0.7),
    ramp("below_junction_mm", 6, 20),
    ramp("below_junction_mm", 20, 35),
    ramp("midline_mm", 10, 22),
    ramp("course_mm", 6, 16, ramp("midline_mm", 15, 25)),
    ramp("vessel_mm", 6, 12),  # in a solid organ
    ramp("calcifications", 1, 4, ramp("volume_mm3", 200, 60)),
    ramp("axial_logit", -3, 3),
    ramp("max_hu", 150, 450),
    ramp("volume_mm3", 15, 100),
)
ALTERNATIVE = (
    ramp("below_junction_mm", -60, -20),
    ramp("below_junction_mm", 10, 25),
    ramp("midline_mm", 25, 12),
    ramp("artery", 0.05, 0.5),
    ramp("vessel_mm", 1, 5),
    ramp("fat", 0, 0.5),
    ramp("elongation", 1.3, 2.5),
)


def unfitted() -> CtScoring:
    """The kidney keeps the networks' own score, which they learnt from real stones.

    Noise, metal, bone and bowel content keep fixed weights, since the data hold too few of them to fit.
    """
    usual = CtScoring()
    beside_gas = Term(feature="gas_mm", ramp=(5, 2), weight=-2, times=Term(feature="outside_organs"))
    return CtScoring(
        any_site=Scorer(terms=(*usual.any_site.terms, beside_gas)),
        second_in_ureter=-0.5,
        orifice_course_mm=10,
        ureter=Scorer(terms=URETER),
        bladder=Scorer(terms=BLADDER),
        renal_alternative="vascular or parenchymal calcification",
    )


def fit_scoring(examples: Sequence[Focus], start: CtScoring) -> CtScoring:
    """New weights for the terms of the ureter's and the bladder's scorers, where both classes are present."""
    fitted = {}
    counts = Counter((one.patient, one.kind == STONE) for one in examples if one.embedded)
    for site, scorer in ((Site.URETER, start.ureter), (Site.BLADDER, start.bladder)):
        rows = [
            (by_name(one.features), one.kind == STONE, _weight(one, counts))
            for one in examples
            if one.features and one.kind != DOUBTFUL and site_of(one.features, start) is site
        ]
        if len({is_stone for _, is_stone, _ in rows}) == 2:
            named, is_stone, weights = zip(*rows, strict=True)
            new = fit_scorer(scorer.terms, named, is_stone, weights=weights, penalty=PENALTY)
            fitted[site.value] = new.model_copy(update={"bias": round(new.bias + SHIFTS[site], 4)})
    return start.model_copy(update=fitted)


def fit_alternatives(examples: Sequence[Focus]) -> dict[str, Scorer]:
    """Each kind of mimic against the others."""
    mimics = [
        (by_name(one.features), one.kind) for one in examples if one.features and one.kind in ALTERNATIVES
    ]
    named, kinds = zip(*mimics, strict=True)
    return {
        name: fit_scorer(ALTERNATIVE, named, [each == kind for each in kinds], penalty=PENALTY)
        for kind, name in ALTERNATIVES.items()
        if 0 < kinds.count(kind) < len(kinds)
    }


def _weight(one: Focus, counts: Counter[tuple[str, bool]]) -> float:
    if one.embedded:
        return (STONES_WEIGHT if one.kind == STONE else EMBEDDED_MIMICS_WEIGHT) / counts[
            one.patient, one.kind == STONE
        ]
    return OTHER_WEIGHT if one.kind == OTHER else REAL_WEIGHT
