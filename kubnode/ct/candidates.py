"""Dense foci in and near the urinary tract, found by their HU on the volume's own voxels."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.ct.anatomy import Cells, CtAnatomy
from kubnode.ct.preprocess import Map
from kubnode.findings import Volume
from kubnode.geometry import VoxelMask

Box = tuple[slice, ...]
Hu = NDArray[np.int16]

LEAST_HU = 120.0
TISSUE_HU = 35.0
NOISE_MARGIN = 5.5  # standard deviations: a search covers millions of voxels
QUIET_HU = 20.0
SMOOTHINGS_MM = (0.0, 0.5, 0.7, 1.0, 1.4)
HIGHEST_EDGE_HU = 600.0  # a dense core must not cut away the stone around it
LARGEST_ML = 250.0
MOST_PEAKS = 40
TOUCHING = np.ones((3, 3, 3), dtype=bool)


@dataclass(frozen=True, eq=False)
class DenseRegion:
    """Dense voxels that touch: a stone, several stones, a tube, a bone."""

    mask: VoxelMask
    hu: Hu  # of its box, smoothed as for the search
    searched: bool  # most of it lies where a stone could


def find_dense_regions(seen: CtAnatomy) -> list[DenseRegion]:
    """Those that were searched for, and their small neighbours. Whole bones are left out."""
    volume, zone = seen.volume, _zone(seen)
    if not zone.any():
        return []
    cells = ndimage.find_objects(ndimage.maximum_filter(zone, 7).view(np.uint8))[0]
    box = tuple(
        slice(int(side.start * size), int(np.ceil(side.stop * size)))
        for side, size in zip(cells, seen.voxels_per_cell, strict=True)
    )
    hu, noise_hu = _denoise(seen, box, zone)
    pieces, _ = ndimage.label(hu >= max(LEAST_HU, TISSUE_HU + NOISE_MARGIN * noise_hu), TOUCHING)
    voxel_ml = np.prod(voxel_mm(volume)) / 1000
    clumps = []
    for number, part in enumerate(ndimage.find_objects(pieces), start=1):
        voxels = pieces[part] == number
        if np.count_nonzero(voxels) * voxel_ml > LARGEST_ML:
            continue
        first, top, left = (outer.start + inner.start for outer, inner in zip(box, part, strict=True))
        mask = VoxelMask((first, top, left), voxels)
        at = (mask.indices / seen.voxels_per_cell).astype(int)
        clumps.append(DenseRegion(mask, hu[part].copy(), bool(zone[tuple(at.T)].mean() > 0.5)))
    return clumps


def split(clump: DenseRegion) -> list[VoxelMask]:
    """Each peak that stands alone at half its height is a focus, and that contour is its outline."""
    hu = np.where(clump.mask.voxels, clump.hu, -1024)
    peaks = np.argwhere(clump.mask.voxels & (hu == ndimage.maximum_filter(hu, 3)))
    taken, foci = np.zeros(hu.shape, dtype=bool), []
    tried = 0
    for peak in map(tuple, peaks[np.argsort(-hu[tuple(peaks.T)], kind="stable")]):
        if taken[peak]:
            continue
        if (tried := tried + 1) > MOST_PEAKS:
            break
        top = _piece_at(hu >= min((hu[peak] + TISSUE_HU) / 2, HIGHEST_EDGE_HU), peak)
        if not (top & taken).any():
            taken |= top
            foci.append(VoxelMask.of(top, clump.mask.corner))
    return foci


def voxel_mm(volume: Volume) -> NDArray[np.float64]:
    return np.array([np.median(volume.slabs_mm), *volume.spacing_mm])


def box_around(mask: VoxelMask, volume: Volume, margin_mm: float | tuple[float, float, float]) -> Box:
    margins = np.ceil(np.divide(margin_mm, voxel_mm(volume))).astype(int)
    return tuple(
        slice(max(0, side.start - margin), min(size, side.stop + margin))
        for side, margin, size in zip(mask.box, margins, volume.hu.shape, strict=True)
    )


def within(mask: VoxelMask, box: Box) -> Cells:
    """`mask` on the grid of a box that holds it."""
    first, top, left = (at - side.start for at, side in zip(mask.corner, box, strict=True))
    return VoxelMask((first, top, left), mask.voxels).on(tuple(side.stop - side.start for side in box))


def _piece_at(voxels: Cells, place: tuple[int, ...]) -> Cells:
    pieces, _ = ndimage.label(voxels, TOUCHING)
    return np.asarray(pieces == pieces[place])


def _zone(seen: CtAnatomy) -> Cells:
    """Generous: whether a focus is a stone is decided later."""
    organs = seen.kidneys | seen.bladder | (seen.chances[..., Map.URETER] > 0.04)
    return np.asarray(ndimage.maximum_filter(organs, 3) | (seen.maps[..., Map.STONE] > -2))


def _denoise(seen: CtAnatomy, box: Box, zone: Cells) -> tuple[Hu, float]:
    """The box, smoothed as little as will bring its noise down, and the noise that is left."""
    hu, sizes_mm = seen.volume.hu[box], voxel_mm(seen.volume)
    slabs = np.flatnonzero(zone.any(axis=(1, 2)))
    middles = slabs[np.linspace(0, len(slabs) - 1, 10).astype(int)] * seen.per_slab - box[0].start
    for sigma_mm in SMOOTHINGS_MM:
        sigmas = sigma_mm / sizes_mm
        reach = round(2 * sigmas[0])
        samples = [_smooth(hu[max(0, at - reach) : at + reach + 1], sigmas)[min(at, reach)] for at in middles]
        # The shoulders and the hips are noisier than the waist, and the worst decides the false marks.
        noise_hu = float(np.quantile([_noise(sample, sizes_mm[1]) for sample in samples], 0.8))
        if noise_hu <= QUIET_HU:
            break
    return _smooth(hu, sigmas), noise_hu


def _smooth(hu: Hu, sigmas: NDArray[np.float64]) -> Hu:
    if not sigmas.any():
        return hu
    flat = np.stack([cv2.GaussianBlur(one, (0, 0), sigmas[2], sigmaY=sigmas[1]) for one in hu])
    along = cv2.GaussianBlur(
        flat.reshape(len(flat), -1), (1, 2 * round(2 * sigmas[0]) + 1), 1, sigmaY=sigmas[0]
    )
    return np.asarray(along, dtype=np.int16).reshape(hu.shape)


def _noise(hu: Hu, pixel_mm: float) -> float:
    """The spread in soft tissue, away from its edges."""
    image = hu.astype(np.float32)
    mean = cv2.GaussianBlur(image, (0, 0), 2.5 / pixel_mm)
    side = max(3, round(7 / pixel_mm))
    even = cv2.erode(((mean > -5) & (mean < 80)).view(np.uint8), np.ones((side, side), np.uint8)) > 0
    return 1.55 * float(np.median(np.abs(image - mean)[even])) if even.sum() > 30 else 0.0
