"""The frozen CT test sets, as datasets for `kubnode evaluate`."""

from __future__ import annotations

import csv
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.datasets.nifti import read_nifti, read_volume
from kubnode.findings import Side, Site, Volume
from kubnode.geometry import VoxelMask
from kubnode.phantom.ct import make_ct_phantom
from kubnode.phantom.ct.scanner import add_noise
from kubnode.phantom.ct.tract import CtPhantomStone, add_stone
from kubnode.phantom.stones import StonePlan

from ..data import ct
from . import corpus
from .targets import marks_between

Places = dict[tuple[Site, Side | None], NDArray[np.float64]]  # slice, row and column
Case = tuple[str, str, Volume, Sequence[CtPhantomStone]]  # its name and its patient come first

SEED = 2024
SIZES_MM = {Site.KIDNEY: (3, 12), Site.URETER: (3, 9), Site.BLADDER: (6, 25)}
KIDNEYS, BLADDER = {Side.RIGHT: 2, Side.LEFT: 3}, 21  # in the organ masks of stones-3mm
URETERIC_STONE = (49, 49, 52)  # a voxel of the one stone of stones-3mm that lies outside its kidneys
LOW_DOSE_HU = 35
ABOUT = {
    "slices": "Real axial slices of patients kept out of training. These are figures for each slice.",
    "embedded": "Simulated stones embedded in two real series. The shipped scorers learnt from stones-3mm.",
    "phantoms": "Phantoms with ellipsoids of known size, at 0.6 to 3 mm slices. Nothing here is a patient.",
}


def write_slices(data: Path, out: Path, part: str = ct.TEST) -> None:
    chosen = [item for item in corpus.public_slices(data) if item.part == part and not item.coronal]
    rows = []
    for item in chosen:
        files = {"images": item.image} | ({"masks": item.truth} if item.truth else {})
        for folder, file in files.items():
            (out / folder).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, out / folder / file.name)
        mask, label = (f"masks/{item.truth.name}", "stone") if item.truth else ("", "normal")
        rows.append((f"images/{item.image.name}", mask, label, item.patient))
    _describe(out, rows, ABOUT["slices"])


def write_embedded(data: Path, out: Path) -> None:
    _write_series(out, _embedded(data, np.random.default_rng(SEED)), ABOUT["embedded"])


def write_phantoms(out: Path) -> None:
    _write_series(out, _phantoms(np.random.default_rng(SEED)), ABOUT["phantoms"])


def _embedded(data: Path, rng: Generator) -> Iterator[Case]:
    folder = data / "ct-series" / "stones-3mm"
    whole, organs = read_volume(folder / "ct.nii.gz"), read_nifti(folder / "organs.nii.gz").stored
    _erase_own_stones(whole.hu, organs)
    places = _marked("stones-3mm", whole, "ureters", Site.URETER)
    for side, value in KIDNEYS.items():
        places[Site.KIDNEY, side] = np.argwhere(ndimage.distance_transform_edt(organs == value) > 3).astype(
            float
        )
    pool = np.argwhere(ndimage.distance_transform_edt(organs == BLADDER) > 3).astype(float)
    places[Site.BLADDER, None] = pool[pool[:, 1] > np.quantile(pool[:, 1], 0.9)]  # Stones sink to the back.
    for copy in range(16):
        yield f"stones-3mm-{copy:02}", "stones-3mm", *_embed(whole, places, rng)

    upper = corpus.public_series(data, "hcc-noncontrast")
    places = _marked("hcc-noncontrast", upper, "ureters", Site.URETER)
    places |= _marked("hcc-noncontrast", upper, "calyces", Site.KIDNEY)
    for copy in range(6):
        volume, stones = _embed(upper, places, rng)
        if copy % 2:
            add_noise(volume.hu, LOW_DOSE_HU, volume.spacing_mm[0], rng)
        yield f"hcc-noncontrast-{copy:02}", "hcc-noncontrast", volume, stones


def _erase_own_stones(hu: NDArray[np.int16], organs: NDArray[np.generic]) -> None:
    """So that every stone in a copy is an embedded one. Its plaque and phleboliths stay."""
    dense, _ = ndimage.label(hu > 100, np.ones((3, 3, 3)))
    own = {*np.unique(dense[np.isin(organs, list(KIDNEYS.values()))]), dense[URETERIC_STONE]} - {0}
    hu[np.isin(dense, list(own))] = 30


