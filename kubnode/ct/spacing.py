"""Whether the anatomy fits the header's pixel spacing. A router may resize slices and keep their spacing."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kubnode.ct import gate
from kubnode.ct.anatomy import KIDNEY_LEVELS_MM, PELVIS_TO_MM, Cells, CtAnatomy, find_anatomy
from kubnode.ct.networks import read_anatomy
from kubnode.ct.position import FIRST_SLABS, recognition, spread_slabs
from kubnode.ct.preprocess import FRAME_SPACING_MM, frame_centre, rescale
from kubnode.inference.ct_parameters import CtGate, CtSpacing
from kubnode.inference.model import RunNetwork

PAIRS_APART_MM = 30.0
PELVIC_LEVELS_MM = (-60.0, 140.0)  # where the bones give the level well

_UNTRUSTED = "Sizes cannot be trusted."


def reason_to_skip(anatomy: CtAnatomy, network: RunNetwork, limits: CtGate) -> gate.SkipReason | None:
    """The network knows bodies of an adult's size, so it recognises any other better once it is rescaled."""
    if (margins := limits.spacing) is None:
        return None
    volume = anatomy.volume
    header = f"the pixel spacing in the header ({volume.spacing_mm[1]:.2f} mm)"
    for scale in _better_scales(anatomy, network, margins):
        steps = volume.row_step_mm * scale, volume.column_step_mm * scale
        rescaled = find_anatomy(replace(volume, row_step_mm=steps[0], column_step_mm=steps[1]), network)
        if not _clearly_better(rescaled, anatomy, margins):
            continue
        if scale < 1:
            return gate.SkipReason(f"By {header}, the body is far too wide for an adult. {_UNTRUSTED}")
        pelvis = _between(rescaled, PELVIC_LEVELS_MM)
        if margins.min_level_slope < _level_slope(rescaled, pelvis, margins) < margins.adult_level_slope:
            return gate.SkipReason(f"By {header}, the body is far too narrow for its length. {_UNTRUSTED}")
        # It may be a child, so it is skipped only if the gate would take it for another body part.
        if (refused := gate.reason_to_skip(anatomy, limits)) and not refused.abdominal:
            reason = f"The body is too small to analyse: it is a child's, or {header} is wrong."
            return replace(refused, reason=reason, abdominal=True)
    return None


def _better_scales(anatomy: CtAnatomy, network: RunNetwork, margins: CtSpacing) -> list[float]:
    """By a few slabs, best first. Most series have none."""
    slabs, scores = spread_slabs(anatomy, FIRST_SLABS), {}
    for scale in margins.scales:
        spacing_mm = FRAME_SPACING_MM * scale
        images = np.stack([rescale(image, (spacing_mm, spacing_mm)) for image in anatomy.images[slabs]])
        centres = np.array([frame_centre(image, FRAME_SPACING_MM) for image in images])
        scores[scale] = recognition(read_anatomy(network, images.clip(0, 1), centres))
    least = recognition(anatomy.maps[slabs])
    return sorted((scale for scale in scores if scores[scale] > least), key=lambda scale: -scores[scale])


def _clearly_better(rescaled: CtAnatomy, anatomy: CtAnatomy, margins: CtSpacing) -> bool:
    slabs = _between(rescaled, (KIDNEY_LEVELS_MM[0], PELVIS_TO_MM))
    if _level_slope(rescaled, slabs, margins) < margins.min_level_slope:
        return False
    least = max(margins.min_recognition, recognition(anatomy.maps[slabs]) + margins.recognition_margin)
    return recognition(rescaled.maps[slabs]) > least


def _between(anatomy: CtAnatomy, span_mm: tuple[float, float]) -> Cells:
    """The slabs at these levels. In the thighs the level falls again."""
    levels_mm = anatomy.raw_levels_mm
    return np.asarray((levels_mm > span_mm[0]) & (np.maximum.accumulate(levels_mm) < span_mm[1]))


def _level_slope(anatomy: CtAnatomy, slabs: Cells, margins: CtSpacing) -> float:
    """A standard adult's length over this body's, or 0 if the slabs span too few levels to tell."""
    levels_mm, depths_mm = anatomy.raw_levels_mm[slabs], anatomy.slab_depths_mm[slabs]
    apart_mm = depths_mm - depths_mm[:, None]
    pairs = apart_mm >= PAIRS_APART_MM
    if not pairs.any() or np.ptp(levels_mm) < margins.min_levels_mm:
        return 0.0
    return float(np.median((levels_mm - levels_mm[:, None])[pairs] / apart_mm[pairs]))
