"""YOLO's text files, one for each image, and the file that names their classes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from kubnode.datasets.case import Extent, Label
from kubnode.datasets.errors import DatasetError, reading
from kubnode.datasets.exports.annotation import Annotation, Region, box
from kubnode.datasets.options import StoneClasses
from kubnode.datasets.tables import read_text

CLASS_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names", "_darknet.labels")

_ROW = re.compile(r"\s*\d+(\.0+)?([ \t]+-?[\d.,]+([eE][-+]?\d+)?){4,}\s*$", re.MULTILINE)
_BEYOND_THE_EDGE = 0.05  # tools let a box hang over it


@dataclass(frozen=True)
class Classes:
    names: Mapping[int, str]
    keypoints: bool = False  # each row is a box, followed by its keypoints


def starts_with_a_row(path: Path) -> bool:
    return bool(_ROW.match(read_text(path)))


def read_classes(path: Path) -> Classes:
    if path.suffix.lower() not in (".yaml", ".yml"):
        return Classes(dict(enumerate(line.strip() for line in read_text(path).strip().splitlines())))
    with reading(path):
        # The base loader leaves a class named "no" or "1" as text.
        content = yaml.load(read_text(path), yaml.BaseLoader)
        names = content["names"]
        numbered = names.items() if isinstance(names, dict) else enumerate(names)
        return Classes({int(number): str(name) for number, name in numbered}, "kpt_shape" in content)


def read_yolo(path: Path, classes: Classes | None, stone_classes: StoneClasses) -> Annotation:
    """A file with no stone declares its image normal, as an empty mask does."""
    regions = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        if not _ROW.fullmatch(line):
            raise DatasetError.at(
                where, "is no YOLO row: a class, the centre's x and y, the width and height"
            )
        with reading(where):
            kind, *values = (float(cell.replace(",", ".")) for cell in line.split())
        if _is_stone(int(kind), classes, stone_classes, path):
            regions.append(_region(values[:4] if classes and classes.keypoints else values, where))
    return Annotation(path, path.name, tuple(regions), None if regions else Label.NORMAL, relative=True)


def _is_stone(kind: int, classes: Classes | None, stone_classes: StoneClasses, path: Path) -> bool:
    if classes is None:
        if kind and not stone_classes.any_chosen:
            raise DatasetError.at(
                path,
                f"class {kind} has no name; add classes.txt, or give a stone's number with --stone-class",
            )
        return stone_classes.is_stone(str(kind), path)
    if kind not in classes.names:
        raise DatasetError.at(path, f"has class {kind}, but only {len(classes.names)} are named, from 0")
    return stone_classes.is_stone(classes.names[kind], path)


def _region(values: Sequence[float], where: str) -> Region:
    if len(values) % 2:
        raise DatasetError.at(where, "ends with a confidence, so it is a model's prediction and no label")
    if not all(-_BEYOND_THE_EDGE <= value <= 1 + _BEYOND_THE_EDGE for value in values):
        raise DatasetError.at(where, "has a value outside 0 to 1; YOLO gives shares of the width and height")
    if len(values) == 4:
        x, y, width, height = values
        return Region.of(Extent.BOX, box(x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    # Four corners are a rotated box, or a box in a segmentation export, which may repeat the first.
    corners = set(zip(values[::2], values[1::2], strict=True))
    return Region.of(Extent.BOX if len(corners) == 4 else Extent.OUTLINE, values)
