"""The Segmentation: binary, uncompressed, on the source's grid, with one segment for each stone."""

from collections.abc import Sequence

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from kubnode.findings import AnyStone, Film
from kubnode.geometry import Mask, Shape
from kubnode.imaging.ct.series import Series
from kubnode.results import codes, wording
from kubnode.results.header import Header
from kubnode.results.origin import masks_seal, result_uid
from kubnode.results.planes import Section, place_frames

COLOUR = hd.color.CIELabColor.from_rgb(255, 176, 0)


def encode_film_segmentation(header: Header, film: Film) -> Dataset:
    masks = [stone.source_mask for stone in header.analysis.film_stones]
    segmentation = _encode(header, [(0, mask) for mask in masks], film.shape)
    segmentation.PatientOrientation = ""
    _suit_viewers(segmentation, film)
    return header.finish(segmentation)


def encode_series_segmentation(header: Header, series: Series) -> Dataset:
    """A frame for each stone on each slice that it touches, and no other."""
    sections = [
        Section(stone.number, index, mask)
        for stone in header.analysis.ct_stones
        for index, mask in reversed(series.source_masks(stone.mask).items())
    ]
    shape = series.frames[0].grid.shape
    segmentation = _encode(header, [(section.slice_index, section.mask) for section in sections], shape)
    place_frames(segmentation, series, sections)
    return header.finish(segmentation)


def _encode(header: Header, frames: Sequence[tuple[int, Mask]], shape: Shape) -> Dataset:
    """Each frame is a mask on the source slice of that index."""
    stones = header.analysis.stones
    bits = pack_masks([mask for _, mask in frames], shape)
    seal = masks_seal(bits)
    # highdicom would make several passes over the whole source for each stone. It lays out the frames for a
    # film of one pixel to a stone, and the real bits are put in afterwards.
    film = header.stand_in(8, len(stones))
    if header.series:  # whose own references are written with its frames
        film.SOPClassUID = SecondaryCaptureImageStorage
    segmentation = hd.seg.Segmentation(
        [film],
        np.tile(np.array([stone.number for stone in stones], dtype=np.uint16), (8, 1)),
        "BINARY",
        [_describe(header, stone, seal) for stone in stones],
        content_label="STONES",
        content_description=wording.RESEARCH_USE,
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


def pack_masks(masks: Sequence[Mask], shape: Shape) -> bytes:
    """One frame for each mask, at one bit a pixel, with no gap between frames (PS3.5 8.1.1)."""
    rows, columns = shape
    packed = np.zeros(2 * -(-len(masks) * rows * columns // 16), dtype=np.uint8)
    for frame, mask in enumerate(masks):
        band = Mask(0, mask.left, mask.pixels).on((mask.bottom - mask.top, columns))
        start, spare_bits = divmod((frame * rows + mask.top) * columns, 8)
        band_bytes = np.packbits(np.pad(band.ravel(), (spare_bits, 0)), bitorder="little")
        packed[start : start + band_bytes.size] |= band_bytes
    return packed.tobytes()


def _overlap(frames: Sequence[tuple[int, Mask]]) -> bool:
    places = [
        index << 32 | (np.argwhere(mask.pixels) + np.array([mask.top, mask.left])) @ [1 << 16, 1]
        for index, mask in frames
    ]
    flat = np.sort(np.concatenate(places))
    return bool(np.any(flat[1:] == flat[:-1]))


def _describe(header: Header, stone: AnyStone, seal: str) -> hd.seg.SegmentDescription:
    model = header.analysis.model
    name, tracking_uid = header.tracking(stone.number)
    algorithm = hd.AlgorithmIdentificationSequence(model.name, codes.ARTIFICIAL_INTELLIGENCE, model.version)
    algorithm[0].AlgorithmParameters = seal
    segment = hd.seg.SegmentDescription(
        stone.number,
        f"{name}: {wording.describe_site(stone)}",
        codes.ABNORMAL_STRUCTURE,
        codes.CALCULUS,
        "AUTOMATIC",
        algorithm,
        tracking_uid=tracking_uid,
        tracking_id=name,
        anatomic_regions=[codes.SITES[stone.site]],
        display_color=COLOUR,
    )
    if side := codes.laterality(stone):
        segment.AnatomicRegionSequence[0].AnatomicRegionModifierSequence = [
            hd.sr.CodedConcept.from_code(side)
        ]
    segment.SegmentDescription = (
        f"Size {wording.describe_measures(stone)}, score {wording.describe_score(stone)}."
    )
    return segment


def _suit_viewers(segmentation: Dataset, film: Film) -> None:
    shared = segmentation.SharedFunctionalGroupsSequence[0]
    # OHIF and dcmqi load no Segmentation without an orientation, though a radiograph has none.
    shared.PlaneOrientationSequence = hd.PlaneOrientationSequence("PATIENT", (1, 0, 0, 0, 1, 0))
    if film.spacing_mm:
        # A projection has no thickness, but highdicom cannot read back a spacing that comes without one.
        shared.PixelMeasuresSequence = hd.PixelMeasuresSequence(film.spacing_mm, slice_thickness=1)
    # Weasis and OHIF look for these only in the per-frame groups, from which highdicom lifts what is common.
    for keyword in ("SegmentIdentificationSequence", "DerivationImageSequence"):
        if common := shared.pop(keyword, None):
            for frame in segmentation.PerFrameFunctionalGroupsSequence:
                frame.add(common)
