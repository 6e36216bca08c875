"""Whether the patient lies as the header says. A wrong position at the scanner turns the whole volume."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.special import expit

from kubnode.ct import gate
from kubnode.ct.anatomy import Cells, CtAnatomy, find_anatomy, middle_levels_mm
from kubnode.ct.networks import Run, read_anatomy
from kubnode.ct.preprocess import FRAME_SPACING_MM, Map, frame_centre
from kubnode.filters import Image
from kubnode.findings import Volume

FIRST_SLABS, MORE_SLABS = 5, 16
TURN_MARGIN = 0.2  # by which a turned slab's recognition must beat the header's, on average
RECOGNISED = -2.0  # an upright abdomen or pelvis scores well above this
PAIRS_APART_MM = (20.0, 130.0)
STEEPEST = 2.5  # levels further apart than this many times their slabs are misread
GRADIENT_MARGIN = 0.15  # the gradient is near 1 from head to foot, and flattest beside the kidneys

_TURNS = {1: "the body is turned on its side", 2: "front and back are swapped"}


def reason_to_skip(seen: CtAnatomy, anatomy: Run) -> gate.SkipReason | None:
    faults, upright = [], seen
    if turns := _quarter_turns(seen, anatomy):
        turned = find_anatomy(_turned(seen.volume, turns), anatomy)
        # Levels that run plainly better as the header has it outweigh the look of single slabs.
        if abs(_level_gradient(turned)) > _level_gradient(seen) - GRADIENT_MARGIN:
            faults.append(_TURNS[min(turns, 4 - turns)])
            upright = turned
    if _level_gradient(upright) < -GRADIENT_MARGIN:
        faults.append("head and feet are swapped")
    if not faults or _another_body_part(seen, upright):
        return None
    reason = f"The anatomy does not match the patient position in the header: {', and '.join(faults)}."
    return gate.SkipReason(f"{reason} Left and right cannot be trusted.")


def _another_body_part(seen: CtAnatomy, upright: CtAnatomy) -> bool:
    """A turned abdomen can look like one, so it must be one both ways."""
    tract = _tract(upright)
    if tract.any() and _recognition(upright.maps[tract]) > RECOGNISED:
        return False
    refused = gate.reason_to_skip(seen)
    return refused is not None and not refused.abdominal


def _tract(seen: CtAnatomy) -> Cells:
    """Which slabs show a kidney, a ureter's course or the bladder."""
    return np.asarray(seen.trunk & (seen.chances[..., : Map.ARTERY].max(axis=(1, 2, 3)) > 0.5))


def _quarter_turns(seen: CtAnatomy, anatomy: Run) -> int:
    """How many put the spine at the back. Most series are right, and a few slabs show it."""
    areas = (seen.hu > -250).sum(axis=(1, 2))
    trunk = np.flatnonzero(areas >= 0.5 * areas.max())  # `Survey.trunk` goes by width, which a turn changes
    for count in (FIRST_SLABS, MORE_SLABS):
        slabs = np.unique(trunk[((np.arange(count) + 0.5) * len(trunk) / count).astype(int)])
        scores = [_recognition(seen.maps[slabs])]
        for turns in (1, 2, 3):
            images = np.ascontiguousarray(np.rot90(seen.images[slabs], turns, (1, 2)))
            centres = np.array([frame_centre(image, FRAME_SPACING_MM) for image in images])
            scores.append(_recognition(read_anatomy(anatomy, images, centres)))
        if max(scores) == scores[0]:
            return 0
    return int(np.argmax(scores)) if max(scores) > scores[0] + TURN_MARGIN else 0


def _recognition(maps: Image) -> float:
    """The network knows only upright slices. On those its organs are sharp, and its level is even.

    The bones alone will not do: they lie in front of the middle at the hips, and oral contrast is as dense.
    """
    chances = expit(maps[..., : Map.STONE])
    sharpness = ((chances**2).sum(axis=(1, 2)) / (chances.sum(axis=(1, 2)) + 1)).sum(axis=1)
    spreads_mm = np.array([middle_levels_mm(slab).std() for slab in maps])
    return float(np.mean(0.5 * sharpness - np.log(spreads_mm + 0.1)))


def _level_gradient(seen: CtAnatomy) -> float:
    """From 1 where the level grows from slab to slab as it should, to -1 where it falls.

    One of each pair of slabs must show the urinary tract, as levels mean little in the chest and the legs.
    """
    tract = _tract(seen)
    apart_mm = seen.slab_depths_mm - seen.slab_depths_mm[:, None]
    pairs = (apart_mm >= PAIRS_APART_MM[0]) & (apart_mm <= PAIRS_APART_MM[1]) & (tract | tract[:, None])
    slopes = (seen.seen_levels_mm - seen.seen_levels_mm[:, None])[pairs] / apart_mm[pairs]
    return float(np.mean(slopes.clip(-1, 1) * (np.abs(slopes) < STEEPEST))) if len(slopes) else 0.0


def _turned(volume: Volume, turns: int) -> Volume:
    row_step, column_step = volume.row_step_mm, volume.column_step_mm
    for _ in range(turns):
        row_step, column_step = -column_step, row_step
    hu = np.rot90(volume.hu, turns, (1, 2))
    return replace(volume, hu=hu, row_step_mm=row_step, column_step_mm=column_step)
