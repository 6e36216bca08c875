"""The public CT data, and the phantom, as slices and stacks to learn from."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.ct.preprocess import Map, window
from kubnode.dicom.read.ct.series import read_series
from kubnode.filters import Image, as_image, grow, resize
from kubnode.findings import Volume
from kubnode.phantom.ct import FIELD_MM, WHOLE_SPAN_MM
from kubnode.phantom.ct.body import UNENHANCED, body
from kubnode.phantom.ct.scanner import Physique, scan
from kubnode.phantom.ct.tract import urinary_tract

from ..common.errors import TrainingError
from ..data import ct
from .targets import TARGET_MM, TargetGrid, marks_between, stone_target, ureter_zone

SOURCE_MM = 1.6
# The pictures carry no spacing. These are what the size of their vertebrae suggests.
AXIAL_MM, CORONAL_MM = (0.8, 0.8), (1.15, 0.85)
SERIES = "kits-noncontrast"
SACRUM_SLICE, PELVIS_SCALE = 57.5, 1.08  # where its sacrum starts, and the standard pelvis over its own
STACK_MM = 5.0
_PREPARE = "add its data set with `kubnode train prepare`, and give that command's --out as --data"


@dataclass(frozen=True, eq=False)
class PublicSlice:
    name: str  # its path under the data folder
    patient: str
    part: str
    image: Path
    truth: Path | None  # a mask or, for a coronal slice, YOLO boxes

    @property
    def coronal(self) -> bool:
        return self.name.startswith("ct-coronal")

    def pixels(self) -> NDArray[np.uint8]:
        return _read_grey(self.image)

    def stones(self, pixels: NDArray[np.uint8]) -> NDArray[np.bool_]:
        """In a box, the stone is what is brightest."""
        if self.truth and not self.coronal:
            return _read_grey(self.truth) > 127
        stones = np.zeros(pixels.shape, dtype=bool)
        for line in self.truth.read_text(encoding="utf-8").splitlines() if self.truth else ():
            x, y, width, height = np.array(line.split()[1:5], dtype=float) * np.tile(pixels.shape[::-1], 2)
            box = np.s_[max(0, int(y - height / 2)) : int(y + height / 2) + 1,
                        max(0, int(x - width / 2)) : int(x + width / 2) + 1]  # fmt: skip
            stones[box] |= pixels[box] >= 0.85 * pixels[box].max()
        return stones


@dataclass(frozen=True, eq=False)
class Example:
    patient: str
    image: NDArray[np.uint8]  # at SOURCE_MM
    maps: NDArray[np.float16]  # at TARGET_MM
    coronal: bool
    marked: bool  # its kidneys are outlined
    enhanced: bool


@dataclass(frozen=True, eq=False)
class LabelledStack:
    images: Image  # at SOURCE_MM, STACK_MM apart
    maps: Image
    levels_mm: Image
    real: bool
    mimic_slices: tuple[int, ...] = ()  # with a real phlebolith or plaque beside a ureter


def public_slices(data: Path) -> list[PublicSlice]:
    split, found = ct.read_split(), []
    for folder, truth in (("ct-axial", "mask"), ("ct-coronal", "boxes")):
        index = data / folder / "index.csv"
        if not index.is_file():
            raise TrainingError(f"{index} is missing; {_PREPARE}")
        with index.open(encoding="utf-8-sig", newline="") as file:
            found += [
                PublicSlice(
                    f"{folder}/{row['file']}",
                    row["patient"],
                    split.get(row["patient"], ct.TRAINING),
                    data / folder / row["file"],
                    data / folder / row[truth] if row[truth] else None,
                )
                for row in csv.DictReader(file)
            ]
    _check_partial(found, data)
    return found


def _check_partial(slices: Sequence[PublicSlice], data: Path) -> None:
    """The recipe draws marked slices, and slices with stones, of each plane."""
    anatomy = ct.read_anatomy()
    marked = [item for item in slices if item.part == ct.TRAINING and item.truth and item.name in anatomy]
    for folder in ("ct-axial", "ct-coronal"):
        if not any(item.name.startswith(folder) for item in marked):
            raise TrainingError(
                f"{data / folder} has no training slice with a stone and anatomy labels; {_PREPARE}"
            )


def public_series(data: Path, name: str) -> Volume:
    files = sorted((data / "ct-series" / name).glob("*.dcm"))
    if not files:
        raise TrainingError(f"{data / 'ct-series' / name} holds no .dcm file; {_PREPARE}")
    return read_series(files).volume


def examples(slices: list[PublicSlice]) -> list[Example]:
    anatomy, kidneys = ct.read_anatomy(), patients_kidneys(slices)
    return [_example(item, anatomy.get(item.name), kidneys[item.patient]) for item in slices]


def patients_kidneys(slices: Sequence[PublicSlice]) -> dict[str, list[list[float]]]:
    """For each patient, the kidneys of all their marked slices."""
    anatomy = ct.read_anatomy()
    kidneys: dict[str, list[list[float]]] = defaultdict(list)
    for item in slices:
        kidneys[item.patient] += anatomy.get(item.name, {}).get("kidneys", [])
    return kidneys


def _example(item: PublicSlice, marks: ct.Marks | None, kidneys: list[list[float]]) -> Example:
    pixels = item.pixels()
    spacing_mm = CORONAL_MM if item.coronal else AXIAL_MM
    grid = TargetGrid((pixels.shape[0], pixels.shape[1]), spacing_mm)
    stones = resize(as_image(item.stones(pixels)), grid.shape) > 0
    maps = grid.draw(marks) if marks else grid.unknown()
    if not marks:  # Only what lies far from the patient's kidneys is known.
        if item.coronal:
            near = grow(np.broadcast_to(stones.any(axis=1, keepdims=True), stones.shape), 100 / TARGET_MM)
        else:
            near = grow((grid.radii(kidneys) < 1) | stones, 32 / TARGET_MM)
        maps[~near, : Map.ARTERY] = 0
    elif item.coronal:
        maps[..., Map.URETER] = np.where(grow(maps[..., Map.KIDNEY] == 1, 25 / TARGET_MM), np.nan, 0)
    maps[..., Map.STONE] = stone_target(stones)
    maps[(maps[..., Map.STONE] != 0) & (maps[..., Map.KIDNEY] == 0), Map.KIDNEY] = np.nan
    image = resize(pixels, (2 * grid.shape[0], 2 * grid.shape[1])).astype(np.uint8)
    return Example(
        item.patient, image, maps.astype(np.float16), item.coronal, bool(marks), item.truth is None
    )


def real_stack(volume: Volume) -> LabelledStack:
    keys = ct.series_marks(SERIES)
    grid = TargetGrid(volume.hu.shape[1:], volume.spacing_mm)
    maps = np.stack([grid.draw(marks_between(keys, at), every_ureter=True) for at in range(len(volume.hu))])
    maps[..., Map.STONE] = 0
    images = np.stack([resize(window(hu), (2 * grid.shape[0], 2 * grid.shape[1])) for hu in volume.hu])
    levels_mm = (np.arange(len(images)) - SACRUM_SLICE) * STACK_MM
    dense = np.stack([resize(as_image(hu > 200), grid.shape) > 0 for hu in volume.hu])
    mimics = np.flatnonzero((dense & (maps[..., Map.URETER] > 0.4)).any(axis=(1, 2)))
    levels_mm *= np.where(levels_mm > 0, PELVIS_SCALE, 1)
    return LabelledStack(images, maps, as_image(levels_mm), real=True, mimic_slices=tuple(mimics.tolist()))


def phantom_stack(rng: np.random.Generator) -> LabelledStack:
    """A second pelvis, and a man's, with a full bladder."""
    figure, size, kidney_hu = Physique.random(rng), round(FIELD_MM / SOURCE_MM), 1000
    levels_mm = np.arange(*WHOLE_SPAN_MM, STACK_MM)
    hu = scan(body(rng, UNENHANCED), figure, levels_mm, STACK_MM, SOURCE_MM, size)
    tract = scan(urinary_tract(kidney_hu), figure, levels_mm, STACK_MM, SOURCE_MM, size)
    maps = np.stack([_phantom_maps(alone, kidney_hu / 2) for alone in tract])
    return LabelledStack(window(hu), maps, as_image(levels_mm), real=False)


def _phantom_maps(tract: NDArray[np.int16], kidney_hu: float) -> Image:
    """From a slice of the urinary tract alone, in which the kidneys are made dense."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (15, 15))
    kidney = cv2.morphologyEx((tract > kidney_hu).astype(np.uint8), cv2.MORPH_CLOSE, disc) > 0
    rest = (tract > -45) & ~grow(kidney, 3)
    bladder = cv2.morphologyEx(rest.astype(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7), np.uint8)) > 0
    ureter = rest & ~grow(bladder, 2)
    maps = np.full((*tract.shape, Map.LEVEL), np.nan, dtype=np.float32)
    maps[..., Map.KIDNEY], maps[..., Map.BLADDER], maps[..., Map.STONE] = kidney, bladder, 0
    maps[..., Map.URETER] = ureter_zone(
        SOURCE_MM * as_image(cv2.distanceTransform((~ureter).astype(np.uint8), cv2.DIST_L2, 3)).clip(max=1e3)
    )
    return maps[::2, ::2]


def _read_grey(path: Path) -> NDArray[np.uint8]:
    pixels = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    if pixels is None:
        raise TrainingError(f"{path} cannot be read as a picture")
    return np.asarray(pixels, dtype=np.uint8)
