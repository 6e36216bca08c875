"""What lies around a focus, in true HU: the signs by which a stone is told from what mimics one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.analysis.ct.foci import box_around, voxel_mm, within
from kubnode.analysis.ct.survey import Cells, Floats
from kubnode.analysis.filters import Image, as_image
from kubnode.findings import Volume
from kubnode.geometry import VoxelMask

REACH_MM = 14.0
URINE_HU = (-15.0, 24.0)
FAT_BELOW_HU = -25.0
GAS_BELOW_HU = -250.0
BONE_ABOVE_HU = 150.0
FOLLOW_MM = (4.0, 8.0, 12.0, 16.0, 20.0, 24.0)
MOST_BREAKS, STEP_ASIDE_MM = 1, 6.0
DILATED_RADIUS_MM = (2.6, 11.0)


@dataclass(frozen=True)
class Surroundings:
    rim: float  # the share of a thin ring around it that is not fat: a ureter's swollen wall
    urine: float  # the share of a wider ring that is as dark as water
    dilated_above: float  # the share of the next centimetres up on which a tube of water can be followed
    gas_mm: float  # to the nearest gas, so to the bowel
    bone_mm: float  # to the nearest dense thing that is larger than itself
    flatness: float  # its length over its width on its widest slice: plaque and clips are drawn out


def surroundings(mask: VoxelMask, volume: Volume) -> Surroundings:
    sizes_mm = voxel_mm(volume)
    box = box_around(mask, volume, (8, REACH_MM, REACH_MM))
    inside = within(mask, box)
    hu = _calm(volume.hu[box], sizes_mm, 0.6)
    distance_mm = ndimage.distance_transform_edt(~inside, sizes_mm)
    widest = mask.widest_slice - box[0].start
    flat_mm = ndimage.distance_transform_edt(~inside[widest], sizes_mm[1:])
    step_mm = sizes_mm[1:].max()
    ring = hu[widest][(flat_mm > 1.4) & (flat_mm <= 1.8 + step_mm)]
    smooth = _calm(np.minimum(volume.hu[box], 100), sizes_mm, 1.5)[widest]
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
        flatness=float(np.sqrt(spread[1] / spread[0])),
    )


def _dilated_above(mask: VoxelMask, volume: Volume) -> float:
    sizes_mm = voxel_mm(volume)
    box = box_around(mask, volume, (0, 40, 40))[1:]
    place = mask.indices[:, 1:].mean(axis=0) - [side.start for side in box]
    followed = 0
    for step, height_mm in enumerate(FOLLOW_MM):
        at = mask.corner[0] - max(1, round(height_mm / sizes_mm[0]))
        if at < 0 or step - followed > MOST_BREAKS:
            break
        slab = volume.hu[at : at + max(1, round(2.5 / sizes_mm[0])), *box].mean(axis=0)
        if (pool := _pool_near(place, slab, sizes_mm[1:])) is not None:
            place, followed = pool, followed + 1
    return followed / len(FOLLOW_MM)


def _pool_near(place: Floats, slab: Floats, sizes_mm: Floats) -> Floats | None:
    """A blocked ureter is a round pool in the fat. An artery is as round, but it is denser."""
    sharp, smooth = _calm(slab, sizes_mm, 0.8), _calm(slab, sizes_mm, 1.4)
    pools = (sharp > FAT_BELOW_HU) & (smooth < URINE_HU[1] + 4)
    radii_mm = ndimage.distance_transform_edt(pools, sizes_mm) - sizes_mm.min() / 2
    pixels = np.moveaxis(np.indices(slab.shape), 0, -1)
    near = np.linalg.norm((pixels - place) * sizes_mm, axis=-1) < STEP_ASIDE_MM
    peaks_mm = np.where(near & (radii_mm == ndimage.maximum_filter(radii_mm, 3)), radii_mm, 0)
    centre = np.unravel_index(peaks_mm.argmax(), slab.shape)
    radius_mm, out_mm = peaks_mm[centre], np.linalg.norm((pixels - centre) * sizes_mm, axis=-1)
    ring = (out_mm > radius_mm + 1) & (out_mm < radius_mm + 4.5)
    # A slice that only grazes the bowel or the womb is as dark as water too, but has no sharp edge.
    edged = _share(sharp[ring] < smooth[centre] - 60) > 0.35
    is_pool = DILATED_RADIUS_MM[0] < radius_mm < DILATED_RADIUS_MM[1] and smooth[centre] > -5 and edged
    return np.array(centre, dtype=float) if is_pool else None


def _calm(hu: NDArray[Any], sizes_mm: Floats, sigma_mm: float) -> Image:
    return as_image(ndimage.gaussian_filter(as_image(hu), sigma_mm / sizes_mm, mode="nearest"))


def _share(flags: Cells) -> float:
    return float(flags.mean()) if flags.size else 0.0
