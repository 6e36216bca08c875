"""Outlines from a COCO file: polygons, and the run lengths that brush tools export."""

import itertools
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kubnode.datasets.case import check_size
from kubnode.datasets.errors import DatasetError, reading
from kubnode.datasets.options import StoneClasses
from kubnode.geometry import Shape


@dataclass(frozen=True)
class CocoOutlines:
    path: Path
    file_name: str
    size: Shape | None  # of the picture that was annotated
    segmentations: tuple[Any, ...]

    def draw(self, shape: Shape) -> NDArray[np.bool_]:
        where = f"{self.path}, {self.file_name}"
        check_size(where, self.size or shape, shape)
        drawn = np.zeros(shape, dtype=bool)
        with reading(where):
            for segmentation in self.segmentations:
                if not segmentation:
                    raise DatasetError.at(where, "a stone has a box and no outline; export polygons")
                if isinstance(segmentation, dict):
                    check_size(where, tuple(segmentation["size"]), shape)
                    drawn |= _from_runs(segmentation["counts"], shape)
                elif not sum(_fill(drawn, np.reshape(polygon, (-1, 2))) for polygon in segmentation):
                    raise DatasetError.at(where, "a polygon covers no pixel of the film")
        return drawn


def read_coco(path: Path, stone_classes: StoneClasses) -> list[CocoOutlines]:
    """One entry for each image that has a stone. Other JSON files give none."""
    with reading(path):
        content = json.loads(path.read_bytes())
        if not (isinstance(content, dict) and "images" in content and "annotations" in content):
            return []
        classes = {category["id"]: str(category["name"]) for category in content.get("categories", ())}
        images = {image["id"]: image for image in content["images"]}
        segmentations = defaultdict(list)
        for annotation in content["annotations"]:
            if (image_id := annotation["image_id"]) not in images:
                raise DatasetError.at(path, f"an annotation is of image {image_id}, which is not listed")
            if stone_classes.is_stone(classes.get(annotation.get("category_id"), ""), path):
                segmentations[image_id].append(annotation.get("segmentation"))
        return [
            CocoOutlines(path, str(images[image_id]["file_name"]), _size(images[image_id]), tuple(found))
            for image_id, found in segmentations.items()
        ]


def _size(image: dict[str, Any]) -> Shape | None:
    return (int(image["height"]), int(image["width"])) if image.get("height") else None


def _fill(drawn: NDArray[np.bool_], corners: NDArray[Any]) -> int:
    """Set the pixels whose centres are inside, and count them.

    OpenCV's fill takes in the outline too, which adds a pixel to every diameter.
    """
    limits = drawn.shape[::-1]
    left, top = np.clip(np.floor(corners.min(axis=0)), 0, limits).astype(int)
    right, bottom = np.clip(np.ceil(corners.max(axis=0)), 0, limits).astype(int)
    ys, xs = np.arange(top, bottom) + 0.5, np.arange(left, right) + 0.5
    inside = np.zeros((len(ys), len(xs)), dtype=bool)
    for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, 1, axis=0), strict=True):
        if (crossed := (y0 <= ys) != (y1 <= ys)).any():
            inside[crossed] ^= xs >= (x0 + (ys[crossed, None] - y0) * (x1 - x0) / (y1 - y0))
    drawn[top:bottom, left:right] |= inside
    return int(np.count_nonzero(inside))


def _from_runs(counts: str | list[int], shape: Shape) -> NDArray[np.bool_]:
    """Runs go down the columns, and start with background."""
    runs = _unpack(counts) if isinstance(counts, str) else counts
    if sum(runs) != shape[0] * shape[1]:
        raise ValueError("its run lengths do not add up to the film's size")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape, order="F")


def _unpack(text: str) -> list[int]:
    """COCO's packing: five bits to a character, and from the fourth run on, the change from two before."""
    runs: list[int] = []
    codes = (ord(character) - 48 for character in text)
    for first in codes:
        run = 0
        for place, code in enumerate(itertools.chain([first], codes)):
            run |= (code & 0x1F) << 5 * place
            if not code & 0x20:
                run -= (code & 0x10) << 5 * place + 1
                break
        runs.append(run + runs[-2] if len(runs) > 2 else run)
    return runs
