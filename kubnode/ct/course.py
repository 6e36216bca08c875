"""Where each ureter is expected to run: by the anatomy network above, and to the bladder's own base below.

The network alone places the lower ureter by the pelvis's bones, which can be 30 mm from a patient's bladder.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from kubnode.ct.anatomy import CELL_MM, Cells, CtAnatomy, Floats
from kubnode.ct.preprocess import Map
from kubnode.findings import Side

USUAL_URINE_HU, URINE_SPREAD_HU = 10.0, 12.0
FLOOR_SHARE = 0.25  # of the widest section of urine
JUNCTION_ABOVE_FLOOR_MM = 13.0
JUNCTION_ACROSS_MM = (14.0, 25.0)  # from the middle of an empty bladder, and of a full one
USUAL_JUNCTION_LEVEL_MM = 108.0
TURN_MM = 50.0  # above the junction, where the ureter starts to leave the pelvic wall
SMOOTHING_MM = 9.0
MIN_PROBABILITY = 0.1


@dataclass(frozen=True, eq=False)
class Course:
    """Places are depth, row and column on the anatomy's cells, in millimetres."""

    ureters: dict[Side, Floats]  # a place for each millimetre of depth, downwards; none if out of view
    junction_mm: float  # the depth at which they enter the bladder, which may lie beyond the series
    urine_hu: float

    def offset_mm(self, place: Floats, side: Side) -> Floats | None:
        """From the nearest point of that side's ureter."""
        offsets = place - self.ureters[side]
        return offsets[np.linalg.norm(offsets, axis=1).argmin()] if len(offsets) else None

    def corridor(self, anatomy: CtAnatomy, radius_mm: float) -> Cells:
        near = np.zeros(anatomy.hu.shape, dtype=bool)
        points = np.concatenate(list(self.ureters.values()))[::3]
        if radius_mm and len(points):
            near[*np.rint(points / cell_mm(anatomy)).astype(int).clip(0, np.subtract(near.shape, 1)).T] = True
            cells = np.argwhere(ndimage.maximum_filter(near, 2 * np.ceil(radius_mm / cell_mm(anatomy)) + 1))
            near[*cells.T] = KDTree(points).query(cells * cell_mm(anatomy))[0] < radius_mm
        return near


def cell_mm(anatomy: CtAnatomy) -> Floats:
    return np.array([anatomy.slab_mm, CELL_MM, CELL_MM])


def find_course(anatomy: CtAnatomy) -> Course:
    urine, urine_hu = _urine(anatomy)
    areas = urine.sum(axis=(1, 2))
    if areas.any() and areas[-1] < FLOOR_SHARE * areas.max():
        floor = np.flatnonzero(areas >= FLOOR_SHARE * areas.max())[-1]
        junction_mm = float(floor * anatomy.slab_mm - JUNCTION_ABOVE_FLOOR_MM)
    else:
        junction_mm = float(
            (len(areas) - 1) * anatomy.slab_mm + USUAL_JUNCTION_LEVEL_MM - anatomy.levels_mm[-1]
        )
    return Course({side: _ureter(anatomy, side, junction_mm) for side in Side}, junction_mm, urine_hu)


def _urine(anatomy: CtAnatomy) -> tuple[Cells, float]:
    """The network's bladder takes in the wall and the prostate, which are denser than its middle."""
    core = ndimage.binary_erosion(anatomy.bladder, np.ones((1, 3, 3))) & (anatomy.hu > -20)
    urine_hu = float(np.quantile(anatomy.hu[core], 0.35)) if core.any() else USUAL_URINE_HU
    alike = anatomy.bladder & (np.abs(anatomy.hu - urine_hu) < URINE_SPREAD_HU)
    return np.asarray(ndimage.binary_opening(alike, np.ones((1, 2, 2)))), urine_hu


def _ureter(anatomy: CtAnatomy, side: Side, junction_mm: float) -> Floats:
    sign = 1 if side is Side.LEFT else -1
    maps = anatomy.probabilities[..., Map.URETER] * (anatomy.across_mm * sign > 0)
    peaks = maps.max(axis=(1, 2))
    seen = np.flatnonzero(peaks > MIN_PROBABILITY)
    if not len(seen):
        return np.empty((0, 3))
    tops = np.maximum(maps[seen] - 0.7 * peaks[seen, None, None], 0)
    centres = np.array([ndimage.center_of_mass(top) for top in tops]) * CELL_MM
    orifice = _orifice(anatomy, sign, junction_mm)
    end_mm = junction_mm if orifice is not None else min(junction_mm, seen[-1] * anatomy.slab_mm)
    depths = np.arange(end_mm, min(seen[0] * anatomy.slab_mm, end_mm) - 1, -1.0)[::-1]
    track = np.column_stack([np.interp(depths, seen * anatomy.slab_mm, axis) for axis in centres.T])
    track = ndimage.gaussian_filter1d(track, SMOOTHING_MM, axis=0, mode="nearest")
    if orifice is not None:
        turn = np.clip(1 - (junction_mm - depths) / TURN_MM, 0, 1)
        track += turn[:, None] ** 1.5 * (orifice - track)
    return np.column_stack([depths, track])


def _orifice(anatomy: CtAnatomy, sign: int, junction_mm: float) -> Floats | None:
    """Its row and column, on the bladder's back wall."""
    near = np.abs(np.arange(len(anatomy.hu)) * anatomy.slab_mm - junction_mm) <= max(5, anatomy.slab_mm)
    section = np.argwhere(anatomy.bladder[near])[:, 1:] * CELL_MM
    if not len(section):
        return None
    right, left = np.quantile(section[:, 1], (0.02, 0.98))
    column = (right + left) / 2 + sign * np.clip((left - right) / 4 + 3, *JUNCTION_ACROSS_MM)
    apart = np.abs(section[:, 1] - column)
    return np.array([np.quantile(section[apart <= apart.min() + CELL_MM, 0], 0.98), column])
