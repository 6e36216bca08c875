"""The public series that show a pelvis, with the project's labels. Imports no TensorFlow."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from kubnode.ct.anatomy import CtAnatomy, Floats, find_anatomy
from kubnode.ct.measure import mask_size
from kubnode.ct.networks import SliceNetwork
from kubnode.ct.preprocess import box_around, voxel_mm, within
from kubnode.datasets.nifti import read_volume
from kubnode.findings import Volume
from kubnode.geometry import VoxelMask

from ..data import ct
from . import corpus
from .embedding import PHLEBOLITH, STONE, TISSUE_HU, Donor, Places
from .examples import Focus, embedded_examples, own_examples

NIFTI = {
    name: f"ct-pelvis/{name}.nii.gz"
    for name in (
        *("pelvic-ref-003", "pelvic-ref-005", "pelvic-ref-002"),
        *("colonography-0518", "tcga-lihc-a10w", "tcga-sarc-a8vf"),
    )
} | {"stones-3mm": "ct-series/stones-3mm/ct.nii.gz"}
MIN_DONOR_HU = 500


@dataclass(frozen=True, eq=False)
class Pelvis:
    name: str  # each is another patient
    volume: Volume
    places: Places
    examples: list[Focus]  # its own candidates


def read_pelvises(data: Path, network: SliceNetwork) -> list[Pelvis]:
    """Those that the folder holds. Contrast does not matter here, since the gate is not applied."""
    held = {name: read_volume(data / file) for name, file in NIFTI.items() if (data / file).is_file()}
    held[corpus.SERIES] = corpus.public_series(data, corpus.SERIES)
    return [labelled(name, volume, network) for name, volume in held.items()]


def labelled(name: str, volume: Volume, network: SliceNetwork) -> Pelvis:
    anatomy, voxel = find_anatomy(volume, network.anatomy), np.ones((1, 1, 1), dtype=bool)
    labels = [(VoxelMask(corner, voxel), kind) for corner, kind in ct.read_foci(name).items()]
    return Pelvis(name, volume, labelled_places(name, anatomy), own_examples(name, anatomy, labels, network))


def all_examples(pelvises: list[Pelvis], network: SliceNetwork, copies: int, seed: int) -> list[Focus]:
    """Their own candidates, and what is embedded in copies of them."""
    cut = [donor for pelvis in pelvises for donor in donors(pelvis)]
    found = [one for pelvis in pelvises for one in pelvis.examples]
    for at, pelvis in enumerate(pelvises):
        print(f"embedding stones in {copies} copies of {pelvis.name}", file=sys.stderr, flush=True)
        found += embedded_examples(
            pelvis.name, pelvis.volume, pelvis.places, cut, network, copies, (at, seed)
        )
    return found


def donors(pelvis: Pelvis) -> Iterator[Donor]:
    volume = pelvis.volume
    for one in pelvis.examples:
        if one.kind in (STONE, PHLEBOLITH) and one.features and one.features.max_hu > MIN_DONOR_HU:
            box = box_around(one.mask, volume, 4)
            near = ndimage.binary_dilation(within(one.mask, box), np.ones((3, 3, 3)))
            excess = np.maximum(volume.hu[box] - TISSUE_HU, 0) * near
            # Between the middles of two thick slices, a stone is longer than its voxels say.
            size_mm = max(mask_size(one.mask, volume).long_axis_mm, voxel_mm(volume)[0])
            yield Donor(pelvis.name, excess, voxel_mm(volume), size_mm)


def labelled_places(name: str, anatomy: CtAnatomy) -> Places:
    marks, sizes_mm = sorted(ct.series_marks(name).items()), voxel_mm(anatomy.volume)

    def points(structure: str) -> Floats:
        voxels = [(at, y, x) for at, each in marks for x, y in each.get(structure, [])]
        return np.asarray(voxels * sizes_mm)

    marked = points("ureters")
    left = marked[:, 2] > marked[-2:, 2].mean()
    ellipses = [(at, *each["bladder"][0]) for at, each in marks if "bladder" in each]
    # The back wall of the lower half of the bladder, near the midline.
    wall = np.array(
        [(at, y + (long if 45 < degrees < 135 else short), x) for at, x, y, long, short, degrees in ellipses]
    )
    lowest = _each_mm(wall[np.argsort(-wall[:, 1])[:2]] * sizes_mm)
    kidneys = np.argwhere(ndimage.binary_erosion(anatomy.kidneys, iterations=2))
    return Places(
        ureters=[_each_mm(marked[~left]), _each_mm(marked[left])],
        bladder=np.concatenate([lowest + np.array([0, -4, across]) for across in (-10, -5, 0, 5, 10)]),
        kidneys=((kidneys + 0.5) * anatomy.voxels_per_cell - 0.5) * sizes_mm,
        arteries=(arteries := points("arteries"))[arteries[:, 0] >= marked[0, 0]],
    )


def _each_mm(points: Floats) -> Floats:
    points = points[np.argsort(points[:, 0])]
    depths = np.arange(points[0, 0], points[-1, 0] + 0.5)
    return np.column_stack([np.interp(depths, points[:, 0], axis) for axis in points.T])
