"""What lies around one candidate, in true HU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.ct.anatomy import Cells, Floats
from kubnode.ct.course import URINE_SPREAD_HU, USUAL_URINE_HU
from kubnode.ct.preprocess import box_around, voxel_mm, within
from kubnode.filters import Image, as_image, resize
from kubnode.findings import Volume
from kubnode.geometry import VoxelMask

REACH_MM = 14.0
URINE_HU = (-15.0, 24.0)
FAT_BELOW_HU = -25.0
BLOOD_ABOVE_HU = 22.0
GAS_BELOW_HU = -250.0
BONE_ABOVE_HU = 150.0
FOLLOW_MM = (4.0, 8.0, 12.0, 16.0, 20.0, 24.0)
MAX_BREAKS, STEP_ASIDE_MM = 1, 6.0
DILATED_RADIUS_MM = (2.6, 11.0)
WATER_FOR_MM, WATER_HU, GRID_MM = 21.0, (-12.0, 0.0, 24.0, 34.0), 1.25


@dataclass(frozen=True)
class Surroundings:
    rim: float  # the share of a thin ring around it that is not fat: a ureter's swollen wall
    urine: float  # the share of a wider ring that is as dark as water
    dilated_above: float  # the share of the next centimetres up on which a tube of water can be followed
    gas_mm: float  # to the nearest gas, so to the bowel
    bone_mm: float  # to the nearest dense thing that is larger than itself
    elongation: float  # its length over its width on its widest slice: plaque and clips are long
    fat: float  # the share of the wider ring that is fat
    urine_in_front: float  # the share of the ring's front that is as dense as this bladder's urine
    vessel_mm: float  # the radius of what is as dense as blood, and touches it both above and below
    water_above: float  # from 0 to 1, how much a tube of water leads up from it, even at a slant


def surroundings(mask: VoxelMask, volume: Volume, urine_hu: float = USUAL_URINE_HU) -> Surroundings:
    sizes_mm = voxel_mm(volume)
    box = box_around(mask, volume, (8, REACH_MM, REACH_MM))
    inside = within(mask, box)
    hu = _smooth(volume.hu[box], sizes_mm, 0.6)
    distance_mm = ndimage.distance_transform_edt(~inside, sizes_mm)
    widest = mask.widest_slice - box[0].start
    flat_mm = ndimage.distance_transform_edt(~inside[widest], sizes_mm[1:])
    step_mm = sizes_mm[1:].max()
    ring = hu[widest][(flat_mm > 1.4) & (flat_mm <= 1.8 + step_mm)]
    smooth = _smooth(np.minimum(volume.hu[box], 100), sizes_mm, 1.5)[widest]
    centre = np.argwhere(inside[widest]).mean(axis=0)
    rows_mm, columns_mm = (np.indices(smooth.shape) - centre[:, None, None]) * sizes_mm[1:, None, None]
    out_mm = np.hypot(rows_mm, columns_mm)
    in_front = smooth[(flat_mm > 4) & (flat_mm <= 12) & (rows_mm < -0.7 * out_mm)]
    above, below = (_slabs_beyond(mask, volume, box[1:], way, 1)[0] for way in (-1, 1))
    wide_ring = smooth[(flat_mm > 4) & (flat_mm <= 11)]
    dense, _ = ndimage.label(hu > BONE_ABOVE_HU)
    sizes = np.bincount(dense.ravel()) * sizes_mm.prod()
    sizes[[0, *np.unique(dense[inside])]] = 0
    spread = np.linalg.eigvalsh(
        np.cov((np.argwhere(inside[widest]) * sizes_mm[1:]).T, bias=True) + np.eye(2) * step_mm**2 / 12
    )
    return Surroundings(
        rim=_share(ring > FAT_BELOW_HU),
        urine=_share((wide_ring > URINE_HU[0]) & (wide_ring < URINE_HU[1])),
        dilated_above=_dilated_above(mask, volume),
        gas_mm=float(distance_mm[hu < GAS_BELOW_HU].min(initial=REACH_MM)),
        bone_mm=float(
            distance_mm[(sizes > max(300, inside.sum() * sizes_mm.prod()))[dense]].min(initial=REACH_MM)
        ),
        elongation=float(np.sqrt(spread[1] / spread[0])),
        fat=_share(wide_ring < FAT_BELOW_HU),
        urine_in_front=_share(np.abs(in_front - urine_hu) < URINE_SPREAD_HU),
        vessel_mm=min(_vessel_mm(slab, out_mm, sizes_mm[1:]) for slab in (above, below)),
        water_above=_water_above(mask, volume),
    )


def _slabs_beyond(mask: VoxelMask, volume: Volume, box: tuple[slice, ...], way: int, count: int) -> Image:
    """Slabs of about 3 mm above the mask (-1) or below it (1), nearest first, with calcium dimmed."""
    each = max(1, round(3 / voxel_mm(volume)[0]))
    end = mask.box[0].start if way < 0 else mask.box[0].stop - 1
    slices = np.clip(end + way * (each // 2 + 1 + np.arange(count * each)), 0, len(volume.hu) - 1)
    hu = np.clip(volume.hu[:, *box][slices], -200, 100)
    return as_image(hu.reshape(count, each, *hu.shape[1:]).mean(axis=1))


def _vessel_mm(slab: Image, out_mm: Floats, sizes_mm: Floats) -> float:
    """The largest disc of blood that reaches the candidate's middle."""
    blood = np.pad(_smooth(slab, sizes_mm, 1.0) > BLOOD_ABOVE_HU, 1)
    radii_mm = ndimage.distance_transform_edt(blood, sizes_mm)[1:-1, 1:-1]
    return float(radii_mm[out_mm <= radii_mm + 1].max(initial=0))


