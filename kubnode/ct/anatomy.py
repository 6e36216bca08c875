"""The anatomy of a series on a coarse grid: its organs, and the level of each slice in the body."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.special import expit

from kubnode.ct.networks import read_anatomy
from kubnode.ct.preprocess import CELL_PX, FRAME_SPACING_MM, LEVEL_UNIT_MM, Map, frame_centre, rescale, window
from kubnode.filters import Image, as_image
from kubnode.findings import Level, Side, Volume
from kubnode.inference.model import RunNetwork
from kubnode.interruption import checkpoint

Floats = NDArray[np.float64]
Cells = NDArray[np.bool_]

SLAB_MM = 4.0
CELL_MM = FRAME_SPACING_MM * CELL_PX
# Levels are millimetres below the top of the sacrum, on a standard body.
KIDNEY_LEVELS_MM = (-175.0, -55.0)
PELVIS_FROM_MM, PELVIS_TO_MM = -30.0, 155.0
# The middle ureter is the part in front of the sacroiliac joint.
URETER_LEVELS_MM = {Level.UPPER: (-105.0, 0.0), Level.MIDDLE: (0.0, 58.0), Level.LOWER: (58.0, 115.0)}
BLADDER_LEVELS_MM = (75.0, 128.0)
LEVEL_SPREAD_MM = 14.0
MIN_ORGAN_ML = 3.0
TRUNK_WIDTH_MM = 185.0  # wider than any head or limb


@dataclass(frozen=True, eq=False)
class CtAnatomy:
    """Arrays are by slab, which is as many slices as make about 4 mm, then by row and column."""

    volume: Volume
    per_slab: int
    slab_mm: float
    images: Image  # windowed, at the frame's spacing
    hu: Image  # by cell
    maps: Image  # by cell, as the network gave them

    @property
    def cell_ml(self) -> float:
        return self.slab_mm * CELL_MM**2 / 1000

    @cached_property
    def probabilities(self) -> Image:
        """The organs' maps from 0 to 1. Smoothed across slabs, as the network sees each alone."""
        return as_image(
            ndimage.gaussian_filter1d(expit(self.maps[..., : Map.STONE]), 3 / self.slab_mm, axis=0)
        )

    @cached_property
    def raw_levels_mm(self) -> Floats:
        """The level of each slab, from that slab alone."""
        return np.array([middle_levels_mm(maps).mean() for maps in self.maps], dtype=np.float64)

    @cached_property
    def levels_mm(self) -> Floats:
        """By the pelvis's bones where they are in view. Above them, slices differ too little."""
        line = _consensus_line(self.raw_levels_mm, self.slab_depths_mm)
        slabs = np.flatnonzero(self.kidneys.any(axis=(1, 2)))
        if (self.raw_levels_mm > PELVIS_FROM_MM).sum() * self.slab_mm > 40 or not len(slabs):
            return line
        depths, (top, bottom) = self.slab_depths_mm, KIDNEY_LEVELS_MM
        whole = [
            (at, level) for at, level in ((slabs[0], top), (slabs[-1], bottom)) if 0 < at < len(depths) - 1
        ]
        offsets = [level - depths[at] for at, level in whole] or [(top + bottom) / 2 - depths.mean()]
        return depths + float(np.mean(offsets))

    @cached_property
    def slab_depths_mm(self) -> Floats:
        depths = self.volume.depths_mm
        return np.array(
            [depths[at : at + self.per_slab].mean() for at in range(0, len(depths), self.per_slab)]
        )

    @cached_property
    def midline(self) -> Floats:
        """The column, in cells, of the middle of the body in each slab."""
        strong = self.probabilities[..., Map.MIDLINE].sum(axis=1) ** 2
        tissue = (self.hu > 0).sum(axis=1) + 1e-6
        weights = strong + 0.05 * tissue / tissue.sum(axis=1, keepdims=True)
        columns = weights @ np.arange(weights.shape[1]) / weights.sum(axis=1)
        return np.asarray(
            ndimage.median_filter(columns, round(40 / self.slab_mm) | 1, mode="nearest"), dtype=float
        )

    @cached_property
    def across_mm(self) -> Floats:
        """How far each cell lies to the patient's left of the midline."""
        across = (np.arange(self.hu.shape[2]) - self.midline[:, None, None]) * CELL_MM
        return np.broadcast_to(across, self.hu.shape)

    @cached_property
    def trunk(self) -> Cells:
        """Which slabs are wide enough, or else fill a narrow field from side to side."""
        solid = (self.hu > -250).sum(axis=1) * CELL_MM > 50
        return np.asarray((solid.sum(axis=1) * CELL_MM >= TRUNK_WIDTH_MM) | (solid.mean(axis=1) > 0.93))

    @cached_property
    def each_kidney(self) -> dict[Side, Cells]:
        probability, left = (
            self.probabilities[..., Map.KIDNEY] * self.trunk[:, None, None],
            self.across_mm >= 0,
        )
        return {Side.RIGHT: self._organ(probability * ~left), Side.LEFT: self._organ(probability * left)}

    @cached_property
    def kidneys(self) -> Cells:
        return self.each_kidney[Side.RIGHT] | self.each_kidney[Side.LEFT]

    @cached_property
    def bladder(self) -> Cells:
        in_pelvis = (self.levels_mm > PELVIS_FROM_MM) & (self.levels_mm < PELVIS_TO_MM)
        return self._organ(self.probabilities[..., Map.BLADDER] * in_pelvis[:, None, None])

    def _organ(self, probability: Image) -> Cells:
        """The piece with the most cells that the network is sure of, if there are enough."""
        pieces, count = ndimage.label(probability > 0.5)
        sure = np.bincount(pieces[probability > 0.75], minlength=count + 1)
        return np.asarray((pieces == sure.argmax()) & (sure.max() * self.cell_ml >= MIN_ORGAN_ML))

    def cells_of(self, voxels: ArrayLike) -> Floats:
        """From slice, row and column of the volume to slab, row and column of the cells, as fractions."""
        return np.asarray((np.asarray(voxels) + 0.5) / self.voxels_per_cell - 0.5)

    @property
    def voxels_per_cell(self) -> Floats:
        return np.array([self.per_slab, *np.divide(self.volume.hu.shape[1:], self.hu.shape[1:])])

    def sample(self, values: NDArray[np.generic], voxels: NDArray[np.intp]) -> float:
        """The mean over some voxels of the volume of an array that is by cell."""
        at = self.cells_of(voxels).T
        return float(ndimage.map_coordinates(values, at, np.float32, order=1, mode="nearest").mean())


