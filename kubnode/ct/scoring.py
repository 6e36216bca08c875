"""From a candidate's features to its site and score."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from kubnode.ct.features import Features
from kubnode.ct.gate import URETER_LEVELS_MM
from kubnode.findings import Level, Side, Site

METAL_HU = 2500.0
SUREST = 3.5
BLADDER_MARGIN_MM = 3.0
ORIFICE_ACROSS_MM = 15.0  # a loose stone rolls nearer to the midline than this
ORIFICE_LARGEST_MM3 = 600.0


@dataclass(frozen=True)
class CandidateScore:
    site: Site
    level: Level | None
    side: Side | None
    logit: float


def score_candidate(focus: Features) -> CandidateScore:
    side, anywhere = Side.LEFT if focus.across_mm > 0 else Side.RIGHT, _anywhere(focus)
    if focus.bladder_mm <= BLADDER_MARGIN_MM and not _at_an_orifice(focus):
        return CandidateScore(Site.BLADDER, None, None, anywhere + _bladder(focus))
    level = next((level for level, (_, end) in URETER_LEVELS_MM.items() if focus.level_mm < end), Level.LOWER)
    ureteric = CandidateScore(Site.URETER, level, side, anywhere + _ureter(focus, level))
    if not focus.renal:
        return ureteric
    renal = CandidateScore(Site.KIDNEY, None, side, anywhere + _kidney(focus))
    if focus.kidney_mm == 0:
        return renal
    # At the pelvis's outlet it may be either, and must not be lost between the two.
    return replace(ureteric if focus.ureter > 0.5 else renal, logit=max(renal.logit, ureteric.logit))


def _anywhere(focus: Features) -> float:
    return (
        # Noise, a streak or a dense papilla can pass for a faint stone, but not for a dense one.
        float(logit(np.clip(focus.outlined, 0.02, 0.5))) * _ramp(focus.max_hu, 300, 180)
        - 8 * (focus.max_hu > METAL_HU)  # a clip or a coil
        - 3 * _ramp(focus.around.bone_mm, 4, 1.5) * (focus.kidney_mm > 0 and focus.bladder_mm > 0)
    )


def _kidney(focus: Features) -> float:
    both = focus.axial if focus.coronal is None else (focus.axial + focus.coronal) / 2
    # Beyond this the logit only says that the place is a kidney, and would drown every other doubt.
    return min(both, SUREST) - 3 * _ramp(focus.kidney_mm, 0, 12)


def _bladder(focus: Features) -> float:
    """Calcifications of the prostate and the womb lie as near the bladder, but not in urine."""
    large = _ramp(focus.volume_mm3, 500, 2000)
    return float(np.clip(focus.axial, -2, 2)) - 3 + 5 * max(_ramp(focus.around.urine, 0.1, 0.35), large * 0.6)


def _at_an_orifice(focus: Features) -> bool:
    in_the_wall = focus.around.urine < 0.5
    return in_the_wall and abs(focus.across_mm) > ORIFICE_ACROSS_MM and focus.volume_mm3 < ORIFICE_LARGEST_MM3


def _ureter(focus: Features, level: Level) -> float:
    around = focus.around
    score = 0.5 * float(np.clip(focus.axial, -8, 3)) + 4 * _ramp(focus.ureter, 0.05, 0.5) - 3
    score += 3 * _ramp(around.dilated_above, 0.2, 0.7)
    score -= 6 * _ramp(abs(focus.across_mm), 12, 4)  # No ureter runs in the midline.
    score -= _ramp(focus.volume_mm3, 40, 10)  # The smaller a focus, the more often it is a vessel's.
    score -= 4 * _ramp(around.gas_mm, 6, 2)  # bowel content
    score -= 3 * _ramp(focus.artery, 0.15, 0.6) + 2 * _ramp(around.flatness, 1.8, 3)  # plaque, a clip
    score -= 0.7 * min(focus.neighbours, 3)  # plaque and phleboliths come in company
    if level is Level.LOWER:  # A phlebolith has no wall around it, and most lie below the ureter's end.
        score += 2.5 * _ramp(around.rim, 0.3, 0.8) - 1.5
        score -= 4 * _ramp(focus.level_mm, 115, 140)
    return score


def _ramp(value: float, none: float, full: float) -> float:
    return float(np.clip((value - none) / (full - none), 0, 1))
