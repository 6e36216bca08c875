"""A first, coarse look at a whole series: where its organs are, and how far down the body each slice lies."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.special import expit

from kubnode.analysis.ct.slices import Run, read_anatomy
from kubnode.analysis.ct.view import (
    CELL_PX,
    FRAME_SPACING_MM,
    LEVEL_UNIT_MM,
    Map,
    frame_centre,
    rescale,
    window,
)
from kubnode.analysis.filters import Image, as_image
from kubnode.findings import Volume

Floats = NDArray[np.float64]
Cells = NDArray[np.bool_]

SLAB_MM = 4.0
CELL_MM = FRAME_SPACING_MM * CELL_PX
# Levels are millimetres below the top of the sacrum, on a standard body.
KNOWN_LEVELS_MM = (-260.0, 160.0)
PELVIS_FROM_MM = -50.0
LEVEL_SPREAD_MM = 14.0


@dataclass(frozen=True, eq=False)
class Survey:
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
    def chances(self) -> Image:
        """The organs' maps from 0 to 1. Neighbouring slabs have a say, as the network sees each alone."""
        return as_image(
            ndimage.gaussian_filter1d(expit(self.maps[..., : Map.STONE]), 3 / self.slab_mm, axis=0)
        )

    @cached_property
    def seen_levels_mm(self) -> Floats:
        """The level of each slab, judged alone."""
        levels = [
            level[~np.isnan(level).all(axis=1)][:, ~np.isnan(level).all(axis=0)]
            for level in self.maps[..., Map.LEVEL]
        ]
        return np.array([_middle(level).mean() for level in levels], dtype=float) * LEVEL_UNIT_MM

    @cached_property
    def levels_mm(self) -> Floats:
        """The straight line that most slabs agree on. The pelvis's bones say most, so they count most."""
        seen, depths = self.seen_levels_mm, self.slab_depths_mm
        weights = (
            np.where(seen > PELVIS_FROM_MM, 2.0, 1.0)
            * (seen > KNOWN_LEVELS_MM[0])
            * (seen < KNOWN_LEVELS_MM[1])
        )
        best, line = -1.0, seen
        for slope in (1.0, 0.93, 1.08, 0.86, 1.17, 1.3):
            offsets = seen - slope * depths
            votes = np.exp(-0.5 * ((offsets[:, None] - offsets) / LEVEL_SPREAD_MM) ** 2) @ weights
            if (support := votes.max() * (1 - 0.3 * abs(slope - 1))) > best:
                best, line = support, slope * depths + offsets[votes.argmax()]
        return line

    @cached_property
    def slab_depths_mm(self) -> Floats:
        depths = self.volume.depths_mm
        return np.array(
            [depths[at : at + self.per_slab].mean() for at in range(0, len(depths), self.per_slab)]
        )

    @cached_property
    def midline(self) -> Floats:
        """The column, in cells, of the middle of the body in each slab."""
        strong = self.chances[..., Map.MIDLINE].sum(axis=1) ** 2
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
    def kidneys(self) -> Cells:
        """On each side the largest piece, and any other that is not much smaller."""
        chance = self.chances[..., Map.KIDNEY] > 0.5
        return _main_pieces(chance & (self.across_mm < 0), 4 / self.cell_ml) | _main_pieces(
            chance & (self.across_mm >= 0), 4 / self.cell_ml
        )

    @cached_property
    def bladder(self) -> Cells:
        in_pelvis = (self.levels_mm > -20) & (self.levels_mm < KNOWN_LEVELS_MM[1])
        return _main_pieces(
            (self.chances[..., Map.BLADDER] > 0.5) & in_pelvis[:, None, None], 3 / self.cell_ml
        )

    def cells_of(self, voxels: ArrayLike) -> Floats:
        """From slice, row and column of the volume to those of the survey, as fractions."""
        return np.asarray((np.asarray(voxels) + 0.5) / self.voxels_per_cell - 0.5)

    @property
    def voxels_per_cell(self) -> Floats:
        return np.array([self.per_slab, *np.divide(self.volume.hu.shape[1:], self.hu.shape[1:])])

    def sample(self, values: NDArray[np.generic], voxels: NDArray[np.intp]) -> float:
        """The mean over some voxels of the volume of an array that is by cell."""
        at = self.cells_of(voxels).T
        return float(ndimage.map_coordinates(values, at, np.float32, order=1, mode="nearest").mean())


def survey(volume: Volume, anatomy: Run) -> Survey:
    step_mm = float(np.median(volume.slabs_mm))
    per_slab = max(1, round(SLAB_MM / step_mm))
    images, cells = [], []
    for start in range(0, len(volume.hu), per_slab):
        slab = volume.hu[start : start + per_slab].mean(axis=0, dtype=np.float32)
        images.append(rescale(window(slab), volume.spacing_mm).clip(0, 1))
        rows = len(images[-1])
        cells.append(
            rescale(slab, volume.spacing_mm).reshape(rows // CELL_PX, CELL_PX, -1, CELL_PX).mean(axis=(1, 3))
        )
    centres = np.array([frame_centre(image, FRAME_SPACING_MM) for image in images])
    centres = ndimage.gaussian_filter1d(centres, 20 / (per_slab * step_mm), axis=0, mode="nearest")
    stacked = np.stack(images)
    return Survey(
        volume,
        per_slab,
        per_slab * step_mm,
        stacked,
        np.stack(cells),
        read_anatomy(anatomy, stacked, centres),
    )


def _middle(image: Image) -> Image:
    rows, columns = image.shape
    return image[rows // 4 : rows - rows // 4, columns // 4 : columns - columns // 4]


def _main_pieces(cells: Cells, least: float) -> Cells:
    pieces, count = ndimage.label(cells)
    sizes = np.bincount(pieces.ravel(), minlength=count + 1)
    sizes[0] = 0
    return np.asarray((sizes >= max(least, 0.3 * sizes.max()))[pieces])
