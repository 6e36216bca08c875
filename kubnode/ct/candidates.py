"""Candidates on CT: dense regions in and near the urinary tract, found by HU on the volume's own voxels."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.ct.anatomy import Cells, CtAnatomy
from kubnode.ct.course import Course
from kubnode.ct.measure import mask_size
from kubnode.ct.preprocess import Map, voxel_mm
from kubnode.findings import Side, Volume
from kubnode.geometry import VoxelMask
from kubnode.inference.ct_parameters import CtCandidates
from kubnode.interruption import checkpoint

Box = tuple[slice, ...]
Hu = NDArray[np.int16]

TISSUE_HU = 35.0
TOUCHING = np.ones((3, 3, 3), dtype=bool)


@dataclass(frozen=True, eq=False)
class DenseRegion:
    """Dense voxels that touch: a stone, several stones, a tube, a bone."""

    mask: VoxelMask
    hu: Hu  # of its box, smoothed as for the search
    searched: bool  # most of it lies where a stone could


@dataclass(frozen=True, eq=False)
class CtCandidate:
    mask: VoxelMask
    neighbours: int  # other calcifications nearby
    calcifications: int  # the same, further out, and only the dense ones


def find_candidates(
    anatomy: CtAnatomy, course: Course, limits: CtCandidates
) -> tuple[list[CtCandidate], list[str]]:
    """The candidates, likeliest first, and the names of what could not be searched."""
    volume, regions = anatomy.volume, find_dense_regions(anatomy, course, limits)
    searched = [region for region in regions if region.searched]
    tubes = [region for region in searched if _is_tube(region, volume, limits)]
    unsearched = sorted({name for tube in tubes if (name := _hidden_by(tube, anatomy, limits))})
    voxel_mm3 = voxel_mm(volume).prod()
    peaks = [
        (mask, region)
        for region in searched
        if region not in tubes and region.mask.voxels.sum() * voxel_mm3 >= limits.min_mm3
        for mask in split(region, limits)
    ]
    peaks.sort(key=lambda peak: -anatomy.sample(anatomy.maps[..., Map.STONE], peak[0].indices))
    if len(peaks) > limits.max_count:
        unsearched.append(f"dense foci beyond the likeliest {limits.max_count}")
    small = [region for region in regions if region.mask.voxels.sum() * voxel_mm3 < limits.neighbour_max_mm3]
    centres = np.reshape([_centre_mm(region, volume) for region in small], (-1, 3))
    dense = np.array([region.hu.max() >= limits.calcification_hu for region in small], dtype=bool)
    candidates = []
    for mask, region in peaks[: limits.max_count]:
        apart_mm = np.linalg.norm(centres - _centre_mm(region, volume), axis=1)
        neighbours = int((apart_mm < limits.neighbour_mm).sum()) - (region in small)
        calcifications = int((dense & (apart_mm > 0) & (apart_mm < limits.calcification_mm)).sum())
        candidates.append(CtCandidate(mask, neighbours, calcifications))
    return candidates, unsearched


def find_dense_regions(anatomy: CtAnatomy, course: Course, limits: CtCandidates) -> list[DenseRegion]:
    """Those in the search zone, and their small neighbours. Whole bones are left out."""
    volume, zone = anatomy.volume, _zone(anatomy, limits) | course.corridor(anatomy, limits.corridor_mm)
    if not zone.any():
        return []
    cells = ndimage.find_objects(ndimage.maximum_filter(zone, 7).view(np.uint8))[0]
    box = tuple(
        slice(int(side.start * size), int(np.ceil(side.stop * size)))
        for side, size in zip(cells, anatomy.voxels_per_cell, strict=True)
    )
    hu, noise_hu = _denoise(anatomy, box, zone, limits)
    checkpoint()
    pieces, _ = ndimage.label(hu >= max(limits.min_hu, TISSUE_HU + limits.noise_margin * noise_hu), TOUCHING)
    voxel_ml = np.prod(voxel_mm(volume)) / 1000
    regions = []
    for number, part in enumerate(ndimage.find_objects(pieces), start=1):
        checkpoint()
        voxels = pieces[part] == number
        if np.count_nonzero(voxels) * voxel_ml > limits.max_ml:
            continue
        first, top, left = (outer.start + inner.start for outer, inner in zip(box, part, strict=True))
        mask = VoxelMask((first, top, left), voxels)
        at = (mask.indices / anatomy.voxels_per_cell).astype(int)
        regions.append(DenseRegion(mask, hu[part].copy(), bool(zone[tuple(at.T)].mean() > 0.5)))
    return regions


def split(region: DenseRegion, limits: CtCandidates) -> list[VoxelMask]:
    """One mask for each peak that is separate at half its height, outlined at that height."""
    hu = np.where(region.mask.voxels, region.hu, -1024)
    peaks = np.argwhere(region.mask.voxels & (hu == ndimage.maximum_filter(hu, 3)))
    taken, masks = np.zeros(hu.shape, dtype=bool), []
    tried = 0
    for peak in map(tuple, peaks[np.argsort(-hu[tuple(peaks.T)], kind="stable")]):
        if taken[peak]:
            continue
        if (tried := tried + 1) > limits.max_peaks:
            break
        top = _piece_at(hu >= min((hu[peak] + TISSUE_HU) / 2, limits.max_edge_hu), peak)
        if not (top & taken).any():
            taken |= top
            masks.append(VoxelMask.of(top, region.mask.corner))
    return masks


def _is_tube(region: DenseRegion, volume: Volume, limits: CtCandidates) -> bool:
    """A stent, a drain, or a calcified artery."""
    if (np.multiply(region.mask.voxels.shape, voxel_mm(volume)) ** 2).sum() < limits.tube_min_length_mm**2:
        return False
    size = mask_size(region.mask, volume)
    section_mm2 = size.volume_mm3 / size.long_axis_mm
    return size.long_axis_mm > limits.tube_min_length_mm and section_mm2 < limits.tube_max_section_mm2


def _hidden_by(tube: DenseRegion, anatomy: CtAnatomy, limits: CtCandidates) -> str | None:
    voxels = tube.mask.indices
    if anatomy.sample(anatomy.maps[..., Map.STONE], voxels) < limits.min_stone_logit:
        return None
    side = Side.LEFT if anatomy.sample(anatomy.across_mm, voxels) > 0 else Side.RIGHT
    return f"what touches the tube on the {side}"


def _centre_mm(region: DenseRegion, volume: Volume) -> NDArray[np.float64]:
    return volume.places_mm(region.mask.indices.mean(axis=0))


def _piece_at(voxels: Cells, place: tuple[int, ...]) -> Cells:
    pieces, _ = ndimage.label(voxels, TOUCHING)
    return np.asarray(pieces == pieces[place])


def _zone(anatomy: CtAnatomy, limits: CtCandidates) -> Cells:
    """Where to search. It is generous, since scoring decides what is a stone."""
    organs = (
        anatomy.kidneys
        | anatomy.bladder
        | (anatomy.probabilities[..., Map.URETER] > limits.min_ureter_probability)
    )
    return np.asarray(
        ndimage.maximum_filter(organs, 3) | (anatomy.maps[..., Map.STONE] > limits.min_stone_logit)
    )


def _denoise(anatomy: CtAnatomy, box: Box, zone: Cells, limits: CtCandidates) -> tuple[Hu, float]:
    """The box, smoothed as little as will bring its noise down, and the noise that is left."""
    hu, sizes_mm = anatomy.volume.hu[box], voxel_mm(anatomy.volume)
    slabs = np.flatnonzero(zone.any(axis=(1, 2)))
    middles = slabs[np.linspace(0, len(slabs) - 1, 10).astype(int)] * anatomy.per_slab - box[0].start
    for sigma_mm in limits.smoothings_mm:
        sigmas = sigma_mm / sizes_mm
        reach = round(2 * sigmas[0])
        samples = [_smooth(hu[max(0, at - reach) : at + reach + 1], sigmas)[min(at, reach)] for at in middles]
        # Shoulders and hips are noisier than the waist, and the noisiest part gives the false positives.
        noise_hu = float(np.quantile([_noise(sample, sizes_mm[1]) for sample in samples], 0.8))
        if noise_hu <= limits.max_noise_hu:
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
