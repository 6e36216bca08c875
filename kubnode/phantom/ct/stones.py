"""Ellipsoids of known size, as a scanner's voxels would hold them."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.findings import Level, Side, Site
from kubnode.geometry import VoxelMask
from kubnode.phantom.canvas import Points
from kubnode.phantom.ct.tract import level
from kubnode.phantom.stones import StonePlan

BLUR_MM = 0.4  # the scanner's, within a slice
_SAMPLES_ALONG_A_STONE = 48


@dataclass(frozen=True)
class CtPhantomStone:
    """The sizes and the HU are the ellipsoid's own, before any blur or sampling."""

    mask: VoxelMask  # voxels that hold at least half as much stone as the fullest one
    side: Side | None
    site: Site
    level: Level | None
    long_axis_mm: float
    volume_mm3: float
    hu: float


def add_stone(
    hu: NDArray[np.int16], plan: StonePlan, centre: Points, voxel_mm: Points, rng: np.random.Generator
) -> CtPhantomStone:
    """Put a stone in `hu`, around `centre` (slice, row, column). The scan's ends may cut it."""
    half_axes_mm = plan.long_axis_mm / 2 * np.array([1, rng.uniform(0.7, 0.85), rng.uniform(0.6, 0.75)])
    # A ureter holds its stones lengthwise.
    axes = np.linalg.qr(np.eye(3) + rng.normal(0, 0.15 if plan.site == Site.URETER else 5, (3, 3)))[0]
    reach = (half_axes_mm[0] + 4 * BLUR_MM) / voxel_mm + 1
    first = np.maximum(np.ceil(centre - reach), 0).astype(int)
    end = np.minimum(np.floor(centre + reach) + 1, hu.shape).astype(int)
    share = _share(
        np.maximum(end - first, 0), centre - first, voxel_mm, axes / half_axes_mm, plan.long_axis_mm
    )
    if not share.any():
        raise ValueError(f"the {plan.site} stone lies outside the scan: give a longer span or a wider field")
    mask = VoxelMask.of(share >= share.max() / 2, tuple(first))
    patch = hu[tuple(map(slice, first, end))]
    for tissue, part in zip(patch, share, strict=True):
        added = cv2.GaussianBlur(part * (plan.hu - tissue), (0, 0), BLUR_MM / voxel_mm[1])
        tissue += np.round(added).astype(np.int16)
    volume_mm3 = float(4 / 3 * np.pi * half_axes_mm.prod())
    return CtPhantomStone(mask, plan.side, plan.site, level(plan), plan.long_axis_mm, volume_mm3, plan.hu)


def _share(
    shape: NDArray[np.int_], centre: Points, voxel_mm: Points, to_unit_ball: Points, long_axis_mm: float
) -> Points:
    """How much of each voxel the ellipsoid fills."""
    samples = np.ceil(voxel_mm * _SAMPLES_ALONG_A_STONE / max(long_axis_mm, 3)).astype(int)
    offsets_mm = np.ix_(
        *(
            ((np.arange(count * each) + 0.5) / each - 0.5 - middle) * size
            for count, each, middle, size in zip(shape, samples, centre, voxel_mm, strict=True)
        )
    )
    squared = sum(sum(k * mm for k, mm in zip(axis, offsets_mm, strict=True)) ** 2 for axis in to_unit_ball.T)
    inside = np.reshape(squared < 1, np.column_stack([shape, samples]).ravel())
    return np.asarray(inside.mean(axis=(1, 3, 5)))