def _water_above(mask: VoxelMask, volume: Volume) -> float:
    """The mean, along the best path upwards, of how much each place is like the middle of a wide ureter."""
    sizes_mm = voxel_mm(volume)
    step_mm = sizes_mm[0] * max(1, round(3 / sizes_mm[0]))
    box, count = box_around(mask, volume, (0, 30, 30))[1:], max(2, round(WATER_FOR_MM / step_mm))
    slabs = _slabs_beyond(mask, volume, box, -1, count)
    rows, columns = np.maximum(np.rint(slabs.shape[1:] * sizes_mm[1:] / GRID_MM), 1).astype(int)
    centre = mask.indices[:, 1:].mean(axis=0) - [side.start for side in box]
    centre = (centre + 0.5) * (rows, columns) / slabs.shape[1:] - 0.5
    out_mm = np.hypot(*np.indices((rows, columns)) - centre[:, None, None]) * GRID_MM
    best = as_image(np.where(out_mm <= 1 + step_mm, 0, -count))
    for slab in slabs:
        best = as_image(cv2.dilate(best + _like_a_wide_ureter(resize(slab, (rows, columns))), _disc(step_mm)))
    return max(0.0, float(best.max()) / count)


def _like_a_wide_ureter(slab: Image) -> Image:
    """An even disc of water with fat near it. The bladder is wider, and the edge of an organ is uneven."""
    hu, smooth = (cv2.GaussianBlur(slab, (0, 0), sigma_mm / GRID_MM) for sigma_mm in (0.9, 1.6))
    lumen, around = _disc(2.6), _disc(9)
    mean = cv2.filter2D(hu, -1, lumen / lumen.sum())
    fat = cv2.filter2D(as_image(hu < -35), -1, around / around.sum())
    pools = cv2.dilate(cv2.erode(((smooth > -20) & (smooth < 27)).view(np.uint8), _disc(8)), _disc(11))
    return as_image(
        np.interp(mean, WATER_HU, (0, 1, 1, 0))
        * np.interp(mean - cv2.erode(hu, lumen), (20, 42), (1, 0))
        * np.interp(fat, (0.08, 0.28), (0, 1))
        * (pools == 0)
    )


def _disc(radius_mm: float) -> NDArray[np.uint8]:
    reach = int(radius_mm / GRID_MM)
    return np.asarray(np.hypot(*np.indices((2 * reach + 1,) * 2) - reach) * GRID_MM <= radius_mm, np.uint8)


def _dilated_above(mask: VoxelMask, volume: Volume) -> float:
    sizes_mm = voxel_mm(volume)
    box = box_around(mask, volume, (0, 40, 40))[1:]
    place = mask.indices[:, 1:].mean(axis=0) - [side.start for side in box]
    followed = 0
    for step, height_mm in enumerate(FOLLOW_MM):
        at = mask.corner[0] - max(1, round(height_mm / sizes_mm[0]))
        if at < 0 or step - followed > MAX_BREAKS:
            break
        slab = volume.hu[at : at + max(1, round(2.5 / sizes_mm[0])), *box].mean(axis=0)
        if (pool := _pool_near(place, slab, sizes_mm[1:])) is not None:
            place, followed = pool, followed + 1
    return followed / len(FOLLOW_MM)


def _pool_near(place: Floats, slab: Floats, sizes_mm: Floats) -> Floats | None:
    """A blocked ureter is a round pool in the fat. An artery is as round, but it is denser."""
    sharp, smooth = _smooth(slab, sizes_mm, 0.8), _smooth(slab, sizes_mm, 1.4)
    pools = (sharp > FAT_BELOW_HU) & (smooth < URINE_HU[1] + 4)
    radii_mm = ndimage.distance_transform_edt(pools, sizes_mm) - sizes_mm.min() / 2
    pixels = np.moveaxis(np.indices(slab.shape), 0, -1)
    near = np.linalg.norm((pixels - place) * sizes_mm, axis=-1) < STEP_ASIDE_MM
    peaks_mm = np.where(near & (radii_mm == ndimage.maximum_filter(radii_mm, 3)), radii_mm, 0)
    centre = np.unravel_index(peaks_mm.argmax(), slab.shape)
    radius_mm, out_mm = peaks_mm[centre], np.linalg.norm((pixels - centre) * sizes_mm, axis=-1)
    ring = (out_mm > radius_mm + 1) & (out_mm < radius_mm + 4.5)
    # A slice that only grazes the bowel or the uterus is as dark as water too, but has no sharp edge.
    edged = _share(sharp[ring] < smooth[centre] - 60) > 0.35
    is_pool = DILATED_RADIUS_MM[0] < radius_mm < DILATED_RADIUS_MM[1] and smooth[centre] > -5 and edged
    return np.array(centre, dtype=float) if is_pool else None


def _smooth(hu: NDArray[Any], sizes_mm: Floats, sigma_mm: float) -> Image:
    return as_image(ndimage.gaussian_filter(as_image(hu), sigma_mm / sizes_mm, mode="nearest"))


def _share(flags: Cells) -> float:
    return float(flags.mean()) if flags.size else 0.0
