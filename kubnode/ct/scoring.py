"""A candidate's site and score on CT: the bundle's scorers, applied to its features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from scipy.special import expit, logit

from kubnode.ct.anatomy import URETER_LEVELS_MM, CtAnatomy
from kubnode.ct.candidates import find_candidates
from kubnode.ct.course import find_course
from kubnode.ct.features import Features, extract_features
from kubnode.ct.networks import SliceNetwork
from kubnode.findings import Level, Side, Site
from kubnode.geometry import VoxelMask
from kubnode.inference.ct_parameters import CtScoring

EPSILON = 1e-12  # keeps the logit of a saturated probability finite


@dataclass(frozen=True)
class ScoredCandidate:
    mask: VoxelMask
    site: Site
    level: Level | None
    side: Side | None
    logit: float
    alternative: str | None  # what it is, if it is no stone

    @property
    def score(self) -> float:
        return float(expit(self.logit))


def find_and_score(anatomy: CtAnatomy, network: SliceNetwork) -> tuple[list[ScoredCandidate], list[str]]:
    """Every candidate, and the names of what could not be searched."""
    course, scoring = find_course(anatomy), network.settings.scoring
    candidates, unsearched = find_candidates(anatomy, course, network.settings.candidates)
    scored = [
        score_candidate(one.mask, extract_features(one, anatomy, course, network), scoring)
        for one in candidates
    ]
    return rank(scored, scoring), unsearched


def rank(scored: Sequence[ScoredCandidate], scoring: CtScoring) -> list[ScoredCandidate]:
    """Best first, by their scores before the penalty for a second stone in one ureter."""
    occupied, ranked = set(), []
    for one in sorted(scored, key=lambda one: -one.logit):
        second = one.site is Site.URETER and one.side in occupied
        ranked.append(replace(one, logit=one.logit + second * scoring.second_in_ureter))
        if one.site is Site.URETER:
            occupied.add(one.side)
    return ranked


def score_candidate(mask: VoxelMask, features: Features, scoring: CtScoring) -> ScoredCandidate:
    named, site = by_name(features), site_of(features, scoring)
    scorers = {Site.KIDNEY: [scoring.kidney], Site.URETER: [scoring.ureter], Site.BLADDER: [scoring.bladder]}[
        site
    ]
    if site is not Site.BLADDER and features.renal and features.kidney_mm > 0:
        # At the outlet of the renal pelvis either site is possible, so the higher score counts.
        scorers = [scoring.kidney, scoring.ureter]
    likeliest = max(
        scoring.alternatives, key=lambda name: scoring.alternatives[name].logit(named), default=None
    )
    return ScoredCandidate(
        mask,
        site,
        _level(features) if site is Site.URETER else None,
        None if site is Site.BLADDER else Side.LEFT if features.across_mm > 0 else Side.RIGHT,
        scoring.any_site.logit(named) + max(scorer.logit(named) for scorer in scorers),
        scoring.renal_alternative if site is Site.KIDNEY else likeliest,
    )


def site_of(features: Features, scoring: CtScoring) -> Site:
    if features.bladder_mm <= scoring.bladder_max_mm and not _at_an_orifice(features, scoring):
        return Site.BLADDER
    if features.renal and (features.kidney_mm == 0 or features.ureter <= scoring.ureter_min_share):
        return Site.KIDNEY
    return Site.URETER


def _level(features: Features) -> Level:
    return next(
        (level for level, (_, end) in URETER_LEVELS_MM.items() if features.level_mm < end), Level.LOWER
    )


def by_name(features: Features) -> dict[str, float]:
    """Each of `CT_FEATURES`."""
    axial, coronal = features.axial, features.coronal
    return {
        "axial_logit": axial,
        "renal_logit": axial if coronal is None else (axial + coronal) / 2,
        "outline_logit": float(logit(np.clip(features.outlined, EPSILON, 1 - EPSILON))),
        "ureter": features.ureter,
        "artery": features.artery,
        "kidney_mm": features.kidney_mm,
        "bladder_mm": features.bladder_mm,
        "level_mm": features.level_mm,
        "midline_mm": abs(features.across_mm),
        "outside_organs": features.kidney_mm > 0 and features.bladder_mm > 0,
        "lower_ureter": _level(features) is Level.LOWER,
        "max_hu": features.max_hu,
        "volume_mm3": features.volume_mm3,
        "neighbours": features.neighbours,
        "calcifications": features.calcifications,
        "course_mm": features.course_mm,
        "behind_course_mm": features.behind_course_mm,
        "lateral_to_course_mm": features.lateral_to_course_mm,
        "below_junction_mm": features.below_junction_mm,
        **asdict(features.around),
    }


def _at_an_orifice(features: Features, scoring: CtScoring) -> bool:
    return (
        (features.around.urine < scoring.orifice_max_urine or features.course_mm < scoring.orifice_course_mm)
        and abs(features.across_mm) > scoring.orifice_min_midline_mm
        and features.volume_mm3 < scoring.orifice_max_mm3
    )
