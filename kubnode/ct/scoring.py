"""A candidate's site and score on CT: the bundle's scorers, applied to its features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from scipy.special import expit, logit

from kubnode.ct.anatomy import URETER_LEVELS_MM, CtAnatomy
from kubnode.ct.candidates import CtCandidate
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

    @property
    def score(self) -> float:
        return float(expit(self.logit))


def score_candidates(
    candidates: Sequence[CtCandidate], anatomy: CtAnatomy, network: SliceNetwork
) -> list[ScoredCandidate]:
    """Best first, by their scores before the penalty for a second stone in one ureter."""
    scoring = network.settings.scoring
    scored = [
        score_candidate(one.mask, extract_features(one, anatomy, network), scoring) for one in candidates
    ]
    occupied, ranked = set(), []
    for one in sorted(scored, key=lambda one: -one.logit):
        second = one.site is Site.URETER and one.side in occupied
        ranked.append(replace(one, logit=one.logit + second * scoring.second_in_ureter))
        if one.site is Site.URETER:
            occupied.add(one.side)
    return ranked


def score_candidate(mask: VoxelMask, features: Features, scoring: CtScoring) -> ScoredCandidate:
    side = Side.LEFT if features.across_mm > 0 else Side.RIGHT
    level = next(
        (level for level, (_, end) in URETER_LEVELS_MM.items() if features.level_mm < end), Level.LOWER
    )
    named = _by_name(features, level)
    base = scoring.any_site.logit(named)
    if features.bladder_mm <= scoring.bladder_max_mm and not _at_an_orifice(features, scoring):
        return ScoredCandidate(mask, Site.BLADDER, None, None, base + scoring.bladder.logit(named))
    ureteric = ScoredCandidate(mask, Site.URETER, level, side, base + scoring.ureter.logit(named))
    if not features.renal:
        return ureteric
    renal = ScoredCandidate(mask, Site.KIDNEY, None, side, base + scoring.kidney.logit(named))
    if features.kidney_mm == 0:
        return renal
    # At the outlet of the renal pelvis either site is possible, so the higher score counts.
    likelier = ureteric if features.ureter > scoring.ureter_min_share else renal
    return replace(likelier, logit=max(renal.logit, ureteric.logit))


def _by_name(features: Features, level: Level) -> dict[str, float]:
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
        "lower_ureter": level is Level.LOWER,
        "max_hu": features.max_hu,
        "volume_mm3": features.volume_mm3,
        "neighbours": features.neighbours,
        **asdict(features.around),
    }


def _at_an_orifice(features: Features, scoring: CtScoring) -> bool:
    return (
        features.around.urine < scoring.orifice_max_urine
        and abs(features.across_mm) > scoring.orifice_min_midline_mm
        and features.volume_mm3 < scoring.orifice_max_mm3
    )
