"""All that is known of one focus, gathered from the networks and from its HU."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from kubnode.analysis.ct.foci import box_around, voxel_mm, within
from kubnode.analysis.ct.slices import SliceNetwork, read_anatomy
from kubnode.analysis.ct.surroundings import Surroundings, surroundings
from kubnode.analysis.ct.survey import CELL_MM, Cells, Floats, Survey
from kubnode.analysis.ct.view import CELL_PX, FRAME_SPACING_MM, Map, window
from kubnode.analysis.filters import resize
from kubnode.geometry import VoxelMask

FAR_MM = 30.0
NEAR_KIDNEY_MM, IN_A_KIDNEY = 15.0, 0.7
OUTLINE_SLAB_MM, OUTLINE_REACH_MM = 1.5, 13.0


@dataclass(frozen=True)
class Evidence:
    # From the networks.
    axial: float  # the logit that something dense here is a stone
    coronal: float | None  # the same, seen from the front; only near a kidney
    outlined: float  # how much it looks like a stone, from 0 to 1
    ureter: float  # how near the likeliest course of the ureter, from 0 to 1
    artery: float
    renal: bool  # in or near a kidney, or in what looks like one out of its place
    kidney_mm: float  # from the nearest kidney; 0 inside it
    bladder_mm: float
    level_mm: float  # below the top of the sacrum, on a standard body
    across_mm: float  # to the left of the midline
    # From its HU.
    max_hu: float
    volume_mm3: float
    neighbours: int  # other calcifications nearby
    around: Surroundings


def gather(mask: VoxelMask, seen: Survey, network: SliceNetwork, neighbours: int) -> Evidence:
    volume, voxels = seen.volume, mask.indices
    cell = seen.cells_of(voxels.mean(axis=0))
    slab = int(np.clip(round(cell[0]), 0, len(seen.hu) - 1))
    kidney_mm = _distance_mm(seen.kidneys, cell, seen)
    renal = kidney_mm < NEAR_KIDNEY_MM or seen.sample(seen.chances[..., Map.KIDNEY], voxels) > IN_A_KIDNEY
    # Above and below, the stone itself cannot sway the network's idea of where the ureter runs.
    nearby = np.clip(slab + np.arange(-2, 3), 0, len(seen.hu) - 1)
    courses = seen.chances[nearby, ..., Map.URETER].mean(axis=0)
    half = seen.across_mm[slab] * seen.sample(seen.across_mm, voxels) > 0
    here = float(ndimage.map_coordinates(courses, cell[1:, None], order=1, mode="nearest")[0])
    return Evidence(
        axial=seen.sample(seen.maps[..., Map.STONE], voxels),
        coronal=_coronal(cell, seen, network) if renal else None,
        outlined=_outlined(mask, seen, network),
        ureter=here / max(float(courses[half].max(initial=0)), 0.3),
        artery=seen.sample(seen.chances[..., Map.ARTERY], voxels),
        renal=renal,
        kidney_mm=kidney_mm,
        bladder_mm=_distance_mm(seen.bladder, cell, seen),
        level_mm=float(seen.levels_mm[slab]),
        across_mm=seen.sample(seen.across_mm, voxels),
        max_hu=float(volume.hu[mask.box][mask.voxels].max()),
        volume_mm3=float(len(voxels) * voxel_mm(volume).prod()),
        neighbours=neighbours,
        around=surroundings(mask, volume),
    )


def _distance_mm(organ: Cells, cell: Floats, seen: Survey) -> float:
    offsets_mm = (np.argwhere(organ) - cell) * (seen.slab_mm, CELL_MM, CELL_MM)
    beyond_mm = np.maximum(np.abs(offsets_mm) - np.divide((seen.slab_mm, CELL_MM, CELL_MM), 2), 0)
    return float(np.linalg.norm(beyond_mm, axis=1).min(initial=FAR_MM))


def _coronal(cell: Floats, seen: Survey, network: SliceNetwork) -> float | None:
    """The network has seen far more patients' kidneys from the front than from below."""
    length_mm = len(seen.images) * seen.slab_mm
    if length_mm < 100:
        return None
    row = int(np.clip(round((cell[1] + 0.5) * CELL_PX - 0.5), 0, seen.images.shape[1] - 1))
    height = round(length_mm / CELL_MM)
    front = resize(seen.images[:, row], (height * CELL_PX, seen.images.shape[2])).clip(0, 1)
    place = np.array([(cell[0] + 0.5) * height / len(seen.images) - 0.5, cell[2]])
    midline = seen.midline[int(np.clip(cell[0], 0, len(seen.midline) - 1))]
    centre = np.array([[max(0, place[0] * CELL_PX - 20 / FRAME_SPACING_MM), midline * CELL_PX]])
    logits = read_anatomy(network.anatomy, front[None], centre)[0, ..., Map.STONE]
    return float(ndimage.map_coordinates(logits, place[:, None], order=1, mode="nearest")[0])


def _outlined(mask: VoxelMask, seen: Survey, network: SliceNetwork) -> float:
    volume = seen.volume
    box = box_around(mask, volume, (0, OUTLINE_REACH_MM, OUTLINE_REACH_MM))
    inside = within(mask, box)
    densest = int(np.where(inside, volume.hu[box], 0).sum(axis=(1, 2)).argmax())
    at, reach = box[0].start + densest, int(OUTLINE_SLAB_MM / 2 / voxel_mm(volume)[0])
    image = window(volume.hu[max(0, at - reach) : at + reach + 1, *box[1:]].mean(axis=0))
    return float(network.outlines(image, volume.spacing_mm)[inside[densest]].max())
