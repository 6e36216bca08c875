"""A COCO file: polygons, run lengths, boxes and keypoints."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from kubnode.datasets.case import Extent, Label
from kubnode.datasets.errors import DatasetError, reading
from kubnode.datasets.exports.annotation import Annotation, Region, Runs, box, turned
from kubnode.datasets.options import StoneClasses


def is_coco(content: object) -> bool:
    return isinstance(content, dict) and "images" in content and "annotations" in content


def read_coco(path: Path, content: dict[str, Any], stone_classes: StoneClasses) -> list[Annotation]:
    """An image on which only other things are drawn has been read, and is normal."""
    classes = {str(category["id"]): str(category["name"]) for category in content.get("categories", ())}
    images = {str(image["id"]): image for image in content["images"]}
    regions: dict[str, list[Region | Runs]] = defaultdict(list)
    for annotation in content["annotations"]:
        if (image_id := str(annotation["image_id"])) not in images:
            raise DatasetError.at(path, f"an annotation is of image {image_id}, which is not listed")
        is_stone = stone_classes.is_stone(classes.get(str(annotation.get("category_id")), ""), path)
        with reading(where := f"{path}, {images[image_id]['file_name']}"):
            regions[image_id] += _regions(annotation, where) if is_stone else []
    return [
        Annotation(
            path,
            str(image["file_name"]),
            tuple(regions.get(image_id, ())),
            Label.NORMAL if regions.get(image_id) == [] else None,
            (int(image["height"]), int(image["width"])) if image.get("height") else None,
        )
        for image_id, image in images.items()
    ]


def _regions(annotation: dict[str, Any], where: str) -> list[Region | Runs]:
    segmentation, corners = annotation.get("segmentation"), None
    if isinstance(segmentation, dict):
        counts, (rows, columns) = segmentation["counts"], segmentation["size"]
        lengths = _unpack(counts) if isinstance(counts, str) else counts
        return [Runs(tuple(lengths), (rows, columns), down_columns=True)]
    if annotation.get("bbox"):
        left, top, width, height = map(float, annotation["bbox"])
        corners = box(left, top, left + width, top + height)
    if polygons := [each for each in segmentation or () if each]:
        outline = Region.of(Extent.OUTLINE, *polygons)
        if corners is None or not _is_the_box(outline, corners):
            return [outline]
    if points := [each[:2] for each in np.reshape(annotation.get("keypoints") or (), (-1, 3)) if each[2]]:
        return [Region.of(Extent.POINT, point) for point in points]
    if corners is None:
        raise DatasetError.at(where, "a stone has no outline, box or point")
    degrees = float((annotation.get("attributes") or {}).get("rotation") or 0)  # CVAT's
    return [Region.of(Extent.BOX, turned(corners, degrees, corners.mean(axis=0)))]


def _is_the_box(outline: Region, corners: np.typing.NDArray[np.float64]) -> bool:
    """Some converters write a box's corners as its polygon."""
    distances = np.abs(np.vstack(outline.polygons)[:, None] - corners).max(axis=2)
    return len(distances) <= 5 and bool((distances.min(axis=0) <= 1).all())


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
