"""Label Studio's own JSON export: rectangles, ellipses, keypoints, polygons and choices."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from kubnode.datasets.case import Extent, Label
from kubnode.datasets.errors import DatasetError, reading
from kubnode.datasets.exports.annotation import Annotation, Region, box, ellipse, label_of, turned
from kubnode.datasets.options import StoneClasses
from kubnode.datasets.pictures import PICTURE_SUFFIXES
from kubnode.geometry import Shape


def is_label_studio(content: object) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and "data" in first and "annotations" in first


def read_label_studio(
    path: Path, tasks: list[dict[str, Any]], stone_classes: StoneClasses
) -> list[Annotation]:
    """A task that was submitted with no stone is normal. Predictions and skipped tasks are no labels."""
    found = []
    for task in tasks:
        file_name = _image_of(task, path)
        done = [each for each in task["annotations"] if not each.get("was_cancelled")]
        done = [each for each in done if each.get("ground_truth")] or done
        with reading(where := f"{path}, {file_name}"):
            if len(done) > 1:
                raise DatasetError.at(
                    where, f"has {len(done)} annotations; keep one, or make one the ground truth"
                )
            if done:
                found.append(_annotation(path, file_name, done[0]["result"], stone_classes))
    return found


def _image_of(task: dict[str, Any], path: Path) -> str:
    texts = [value for value in task["data"].values() if isinstance(value, str)]
    pictures = [text for text in texts if any(suffix in text.lower() for suffix in PICTURE_SUFFIXES)]
    if "image" not in task["data"] and len(pictures) != 1:
        raise DatasetError.at(path, f"task {task.get('id')} does not name one image")
    return str(task["data"].get("image") or pictures[0])


def _annotation(
    path: Path, file_name: str, results: list[dict[str, Any]], stone_classes: StoneClasses
) -> Annotation:
    where, size, tags = f"{path}, {file_name}", None, []
    # A region whose label comes from a control of its own is several results with one ID.
    values: dict[object, dict[str, Any]] = defaultdict(dict)
    for number, result in enumerate(results):
        if "original_width" in result:
            size = int(result["original_height"]), int(result["original_width"])
            values[result.get("id", number)] |= result["value"]
        elif result.get("type") == "choices":
            tags += result["value"]["choices"]
    regions = []
    for value in values.values():
        names = [name for key in value if key.endswith("labels") for name in value[key]]
        if size and any(stone_classes.is_stone(name, path) for name in names or [""]):
            regions.append(_region(value, size, where))
    label = label_of(tags, where, stone_classes)
    if tags and not (label or values):
        raise DatasetError.at(where, f'"{tags[0]}" says neither stone nor normal; see --stone-class')
    return Annotation(path, file_name, tuple(regions), label or (None if regions else Label.NORMAL), size)


def _region(value: dict[str, Any], size: Shape, where: str) -> Region:
    """Its coordinates are percentages. A rectangle turns about its top left corner."""
    scale = np.array(size[::-1]) / 100
    if "points" in value:
        return Region.of(Extent.OUTLINE, np.array(value["points"]) * scale)
    if "x" not in value:
        raise DatasetError.at(
            where, "has a brush or another region that is not read; export it as a PNG mask"
        )
    at, degrees = np.array([value["x"], value["y"]]) * scale, float(value.get("rotation") or 0)
    if "height" in value:
        corners = box(*at, *(at + np.array([value["width"], value["height"]]) * scale))
    elif "radiusX" in value:
        corners = ellipse(at, np.array([value["radiusX"], value["radiusY"]]) * scale)
    else:
        return Region.of(Extent.POINT, at)
    return Region.of(Extent.BOX, turned(corners, degrees, at))
