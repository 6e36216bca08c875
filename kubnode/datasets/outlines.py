"""The outlines of stones on one image: from a mask picture, a DICOM SEG or a COCO file."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.datasets.case import check_size
from kubnode.datasets.errors import DatasetError, reading
from kubnode.datasets.options import StoneClasses
from kubnode.datasets.pictures import read_paint
from kubnode.dicom import tags
from kubnode.dicom.read.files import read_file
from kubnode.dicom.write.origin import is_unedited_segmentation
from kubnode.geometry import Mask, Shape

LARGEST_SHARE = 0.25  # of a film that stones can cover
_HIGHEST_NUMBER = 63  # whole values up to this number the stones; higher ones are brightness

SEGMENTATION_CLASSES = ("1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7")  # and label map


@dataclass(frozen=True)
class MaskPicture:
    path: Path

    def draw(self, shape: Shape) -> NDArray[np.bool_]:
        paint = read_paint(self.path)
        check_size(self.path, (paint.shape[0], paint.shape[1]), shape)
        drawn = paint > 0
        if drawn.any():
            box = Mask.of(drawn).box
            drawn[box] = paint[box] > _edge_level(paint[box])
        if (share := np.count_nonzero(drawn) / drawn.size) > LARGEST_SHARE:
            raise DatasetError.at(
                self.path, f"covers {share:.0%} of its film; a mask shows stones bright on black"
            )
        return drawn


def _edge_level(paint: NDArray[Any]) -> float:
    """Half of the faintest solid paint: soft edges are cut at their middle, and no class is lost."""
    peak = float(paint.max())
    if peak <= _HIGHEST_NUMBER and paint.dtype.kind != "f":
        return 0
    levels, square = paint.astype(np.float32), np.ones((3, 3), np.uint8)
    solid = levels[cv2.erode(levels, square) == cv2.dilate(levels, square)]
    above_jpeg_ripple = solid[solid > peak / 10]
    return float(above_jpeg_ripple.min(initial=peak)) / 2


@dataclass(frozen=True)
class SegOutlines:
    path: Path
    source_uid: str  # the film's SOP Instance UID
    patient_id: str
    frames: tuple[int, ...]  # those that lie on this film
    stone_segments: frozenset[int]
    unedited: bool  # the model's own output, which is no label

    def draw(self, shape: Shape) -> NDArray[np.bool_]:
        drawn = np.zeros(shape, dtype=bool)
        with reading(self.path):
            seg = read_file(self.path)
            check_size(self.path, (int(seg.Rows), int(seg.Columns)), shape)
            frames = seg.pixel_array.reshape(-1, *shape)
            for number in self.frames:
                for _, pixels in segments_in(seg, number, frames[number], self.stone_segments):
                    drawn |= pixels
        return drawn


def read_seg(path: Path, stone_classes: StoneClasses) -> list[SegOutlines]:
    """One entry for each film that the SEG lies on."""
    with reading(path):
        seg = read_file(path)
        stones = stone_segments(seg, path, stone_classes)
        frames: dict[str, list[int]] = {}
        for number in range(int(tags.number(seg, "NumberOfFrames") or 1)):
            sources = set(_frame_sources(seg, number, path)) or set(_series_sources(seg))
            if len(sources) != 1:
                raise DatasetError.at(path, f"does not say which one film its frame {number + 1} lies on")
            frames.setdefault(sources.pop(), []).append(number)
        patient_id, unedited = tags.text(seg, "PatientID"), is_unedited_segmentation(seg)
    return [SegOutlines(path, uid, patient_id, tuple(on), stones, unedited) for uid, on in frames.items()]


def stone_segments(seg: Dataset, path: Path, stone_classes: StoneClasses) -> frozenset[int]:
    return frozenset(
        int(segment.SegmentNumber)
        for segment in seg.SegmentSequence
        if stone_classes.is_stone(
            tags.text(segment, "SegmentLabel"),
            path,
            coded_as=tags.meanings(segment, "SegmentedPropertyTypeCodeSequence"),
        )
    )


def segments_in(
    seg: Dataset, number: int, frame: NDArray[Any], wanted: frozenset[int]
) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    """Each of the wanted segments that this frame can hold, with its pixels."""
    if seg.SegmentationType == "LABELMAP":
        yield from ((segment, frame == segment) for segment in wanted - {0})
    elif (
        segment := macro(seg, number, "SegmentIdentificationSequence")[0].ReferencedSegmentNumber
    ) in wanted:
        yield int(segment), frame > (tags.number(seg, "MaximumFractionalValue") or 1) / 2


def macro(seg: Dataset, frame: int, keyword: str) -> list[Dataset]:
    """A functional group's items: the frame's own, or else the shared ones."""
    groups = tags.items(seg, "PerFrameFunctionalGroupsSequence")[frame : frame + 1]
    groups += tags.items(seg, "SharedFunctionalGroupsSequence")
    return next(filter(None, (tags.items(group, keyword) for group in groups)), [])


def _frame_sources(seg: Dataset, frame: int, path: Path) -> Iterator[str]:
    for derivation in macro(seg, frame, "DerivationImageSequence"):
        for source in tags.items(derivation, "SourceImageSequence"):
            if tags.text(source, "SpatialLocationsPreserved") in ("NO", "REORIENTED_ONLY"):
                raise DatasetError.at(path, "was drawn on a turned or resampled copy of its film")
            yield tags.text(source, "ReferencedSOPInstanceUID")


def _series_sources(seg: Dataset) -> Iterator[str]:
    for series in tags.items(seg, "ReferencedSeriesSequence"):
        for source in tags.items(series, "ReferencedInstanceSequence"):
            yield tags.text(source, "ReferencedSOPInstanceUID")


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
