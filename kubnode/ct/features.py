"""The features of one candidate: what the networks say of it, and what lies around it in HU."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from kubnode.ct.anatomy import CELL_MM, Cells, CtAnatomy, Floats
from kubnode.ct.candidates import CtCandidate
from kubnode.ct.course import Course, cell_mm
from kubnode.ct.networks import SliceNetwork, read_anatomy
from kubnode.ct.preprocess import CELL_PX, FRAME_SPACING_MM, Map, box_around, voxel_mm, window, within
from kubnode.ct.surroundings import Surroundings, surroundings
from kubnode.filters import resize
from kubnode.findings import Side
from kubnode.geometry import VoxelMask

FAR_MM = 30.0
OUTLINE_SLAB_MM, OUTLINE_REACH_MM = 1.5, 13.0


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
    # From the expected course of the ureter on its side.
    course_mm: float
    behind_course_mm: float
    lateral_to_course_mm: float
    below_junction_mm: float  # negative above the ureters' junction with the bladder
    # From its HU.
    max_hu: float
    volume_mm3: float
    neighbours: int  # other calcifications nearby
    calcifications: int  # the same, further out, and only the dense ones
    around: Surroundings


def extract_features(
    candidate: CtCandidate, anatomy: CtAnatomy, course: Course, network: SliceNetwork
) -> Features:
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
    across_mm = anatomy.sample(anatomy.across_mm, voxels)
    half = anatomy.across_mm[slab] * across_mm > 0
    place = cell * cell_mm(anatomy)
    offset = course.offset_mm(place, Side.LEFT if across_mm > 0 else Side.RIGHT)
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
        across_mm=across_mm,
        course_mm=FAR_MM if offset is None else float(np.linalg.norm(offset)),
        behind_course_mm=0.0 if offset is None else float(offset[1]),
        lateral_to_course_mm=0.0 if offset is None else float(offset[2] * np.sign(across_mm)),
        below_junction_mm=float(place[0] - course.junction_mm),
        max_hu=float(volume.hu[mask.box][mask.voxels].max()),
        volume_mm3=float(len(voxels) * voxel_mm(volume).prod()),
        neighbours=candidate.neighbours,
        calcifications=candidate.calcifications,
        around=surroundings(mask, volume, course.urine_hu),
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
