"""A stone's measurements, from true HU.

A large stone is measured by its voxels. A small one fills few voxels wholly, and counting them can double
its volume, so it is measured by the ellipsoid that a scanner would have turned into the same voxels.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares
from scipy.spatial.distance import pdist

from kubnode.ct.anatomy import CtAnatomy, Floats
from kubnode.ct.preprocess import box_around, voxel_mm, within
from kubnode.ct.skin import skin_to_stone_mm
from kubnode.ct.subsite import find_subsite
from kubnode.findings import CtStone, Level, Side, Site, Volume
from kubnode.geometry import VoxelMask
from kubnode.interruption import checkpoint

LARGEST_FITTED_MM = ((0.8, 3.0), (10.0, 16.0))  # at these sizes of voxel, these diameters
WORST_FIT = 0.1  # what an ellipsoid leaves unexplained beyond the noise, over the stone's contrast
FLOOR_HU = 45.0  # below this, a voxel's value says more about fat and urine than about the stone
DENSE_HU = 120.0
SAMPLE_MM = 0.47
# Priors of the fit: each usual value, and the standard deviation of its logarithm.
USUAL_HU, HU_SPREAD = 750.0, 0.6
USUAL_BLUR_MM, BLUR_SPREAD = 0.45, 0.35
SHAPE_SPREAD = 0.2


@dataclass(frozen=True)
class Size:
    long_axis_mm: float
    volume_mm3: float


@dataclass(frozen=True)
class StoneSize(Size):
    axial_mm: float
    craniocaudal_mm: float


def measure_stone(
    mask: VoxelMask, anatomy: CtAnatomy, side: Side | None, site: Site, level: Level | None, score: float
) -> CtStone:
    """`findings.in_report_order` gives it its number."""
    volume = anatomy.volume
    size, hu = stone_size(mask, volume), volume.hu[mask.box][mask.voxels]
    above_pelvis = site is Site.KIDNEY or level is Level.UPPER
    return CtStone(
        number=0,
        side=side,
        site=site,
        level=level,
        long_axis_mm=size.long_axis_mm,
        volume_mm3=size.volume_mm3,
        mean_hu=float(hu.mean()),
        max_hu=float(hu.max()),
        score=score,
        mask=mask,
        cut_by_edge=is_cut(mask, volume),
        axial_mm=size.axial_mm,
        craniocaudal_mm=size.craniocaudal_mm,
        subsite=find_subsite(mask, anatomy, side, site, level),
        skin_to_stone_mm=skin_to_stone_mm(mask, volume, side) if side and above_pelvis else None,
    )


def mask_size(mask: VoxelMask, volume: Volume) -> Size:
    """By the voxels alone."""
    rows_mm, columns_mm = volume.spacing_mm
    places = volume.places_mm(mask.indices)
    # The two ends of the longest diameter are each the furthest voxel in some direction.
    directions = np.random.default_rng(0).normal(size=(200, 3))
    ends = places[np.unique([np.argmax(places @ direction) for direction in directions])]
    pixel_mm = min(rows_mm, columns_mm)
    longest = max(pdist(ends).max(initial=0) + pixel_mm / 2, pixel_mm)
    return Size(float(longest), float(volume.slabs_mm[mask.indices[:, 0]].sum() * rows_mm * columns_mm))


def stone_size(mask: VoxelMask, volume: Volume) -> StoneSize:
    counted = _count(mask, volume)
    largest_mm = np.interp(voxel_mm(volume).max(), *LARGEST_FITTED_MM)
    if counted.long_axis_mm > largest_mm or is_cut(mask, volume):
        return counted
    return _fit(mask, volume, counted) or counted


def is_cut(mask: VoxelMask, volume: Volume) -> bool:
    return any(
        side.start == 0 or side.stop == size for side, size in zip(mask.box, volume.hu.shape, strict=True)
    )


def _count(mask: VoxelMask, volume: Volume) -> StoneSize:
    size, angles = mask_size(mask, volume), np.radians(np.arange(0, 180, 5))
    directions = np.array([np.cos(angles), np.sin(angles)]) * np.array(volume.spacing_mm)[:, None]
    widest = max(
        np.ptp(np.argwhere(each.pixels) @ directions, axis=0).max() for each in mask.sections.values()
    )
    axial_mm, craniocaudal_mm = widest + min(volume.spacing_mm) / 2, volume.slabs_mm[mask.box[0]].sum()
    # A stone fills its end slices only in part, and is no longer in one direction than its long axis.
    extents = np.clip([axial_mm, craniocaudal_mm], min(volume.spacing_mm), size.long_axis_mm).tolist()
    return StoneSize(size.long_axis_mm, size.volume_mm3, *extents)


def _fit(mask: VoxelMask, volume: Volume, counted: Size) -> StoneSize | None:
    """None where no ellipsoid fits, as for a branched stone or two that touch."""
    sizes_mm = voxel_mm(volume)
    box = box_around(mask, volume, 2.5)
    hu, inside = volume.hu[box].astype(float), within(mask, box)
    near = ndimage.distance_transform_edt(~inside, np.minimum(sizes_mm, 1.5)) <= 1.8
    around = hu[~near]
    if len(around) < 8:
        return None
    ground = min(float(np.median(around)), FLOOR_HU)
    contrast = hu[inside].max() - ground
    noise = 1.5 * float(np.median(np.abs(around - np.median(around))))
    scanner = _Scanner(volume, box, mask)
    used = near | (hu < DENSE_HU)  # leaves out a neighbouring stone
    observed, error = np.maximum(hu, FLOOR_HU)[used], np.hypot(min(noise, 60), 0.025 * contrast)

    def residuals(values: Floats) -> Floats:
        checkpoint()
        density, blur_mm = np.exp(values[9:])
        made = ground + density * scanner.scan(values[:3], _shape(values), blur_mm)
        logs = np.log(np.linalg.eigvalsh(_shape(values))) / -2
        assumed = [np.log(density / USUAL_HU) / HU_SPREAD, np.log(blur_mm / USUAL_BLUR_MM) / BLUR_SPREAD]
        return np.concatenate(
            [
                (np.maximum(made, FLOOR_HU)[used] - observed) / error,
                assumed,
                (logs - logs.mean()) / SHAPE_SPREAD,
            ]
        )

    radius_mm = min((counted.volume_mm3 * 3 / 4 / np.pi) ** (1 / 3), counted.long_axis_mm / 2)
    start = np.array(
        [0, 0, 0, *[np.log(radius_mm)] * 3, 0, 0, 0, np.log(1.2 * contrast), np.log(USUAL_BLUR_MM)]
    )
    reach = np.array([*[max(3, sizes_mm[0])] * 3, *[1.5] * 3, *[2] * 3, 2, 1.2])
    fitted = least_squares(residuals, start, bounds=(start - reach, start + reach), max_nfev=15, ftol=3e-3)
    left = np.sqrt(max(np.mean((fitted.fun[:-5][near[used]] * error) ** 2) - noise**2, 0))
    if left > WORST_FIT * contrast:
        return None
    shape = _shape(fitted.x)
    radii_mm = np.linalg.eigvalsh(shape) ** -0.5
    return StoneSize(
        long_axis_mm=float(2 * radii_mm.max()),
        volume_mm3=float(4 / 3 * np.pi * radii_mm.prod()),
        axial_mm=float(2 * np.linalg.eigvalsh(shape[1:, 1:]).min() ** -0.5),
        craniocaudal_mm=float(2 * np.linalg.inv(shape)[0, 0] ** 0.5),
    )


def _shape(values: Floats) -> Floats:
    """The matrix M of the ellipsoid x M x = 1, by depth, row and column."""
    lower = np.eye(3)
    lower[np.tril_indices(3, -1)] = values[6:9]
    lower /= np.exp(values[3:6])
    return lower @ lower.T


class _Scanner:
    """What share of each voxel of a box an ellipsoid fills. Places are from the middle of the mask."""

    def __init__(self, volume: Volume, box: tuple[slice, ...], mask: VoxelMask) -> None:
        self._spacing_mm = np.array(volume.spacing_mm)
        self._samples = int(np.ceil(self._spacing_mm.max() / SAMPLE_MM))
        middle = mask.indices.mean(axis=0)
        depths = volume.depths_mm[box[0]] - volume.depths_mm[mask.indices[:, 0]].mean()
        self._thickness_mm = max(volume.thickness_mm, float(volume.slabs_mm[box[0]].mean()))
        self._depths = depths[:, None, None]
        # With a tilted gantry each slice lies a little further back than the last.
        shifts = volume.corners_mm[box[0]] - volume.corners_mm[round(middle[0])]
        self._rows, self._columns = (
            (
                side.start
                - at
                - 0.5
                + (np.arange((side.stop - side.start) * self._samples) + 0.5) / self._samples
            )
            * size
            + (shifts @ step / size)[:, None]
            for side, at, size, step in zip(
                box[1:],
                middle[1:],
                self._spacing_mm,
                (volume.row_step_mm, volume.column_step_mm),
                strict=True,
            )
        )

    def scan(self, centre: Floats, shape: Floats, blur_mm: float) -> Floats:
        y, x = self._rows[:, :, None] - centre[1], self._columns[:, None, :] - centre[2]
        middle = -(shape[0, 1] * y + shape[0, 2] * x) / shape[0, 0]
        squared = (
            middle**2 + (1 - shape[1, 1] * y**2 - 2 * shape[1, 2] * x * y - shape[2, 2] * x**2) / shape[0, 0]
        )
        half, depth = np.sqrt(np.maximum(squared, 0)), self._depths - centre[0] - middle
        reach = self._thickness_mm / 2
        share = np.maximum(np.minimum(half, depth + reach) - np.maximum(-half, depth - reach), 0) / (
            2 * reach
        )
        count, rows, _ = share.shape
        share = ndimage.gaussian_filter(
            share, blur_mm * self._samples / self._spacing_mm, axes=(1, 2), mode="constant"
        )
        return np.asarray(
            share.reshape(count, rows // self._samples, self._samples, -1, self._samples).mean(axis=(2, 4))
        )
