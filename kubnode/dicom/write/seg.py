"""The Segmentation: binary, uncompressed, on the source's grid.

Each stone is a segment, and each segment takes a whole frame on each slice that it touches. Where that would
be too large, the stones of one place share a segment, and failing that they all do. A possible stone never
shares one with a probable stone.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.uid import SecondaryCaptureImageStorage
from pydicom.valuerep import format_number_as_ds

from kubnode.dicom.read.ct.series import CtSeries
from kubnode.dicom.read.ct.slices import Frame
from kubnode.dicom.write import codes
from kubnode.dicom.write.header import Header
from kubnode.dicom.write.origin import masks_seal, result_uid
from kubnode.dicom.write.references import instance_references, reference
from kubnode.findings import Film, Stone
from kubnode.geometry import Mask, Shape
from kubnode.report import text

COLOUR = hd.color.CIELabColor.from_rgb(255, 176, 0)
POSSIBLE_COLOUR = hd.color.CIELabColor.from_rgb(110, 190, 255)  # a segment cannot be dashed
MAX_PIXEL_BYTES = 32 * 2**20  # 18 frames of 4240 x 3480, or 1,024 of 512 x 512

Segment = Sequence[Stone]
Masks = Mapping[int, Mapping[int, Mask]]  # by the stone's number, then by the slice's index

_GROUPINGS: tuple[Callable[[Stone], object], ...] = (
    lambda stone: stone.number,
    lambda stone: (stone.site, codes.laterality(stone), stone.certainty),
    lambda stone: stone.certainty,
)

_DERIVATION = hd.sr.CodedConcept("113076", "DCM", "Segmentation")
_PURPOSE = hd.sr.CodedConcept("121322", "DCM", "Source image for image processing operation")
_DIMENSIONS = (
    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
    ("ImagePositionPatient", "PlanePositionSequence"),
)
_EVEN_MM = 0.02  # steps that differ by less are one spacing, rounded


def encode_film_segmentation(header: Header, film: Film) -> Dataset:
    masks = {stone.number: {0: stone.source_mask} for stone in header.analysis.film_stones}
    segmentation = _encode(header, *_divide(header.analysis.stones, masks, film.shape), film.shape)
    segmentation.PatientOrientation = ""
    _suit_viewers(segmentation, None if header.analysis.size_objection else film.spacing_mm)
    return header.finish(segmentation)


def encode_series_segmentation(header: Header, series: CtSeries) -> Dataset:
    masks = {stone.number: series.source_masks(stone.mask) for stone in header.analysis.ct_stones}
    shape = series.frames[0].grid.shape
    segments, sections = _divide(header.analysis.stones, masks, shape)
    segmentation = _encode(header, segments, sections, shape)
    place_frames(segmentation, series, sections)
    return header.finish(segmentation)


def _divide(stones: Sequence[Stone], masks: Masks, shape: Shape) -> tuple[list[Segment], list[SegmentFrame]]:
    """The finest segments that fit, and their frames."""
    for grouping in _GROUPINGS:
        groups = defaultdict(list)
        for stone in stones:
            groups[grouping(stone)].append(stone)
        segments: list[Segment] = list(groups.values())
        sections = [one for at, segment in enumerate(segments, 1) for one in _sections(at, segment, masks)]
        if len(sections) * shape[0] * shape[1] <= 8 * MAX_PIXEL_BYTES:
            break
    return segments, sections


def _sections(number: int, segment: Segment, masks: Masks) -> list[SegmentFrame]:
    by_slice = defaultdict(list)
    for stone in segment:
        for index, mask in masks[stone.number].items():
            by_slice[index].append(mask)
    return [SegmentFrame(number, index, by_slice[index]) for index in sorted(by_slice, reverse=True)]


def _encode(
    header: Header, segments: Sequence[Segment], frames: Sequence[SegmentFrame], shape: Shape
) -> Dataset:
    bits = pack_masks([frame.masks for frame in frames], shape)
    seal = masks_seal(bits)
    # highdicom would make several passes over the whole source for each segment. It lays out the frames for a
    # film of one pixel to a segment, and the real bits are put in afterwards.
    film = header.stand_in(8, len(segments))
    if header.series:  # whose own references are written with its frames
        film.SOPClassUID = SecondaryCaptureImageStorage
    segmentation = hd.seg.Segmentation(
        [film],
        np.tile(np.arange(1, len(segments) + 1, dtype=np.uint16), (8, 1)),
        "BINARY",
        [_describe(header, number, segment, seal) for number, segment in enumerate(segments, 1)],
        content_label="STONES",
        content_description=text.RESEARCH_USE,
        **header.arguments("seg"),
    )
    segmentation.NumberOfFrames, (segmentation.Rows, segmentation.Columns) = len(frames), shape
    segmentation.add_new("PixelData", "OB", bits)
    segmentation.SegmentsOverlap = "YES" if _overlap(frames) else "NO"
    segmentation.ContentCreatorName = ""
    segmentation.ImageComments = header.comments()
    for item in (*segmentation.DimensionOrganizationSequence, *segmentation.DimensionIndexSequence):
        item.DimensionOrganizationUID = result_uid(header.key, "dimensions")
    return segmentation


def pack_masks(frames: Sequence[Mask | Sequence[Mask]], shape: Shape) -> bytes:
    """The mask or masks of each frame, at one bit a pixel, with no gap between frames (PS3.5 8.1.1)."""
    rows, columns = shape
    packed = np.zeros(2 * -(-len(frames) * rows * columns // 16), dtype=np.uint8)
    for at, frame in enumerate(frames):
        for mask in [frame] if isinstance(frame, Mask) else frame:
            band = Mask(0, mask.left, mask.pixels).on((mask.bottom - mask.top, columns))
            start, spare_bits = divmod((at * rows + mask.top) * columns, 8)
            band_bytes = np.packbits(np.pad(band.ravel(), (spare_bits, 0)), bitorder="little")
            packed[start : start + band_bytes.size] |= band_bytes
    return packed.tobytes()


def _overlap(frames: Sequence[SegmentFrame]) -> bool:
    places, numbers = [], []
    for number, index, masks in frames:
        for mask in masks:
            pixels = np.argwhere(mask.pixels) + np.array([mask.top, mask.left])
            places.append(index << 32 | pixels @ [1 << 16, 1])
            numbers.append(np.full(len(pixels), number))
    flat = np.concatenate(places)
    order = np.argsort(flat)
    return bool(np.any((np.diff(flat[order]) == 0) & (np.diff(np.concatenate(numbers)[order]) != 0)))


def _describe(header: Header, number: int, stones: Segment, seal: str) -> hd.seg.SegmentDescription:
    model, first = header.analysis.model, stones[0]
    algorithm = hd.AlgorithmIdentificationSequence(model.name, codes.ARTIFICIAL_INTELLIGENCE, model.version)
    algorithm[0].AlgorithmParameters = seal
    one_place = len({(stone.site, codes.laterality(stone)) for stone in stones}) == 1
    name, tracking_uid = header.tracking(first) if len(stones) == 1 else (None, None)
    segment = hd.seg.SegmentDescription(
        number,
        f"{name}: {text.describe_site(first)}" if name else text.describe_group(stones, one_place),
        codes.ABNORMAL_STRUCTURE,
        codes.CALCULUS,
        "AUTOMATIC",
        algorithm,
        tracking_uid=tracking_uid,
        tracking_id=name,
        anatomic_regions=[codes.SITES[first.site]] if one_place else None,
        display_color=POSSIBLE_COLOUR if text.is_possible(first) else COLOUR,
    )
    if one_place and (side := codes.laterality(first)):
        segment.AnatomicRegionSequence[0].AnatomicRegionModifierSequence = [
            hd.sr.CodedConcept.from_code(side)
        ]
    measures = f"Size {text.describe_measures(first)}, score {text.describe_score(first)}."
    segment.SegmentDescription = (
        " ".join([measures, *text.describe_alternative(first)]) if name else text.SHARED_SEGMENT
    )
    return segment


def _suit_viewers(segmentation: Dataset, spacing_mm: tuple[float, float] | None) -> None:
    shared = segmentation.SharedFunctionalGroupsSequence[0]
    # OHIF and dcmqi load no Segmentation without an orientation, though a radiograph has none.
    shared.PlaneOrientationSequence = hd.PlaneOrientationSequence("PATIENT", (1, 0, 0, 0, 1, 0))
    if spacing_mm:
        # A projection has no thickness, but highdicom cannot read back a spacing that comes without one.
        shared.PixelMeasuresSequence = hd.PixelMeasuresSequence(spacing_mm, slice_thickness=1)
    # Weasis and OHIF look for these only in the per-frame groups, from which highdicom lifts what is common.
    for keyword in ("SegmentIdentificationSequence", "DerivationImageSequence"):
        if common := shared.pop(keyword, None):
            for frame in segmentation.PerFrameFunctionalGroupsSequence:
                frame.add(common)


class SegmentFrame(NamedTuple):
    """One frame of a Segmentation."""

    number: int  # the segment's
    slice_index: int  # in the volume; 0 on a film
    masks: Sequence[Mask]  # on the source's pixels


def place_frames(segmentation: Dataset, series: CtSeries, sections: Sequence[SegmentFrame]) -> None:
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


def _measures(series: CtSeries) -> Dataset:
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
