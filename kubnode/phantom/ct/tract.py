"""The kidneys, ureters and bladder, and stones of known size in them."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.findings import Level, Side, Site
from kubnode.geometry import VoxelMask
from kubnode.phantom.canvas import Points
from kubnode.phantom.ct.scanner import Loft, Spheres, Tissue, along, ellipsoid, plain, tube
from kubnode.phantom.stones import StonePlan

FAT = -102
URINE = 8
KIDNEY_Z = {-1: -108, 1: -122}  # the liver pushes the right one down
BLADDER = (0, -12, 104)
SACRUM_Z = (0, 58)  # the middle ureter is the part in front of it

# fmt: off
URETER = [(42, 12, -88), (39, -2, -62), (37, -10, -35), (38, -12, -5), (42, 2, 24), (47, 26, 56),
          (43, 28, 84), (29, 14, 106)]

BLUR_MM = 0.4  # the scanner's, within a slice
_SAMPLES_ALONG_A_STONE = 48

# fmt: on


def urinary_tract(kidney_hu: float) -> list[Tissue]:
    parts = []
    for sign in (-1, 1):
        sinus = [_kidney_point(sign, inwards, down) for inwards, down in ((3, -28), (7, 0), (3, 28))]
        hilum = [(*_kidney_point(sign, inwards, 3), 10) for inwards in (8, 32)]
        calyces = [
            tube([(*_kidney_point(sign, 14, 5), 3.5), (*_kidney_point(sign, -3, down), 3)])
            for down in (-30, -12, 10, 30)
        ]
        parts += [
            plain(FAT, _kidney(sign, margin_mm=7)),
            plain(kidney_hu, _kidney(sign)),
            plain(-65, tube(np.column_stack([sinus, (6, 11, 6)])), tube(hilum)),
            plain(FAT, Spheres(along(_ureter(sign)) + np.array([0, 0, 0, 3]))),
            plain(22, tube(_ureter(sign)), *calyces),
        ]
    return [*parts, Tissue([(0, 36), (3, URINE)], [ellipsoid(BLADDER, (42, 36, 28))])]


def place(plan: StonePlan) -> Points:
    """In the standard body."""
    sign = 1 if plan.side == Side.LEFT else -1
    if plan.site == Site.KIDNEY:
        return _kidney_point(sign, 0, 64 * (plan.along - 0.5))
    if plan.site == Site.BLADDER:  # a stone sinks to the back wall
        return np.add(BLADDER, (24 * (plan.along - 0.5), 29 - plan.long_axis_mm / 2, 2))
    course = along(_ureter(sign)[1:])
    return np.array(course[round(plan.along * (len(course) - 1)), :3])


def level(plan: StonePlan) -> Level | None:
    if plan.site != Site.URETER:
        return None
    return (Level.UPPER, Level.MIDDLE, Level.LOWER)[np.searchsorted(SACRUM_Z, place(plan)[2])]


def _kidney_point(sign: int, inwards_mm: float, down_mm: float) -> Points:
    """From the kidney's centre. Its hilum faces in and forwards; its lower pole lies out and in front."""
    x, y = 69 + 0.2 * down_mm - 0.8 * inwards_mm, 39 - 0.22 * down_mm - 0.6 * inwards_mm
    return np.array([sign * x, y, KIDNEY_Z[sign] + down_mm])


def _kidney(sign: int, margin_mm: float = 0) -> Loft:
    stations = []
    for turn in np.linspace(0, np.pi, 9):
        x, y, z = _kidney_point(sign, 0, -(54 + margin_mm) * np.cos(turn))
        girth = abs(np.sin(turn)) ** 0.75
        stations.append((z, x, y, (28 + margin_mm) * girth, (24 + margin_mm) * girth, sign * 37))
    return Loft(stations)


def _ureter(sign: int) -> Points:
    below_the_kidney = np.column_stack([np.multiply(URETER, (sign, 1, 1)), np.full(len(URETER), 2.4)])
    return np.vstack([(*_kidney_point(sign, 16, 5), 5.5), below_the_kidney])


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
    # A ureteric stone lies along the ureter.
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
