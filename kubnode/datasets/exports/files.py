"""Which of a folder's files are exports, and which image a name in one of them means."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from kubnode.datasets.errors import Problems, reading
from kubnode.datasets.exports import yolo
from kubnode.datasets.exports.annotation import Annotation
from kubnode.datasets.exports.coco import is_coco, read_coco
from kubnode.datasets.exports.cvat import read_cvat
from kubnode.datasets.exports.label_studio import is_label_studio, read_label_studio
from kubnode.datasets.exports.table import TABLES, read_places
from kubnode.datasets.options import StoneClasses

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's


def may_be_an_export(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".xml", ".txt") or path.name.lower() in TABLES + yolo.CLASS_FILES


def read_exports(paths: Sequence[Path], stone_classes: StoneClasses, problems: Problems) -> list[Annotation]:
    """Those that list their images by name."""
    found = []
    for path in paths:
        with problems.gathering():
            if path.name.lower() in TABLES:
                found += read_places(path, stone_classes, problems)
            elif path.suffix.lower() == ".xml":
                found += read_cvat(path, stone_classes)
            elif path.suffix.lower() == ".json":
                found += _read_json(path, stone_classes)
    return found


def _read_json(path: Path, stone_classes: StoneClasses) -> list[Annotation]:
    with reading(path):
        content = json.loads(path.read_bytes())
        if is_coco(content):
            return read_coco(path, content, stone_classes)
        return read_label_studio(path, content, stone_classes) if is_label_studio(content) else []


def read_yolo_files(
    paths: Sequence[Path],
    images_of: Callable[[Path], list[Path]],
    stone_classes: StoneClasses,
    problems: Problems,
) -> Iterator[tuple[Annotation, list[Path]]]:
    """Each with the images that it fits. Text files are reports or lists, unless there is a sign of YOLO."""
    class_files = {path.parent: path for path in paths if path.name.lower() in yolo.CLASS_FILES}
    texts = [path for path in paths if path.suffix.lower() == ".txt" and path not in class_files.values()]
    with_rows = set(filter(yolo.starts_with_a_row, texts))
    if not (with_rows or class_files):
        return
    classes: dict[Path | None, yolo.Classes | None] = {None: None}
    for path in texts:
        images = images_of(path)
        if images or path in with_rows:
            with problems.gathering():
                nearest = next(
                    (class_files[folder] for folder in path.parents if folder in class_files), None
                )
                if nearest and nearest not in classes:
                    classes[nearest] = yolo.read_classes(nearest)
                annotation = yolo.read_yolo(path, classes[nearest], stone_classes)
                yield replace(annotation, file_name=images[0].name) if images else annotation, images


def without_upload_prefix(name: str) -> str:
    folder, slash, last = name.rpartition("/")
    return folder + slash + _UPLOAD_PREFIX.sub("", last)


def as_paths(written: str) -> list[str]:
    """What a tool's address for an image may be as a path in the dataset, the longest first."""
    address = unquote(
        written.replace("\\", "/").partition("?d=")[2] or written.replace("\\", "/").partition("?")[0]
    )
    parts = [part for part in address.split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def as_names(written: str) -> list[str]:
    """Its bare name, if the folder is the tool's own. Another folder may tell patients apart."""
    paths = as_paths(written)
    if paths and (_UPLOAD_PREFIX.match(paths[-1]) or paths[0] == f"images/{paths[-1]}"):
        return [paths[-1], without_upload_prefix(paths[-1])]
    return []