def find_anatomy(volume: Volume, network: RunNetwork) -> CtAnatomy:
    step_mm = float(np.median(volume.slabs_mm))
    per_slab = max(1, round(SLAB_MM / step_mm))
    images, cells = [], []
    for start in range(0, len(volume.hu), per_slab):
        checkpoint()
        slab = volume.hu[start : start + per_slab].mean(axis=0, dtype=np.float32)
        images.append(rescale(window(slab), volume.spacing_mm).clip(0, 1))
        rows = len(images[-1])
        cells.append(
            rescale(slab, volume.spacing_mm).reshape(rows // CELL_PX, CELL_PX, -1, CELL_PX).mean(axis=(1, 3))
        )
    centres = np.array([frame_centre(image, FRAME_SPACING_MM) for image in images])
    centres = ndimage.gaussian_filter1d(centres, 20 / (per_slab * step_mm), axis=0, mode="nearest")
    stacked = np.stack(images)
    return CtAnatomy(
        volume,
        per_slab,
        per_slab * step_mm,
        stacked,
        np.stack(cells),
        read_anatomy(network, stacked, centres),
    )


def middle_levels_mm(maps: Image) -> Image:
    """Of one slab, by cell. The network has learnt the level only in the middle of its frame."""
    outside = np.isnan(maps[..., Map.LEVEL])
    framed = maps[..., Map.LEVEL][~outside.all(axis=1)][:, ~outside.all(axis=0)]
    rows, columns = framed.shape
    return as_image(
        framed[rows // 4 : rows - rows // 4, columns // 4 : columns - columns // 4] * LEVEL_UNIT_MM
    )


def _consensus_line(levels_mm: Floats, depths_mm: Floats) -> Floats:
    """The straight line that most slabs agree on. Those of the pelvis count most."""
    weights = np.where(levels_mm > PELVIS_FROM_MM, 3.0, 1.0) * (levels_mm < PELVIS_TO_MM)
    best, line = -1.0, levels_mm
    for slope in (1.0, 0.93, 1.08, 0.86, 1.17, 1.3):
        offsets = levels_mm - slope * depths_mm
        votes = np.exp(-0.5 * ((offsets[:, None] - offsets) / LEVEL_SPREAD_MM) ** 2) @ weights
        if (support := votes.max() * (1 - 0.3 * abs(slope - 1))) > best:
            best, line = support, slope * depths_mm + offsets[votes.argmax()]
    return line