def _marked(series: str, volume: Volume, structure: str, site: Site) -> Places:
    keys = {at: marks for at, marks in ct.series_marks(series).items() if structure in marks}
    points = np.array(
        [(at, y, x) for at in range(min(keys), max(keys) + 1) for x, y in marks_between(keys, at)[structure]]
    )
    on_the_left = points[:, 2] > volume.hu.shape[2] / 2
    return {(site, Side.RIGHT): points[~on_the_left], (site, Side.LEFT): points[on_the_left]}


def _embed(volume: Volume, places: Places, rng: Generator) -> tuple[Volume, list[CtPhantomStone]]:
    """One stone in each organ. Half of those in a ureter get a swollen wall; none gets a dilated ureter."""
    hu, voxel_mm, stones = volume.hu.copy(), np.array([volume.slabs_mm[0], *volume.spacing_mm]), []
    for (site, side), points in places.items():
        plan = _plan(site, side, rng)
        centre, shape = rng.choice(points) + rng.uniform(-0.5, 0.5, 3), rng.integers(2**31)
        if site is Site.URETER and rng.random() < 0.5:
            wall = replace(plan, long_axis_mm=plan.long_axis_mm + 5, hu=30)
            add_stone(hu, wall, centre, voxel_mm, np.random.default_rng(shape))
        stones.append(add_stone(hu, plan, centre, voxel_mm, np.random.default_rng(shape)))
    return replace(volume, hu=hu), stones


def _plan(site: Site, side: Side | None, rng: Generator) -> StonePlan:
    return StonePlan(site, side, rng.uniform(*SIZES_MM[site]), along=rng.random(), hu=rng.uniform(400, 1300))


def _phantoms(rng: Generator) -> Iterator[Case]:
    organs = [*((site, side) for site in (Site.KIDNEY, Site.URETER) for side in Side), (Site.BLADDER, None)]
    for seed, slice_mm in enumerate((0.6, 1.0, 1.0, 1.5, 2.0, 2.0, 2.5, 3.0, 3.0, 3.0), start=SEED):
        phantom = make_ct_phantom(
            seed, [_plan(*organ, rng) for organ in organs], slice_mm, span_mm=(-190, 150)
        )
        yield f"{slice_mm}mm-{seed}", str(seed), phantom.volume, phantom.stones


def _write_series(out: Path, cases: Iterator[Case], about: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    rows, truths = [], []
    for name, patient, volume, stones in cases:
        file, mask = f"{name}.nii", f"{name}_mask.nii.gz"
        _save(volume.hu, volume, out / file)
        _save(_painted([stone.mask for stone in stones], volume), volume, out / mask)
        rows.append((file, mask, "stone", patient))
        truths += [(file, at, one.site, one.long_axis_mm, one.volume_mm3) for at, one in enumerate(stones, 1)]
    _write_table(out / "stones.csv", ("file", "value", "site", "long_axis_mm", "volume_mm3"), truths)
    _describe(out, rows, about)


def _painted(masks: Sequence[VoxelMask], volume: Volume) -> NDArray[np.uint8]:
    values = np.zeros(volume.hu.shape, np.uint8)
    for value, mask in enumerate(masks, start=1):
        values[mask.box][mask.voxels] = value
    return values


def _save(voxels: NDArray[np.generic], volume: Volume, path: Path) -> None:
    steps = [volume.column_step_mm, volume.row_step_mm, volume.corners_mm[1] - volume.corners_mm[0]]
    affine = np.eye(4)
    affine[:3] = np.column_stack([*steps, volume.corners_mm[0]]) * [[-1], [-1], [1]]
    nibabel.save(nibabel.Nifti1Image(voxels.T, affine), path)  # type: ignore[no-untyped-call]


def _describe(out: Path, rows: Sequence[Sequence[object]], about: str) -> None:
    _write_table(out / "index.csv", ("file", "mask", "label", "patient"), rows)
    (out / "about.txt").write_text(about + "\n", encoding="utf-8")


def _write_table(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
