"""The outlines of stones on one image: from a mask picture or a DICOM SEG."""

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
