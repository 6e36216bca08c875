"""What lies around a focus, in true HU: the signs by which a stone is told from what mimics one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from kubnode.analysis.ct.foci import box_around, voxel_mm, within
from kubnode.analysis.filters import Image, as_image
from kubnode.findings import Volume
from kubnode.geometry import VoxelMask

REACH_MM = 14.0
URINE_HU = (-15.0, 24.0)
FAT_BELOW_HU = -25.0
GAS_BELOW_HU = -250.0
BONE_ABOVE_HU = 150.0
FOLLOW_MM = (4.0, 8.0, 12.0, 16.0, 20.0, 24.0)
DILATED_MM2 = (18.0, 350.0)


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
    """A blocked ureter is a round pool in the fat. An artery is as round, but it is denser."""
    sizes_mm = voxel_mm(volume)
    box = box_around(mask, volume, (0, 32, 32))[1:]
    place = mask.indices[:, 1:].mean(axis=0) - [side.start for side in box]
    followed = 0
    for height_mm in FOLLOW_MM:
        if (at := mask.corner[0] - max(1, round(height_mm / sizes_mm[0]))) < 0:
            break
        slab = volume.hu[at : at + max(1, round(2.5 / sizes_mm[0])), *box].mean(axis=0, keepdims=True)
        hu = _calm(slab, sizes_mm, 0.9)[0]
        pools, _ = ndimage.label(
            ndimage.binary_opening(
                (hu > FAT_BELOW_HU) & (hu < URINE_HU[1]), iterations=max(1, round(1.6 / sizes_mm[1]))
            )
        )
        for number, part in enumerate(ndimage.find_objects(pools), start=1):
            pixels = np.argwhere(pools[part] == number) + [side.start for side in part]
            centre, area_mm2 = pixels.mean(axis=0), len(pixels) * sizes_mm[1:].prod()
            if np.hypot(*(centre - place) * sizes_mm[1:]) < 7 and DILATED_MM2[0] < area_mm2 < DILATED_MM2[1]:
                place, followed = centre, followed + 1
                break
    return followed / len(FOLLOW_MM)


def _calm(hu: np.ndarray, sizes_mm: np.ndarray, sigma_mm: float) -> Image:
    return as_image(ndimage.gaussian_filter(as_image(hu), sigma_mm / sizes_mm, mode="nearest"))


def _share(flags: np.ndarray) -> float:
    return float(flags.mean()) if flags.size else 0.0
