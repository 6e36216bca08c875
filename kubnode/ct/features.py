"""The features of one candidate: what the networks say of it, and what lies around it in HU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.ct.anatomy import CELL_MM, Cells, CtAnatomy, Floats
from kubnode.ct.candidates import CtCandidate
from kubnode.ct.networks import SliceNetwork, read_anatomy
from kubnode.ct.preprocess import CELL_PX, FRAME_SPACING_MM, Map, box_around, voxel_mm, window, within
from kubnode.filters import Image, as_image, resize
from kubnode.findings import Volume
from kubnode.geometry import VoxelMask

FAR_MM = 30.0
OUTLINE_SLAB_MM, OUTLINE_REACH_MM = 1.5, 13.0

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
    elongation: float  # its length over its width on its widest slice: plaque and clips are long


@dataclass(frozen=True)
class Features:
    # From the networks.
    axial: float  # the logit that something dense here is a stone
    coronal: float | None  # the same, from the front; only near a kidney
    outlined: float  # how much it looks like a stone, from 0 to 1
    ureter: float  # how near the likeliest course of the ureter, from 0 to 1
    artery: float
    renal: bool  # in or near a kidney, which may be ectopic
    kidney_mm: float  # from the nearest kidney; 0 inside it
    bladder_mm: float
    level_mm: float  # below the top of the sacrum, on a standard body
    across_mm: float  # to the left of the midline
    # From its HU.
    max_hu: float
    volume_mm3: float
    neighbours: int  # other calcifications nearby
    around: Surroundings


def extract_features(candidate: CtCandidate, anatomy: CtAnatomy, network: SliceNetwork) -> Features:
    mask, scoring = candidate.mask, network.settings.scoring
    volume, voxels = anatomy.volume, mask.indices
    cell = anatomy.cells_of(voxels.mean(axis=0))
    slab = int(np.clip(round(cell[0]), 0, len(anatomy.hu) - 1))
    kidney_mm = _distance_mm(anatomy.kidneys, cell, anatomy)
    renal = (
        kidney_mm < scoring.renal_max_mm
        or anatomy.sample(anatomy.probabilities[..., Map.KIDNEY], voxels) > scoring.renal_min_probability
    )
    # Slabs above and below count too, since there the stone cannot bias the ureter's map.
    nearby = np.clip(slab + np.arange(-2, 3), 0, len(anatomy.hu) - 1)
    courses = anatomy.probabilities[nearby, ..., Map.URETER].mean(axis=0)
    half = anatomy.across_mm[slab] * anatomy.sample(anatomy.across_mm, voxels) > 0
    here = float(ndimage.map_coordinates(courses, cell[1:, None], order=1, mode="nearest")[0])
    return Features(
        axial=anatomy.sample(anatomy.maps[..., Map.STONE], voxels),
        coronal=_coronal(cell, anatomy, network) if renal else None,
        outlined=_outlined(mask, anatomy, network),
        ureter=here / max(float(courses[half].max(initial=0)), 0.3),
        artery=anatomy.sample(anatomy.probabilities[..., Map.ARTERY], voxels),
        renal=renal,
        kidney_mm=kidney_mm,
        bladder_mm=_distance_mm(anatomy.bladder, cell, anatomy),
        level_mm=float(anatomy.levels_mm[slab]),
        across_mm=anatomy.sample(anatomy.across_mm, voxels),
        max_hu=float(volume.hu[mask.box][mask.voxels].max()),
        volume_mm3=float(len(voxels) * voxel_mm(volume).prod()),
        neighbours=candidate.neighbours,
        around=surroundings(mask, volume),
    )


def _distance_mm(organ: Cells, cell: Floats, anatomy: CtAnatomy) -> float:
    offsets_mm = (np.argwhere(organ) - cell) * (anatomy.slab_mm, CELL_MM, CELL_MM)
    beyond_mm = np.maximum(np.abs(offsets_mm) - np.divide((anatomy.slab_mm, CELL_MM, CELL_MM), 2), 0)
    return float(np.linalg.norm(beyond_mm, axis=1).min(initial=FAR_MM))


def _coronal(cell: Floats, anatomy: CtAnatomy, network: SliceNetwork) -> float | None:
    """The network was trained on far more patients' kidneys in coronal slices than in axial ones."""
    length_mm = len(anatomy.images) * anatomy.slab_mm
    if length_mm < 100:
        return None
    row = int(np.clip(round((cell[1] + 0.5) * CELL_PX - 0.5), 0, anatomy.images.shape[1] - 1))
    height = round(length_mm / CELL_MM)
    front = resize(anatomy.images[:, row], (height * CELL_PX, anatomy.images.shape[2])).clip(0, 1)
    place = np.array([(cell[0] + 0.5) * height / len(anatomy.images) - 0.5, cell[2]])
    midline = anatomy.midline[int(np.clip(cell[0], 0, len(anatomy.midline) - 1))]
    centre = np.array([[max(0, place[0] * CELL_PX - 20 / FRAME_SPACING_MM), midline * CELL_PX]])
    logits = read_anatomy(network.anatomy, front[None], centre)[0, ..., Map.STONE]
    return float(ndimage.map_coordinates(logits, place[:, None], order=1, mode="nearest")[0])


def _outlined(mask: VoxelMask, anatomy: CtAnatomy, network: SliceNetwork) -> float:
    volume = anatomy.volume
    box = box_around(mask, volume, (0, OUTLINE_REACH_MM, OUTLINE_REACH_MM))
    inside = within(mask, box)
    densest = int(np.where(inside, volume.hu[box], 0).sum(axis=(1, 2)).argmax())
    at, reach = box[0].start + densest, int(OUTLINE_SLAB_MM / 2 / voxel_mm(volume)[0])
    image = window(volume.hu[max(0, at - reach) : at + reach + 1, *box[1:]].mean(axis=0))
    return float(network.outlines(image, volume.spacing_mm)[inside[densest]].max())


def surroundings(mask: VoxelMask, volume: Volume) -> Surroundings:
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
