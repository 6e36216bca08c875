"""Whether the anatomy matches the header's patient position. A wrong position rotates the whole volume."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from kubnode.ct import gate
from kubnode.ct.anatomy import Cells, CtAnatomy, find_anatomy, middle_levels_mm
from kubnode.ct.networks import read_anatomy
from kubnode.ct.preprocess import FRAME_SPACING_MM, Map, frame_centre
from kubnode.filters import Image
from kubnode.findings import Volume
from kubnode.inference.ct_parameters import CtGate, CtPosition
from kubnode.inference.model import RunNetwork

FIRST_SLABS, MORE_SLABS = 5, 16
PAIRS_APART_MM = (20.0, 130.0)

_TURNS = {1: "the body is turned on its side", 2: "front and back are swapped"}


def reason_to_skip(anatomy: CtAnatomy, network: RunNetwork, limits: CtGate) -> gate.SkipReason | None:
    faults, upright, margins = [], anatomy, limits.position
    if turns := _quarter_turns(anatomy, network, margins):
        turned = find_anatomy(_turned(anatomy.volume, turns), network)
        # A clearly better level gradient in the header's position outweighs the single slabs.
        if (
            abs(_level_gradient(turned, margins))
            > _level_gradient(anatomy, margins) - margins.gradient_margin
        ):
            faults.append(_TURNS[min(turns, 4 - turns)])
            upright = turned
    if _level_gradient(upright, margins) < -margins.gradient_margin:
        faults.append("head and feet are swapped")
    if not faults or _another_body_part(anatomy, upright, limits):
        return None
    reason = f"The anatomy does not match the patient position in the header: {', and '.join(faults)}."
    return gate.SkipReason(f"{reason} Left and right cannot be trusted.")


def _another_body_part(anatomy: CtAnatomy, upright: CtAnatomy, limits: CtGate) -> bool:
    """A rotated abdomen can look like another body part, so both positions must agree."""
    tract = _tract(upright)
    if tract.any() and recognition(upright.maps[tract]) > limits.position.min_recognition:
        return False
    refused = gate.reason_to_skip(anatomy, limits)
    return refused is not None and not refused.abdominal


def _tract(anatomy: CtAnatomy) -> Cells:
    """Which slabs show a kidney, a ureter's course or the bladder."""
    return np.asarray(anatomy.trunk & (anatomy.probabilities[..., : Map.ARTERY].max(axis=(1, 2, 3)) > 0.5))


def _quarter_turns(anatomy: CtAnatomy, network: RunNetwork, margins: CtPosition) -> int:
    """The quarter turns that put the spine at the back. Most series need none, which a few slabs show."""
    for count in (FIRST_SLABS, MORE_SLABS):
        slabs = spread_slabs(anatomy, count)
        scores = [recognition(anatomy.maps[slabs])]
        for turns in (1, 2, 3):
            images = np.ascontiguousarray(np.rot90(anatomy.images[slabs], turns, (1, 2)))
            centres = np.array([frame_centre(image, FRAME_SPACING_MM) for image in images])
            scores.append(recognition(read_anatomy(network, images, centres)))
        if max(scores) == scores[0]:
            return 0
    return int(np.argmax(scores)) if max(scores) > scores[0] + margins.rotation_margin else 0


def spread_slabs(anatomy: CtAnatomy, count: int) -> NDArray[np.intp]:
    """Evenly along the trunk."""
    areas = (anatomy.hu > -250).sum(axis=(1, 2))
    trunk = np.flatnonzero(areas >= 0.5 * areas.max())  # by area: a rotation changes the width
    return np.unique(trunk[((np.arange(count) + 0.5) * len(trunk) / count).astype(int)])


def recognition(maps: Image) -> float:
    """The network knows only upright slices. On those its organs are sharp, and its level is even.

    The bones alone will not do: they lie in front of the middle at the hips, and oral contrast is as dense.
    """
    probabilities = expit(maps[..., : Map.STONE])
    sharpness = ((probabilities**2).sum(axis=(1, 2)) / (probabilities.sum(axis=(1, 2)) + 1)).sum(axis=1)
    spreads_mm = np.array([middle_levels_mm(slab).std() for slab in maps])
    return float(np.mean(0.5 * sharpness - np.log(spreads_mm + 0.1)))


def _level_gradient(anatomy: CtAnatomy, margins: CtPosition) -> float:
    """From 1 where the level grows from slab to slab as it should, to -1 where it falls.

    One of each pair of slabs must show the urinary tract, as levels mean little in the chest and the legs.
    """
    tract = _tract(anatomy)
    apart_mm = anatomy.slab_depths_mm - anatomy.slab_depths_mm[:, None]
    pairs = (apart_mm >= PAIRS_APART_MM[0]) & (apart_mm <= PAIRS_APART_MM[1]) & (tract | tract[:, None])
    slopes = (anatomy.raw_levels_mm - anatomy.raw_levels_mm[:, None])[pairs] / apart_mm[pairs]
    return (
        float(np.mean(slopes.clip(-1, 1) * (np.abs(slopes) < margins.max_level_slope)))
        if len(slopes)
        else 0.0
    )


def _turned(volume: Volume, turns: int) -> Volume:
    row_step, column_step = volume.row_step_mm, volume.column_step_mm
    for _ in range(turns):
        row_step, column_step = -column_step, row_step
    hu = np.rot90(volume.hu, turns, (1, 2))
    return replace(volume, hu=hu, row_step_mm=row_step, column_step_mm=column_step)
