"""Where the frames of a CT's Segmentation lie: each on its source slice, with that slice's own geometry."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from kubnode.geometry import Mask
from kubnode.imaging.ct.series import Series
from kubnode.imaging.ct.slices import Frame
from kubnode.results.origin import result_uid
from kubnode.results.references import instance_references, reference

_DERIVATION = hd.sr.CodedConcept("113076", "DCM", "Segmentation")
_PURPOSE = hd.sr.CodedConcept("121322", "DCM", "Source image for image processing operation")
_DIMENSIONS = (
    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
    ("ImagePositionPatient", "PlanePositionSequence"),
)
_EVEN_MM = 0.02  # steps that differ by less are one spacing, rounded


class Section(NamedTuple):
    """One frame of a Segmentation."""

    number: int  # the segment's
    slice_index: int  # in the volume; 0 on a film
    masks: Sequence[Mask]  # on the source's pixels


def place_frames(segmentation: Dataset, series: Series, sections: Sequence[Section]) -> None:
    grid = series.frames[0].grid
    own_frame = result_uid(series.stack.series.series_uid, "frame of reference")
    segmentation.FrameOfReferenceUID = grid.frame_of_reference or own_frame
    segmentation.PositionReferenceIndicator = ""
    segmentation.ReferencedSeriesSequence[0].ReferencedInstanceSequence = instance_references(series)
    segmentation.pop("SourceImageSequence", None)  # each frame names its own
    organization = segmentation.DimensionOrganizationSequence[0].DimensionOrganizationUID
    segmentation.DimensionIndexSequence = [
        _item(
            DimensionOrganizationUID=organization,
            DimensionIndexPointer=Tag(keyword),
            FunctionalGroupPointer=Tag(group),
            DimensionDescriptionLabel=keyword,
        )
        for keyword, group in _DIMENSIONS
    ]
    segmentation.SharedFunctionalGroupsSequence = [
        _item(
            PlaneOrientationSequence=[_item(ImageOrientationPatient=_decimals(grid.orientation))],
            PixelMeasuresSequence=[_measures(series)],
        )
    ]
    from_the_feet = sorted({section.slice_index for section in sections}, reverse=True)
    ranks = {index: rank for rank, index in enumerate(from_the_feet, 1)}
    segmentation.PerFrameFunctionalGroupsSequence = [
        _groups(number, ranks[index], series.frames[index]) for number, index, _ in sections
    ]


def _measures(series: Series) -> Dataset:
    measures = _item(
        PixelSpacing=_decimals(series.frames[0].grid.spacing_mm),
        SliceThickness=_decimals([series.volume.thickness_mm]),
    )
    # With the empty frames left out, a reader cannot work this out for itself.
    if np.ptp(series.stack.steps_mm) < _EVEN_MM:
        measures.SpacingBetweenSlices = _decimals([round(float(np.mean(series.stack.steps_mm)), 6)])
    return measures


def _groups(number: int, rank: int, frame: Frame) -> Dataset:
    source = reference(frame)
    source.PurposeOfReferenceCodeSequence, source.SpatialLocationsPreserved = [_PURPOSE], "YES"
    return _item(
        DerivationImageSequence=[_item(SourceImageSequence=[source], DerivationCodeSequence=[_DERIVATION])],
        FrameContentSequence=[_item(DimensionIndexValues=[number, rank])],
        PlanePositionSequence=[_item(ImagePositionPatient=_decimals(frame.position_mm))],
        SegmentIdentificationSequence=[_item(ReferencedSegmentNumber=number)],
    )


def _item(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def _decimals(numbers: Iterable[float]) -> list[str]:
    return [format_number_as_ds(float(number)) for number in numbers]
