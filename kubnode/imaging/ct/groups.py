"""Each frame of an enhanced CT, seen as if it were a classic slice with a header of its own."""

from collections.abc import Iterator

from pydicom import Dataset

from kubnode.imaging import tags

# Later ones override earlier ones.
_MACROS = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "CTImageFrameTypeSequence",
    "CTReconstructionSequence",
    "ContrastBolusUsageSequence",
    "FrameContentSequence",
    "IrradiationEventIdentificationSequence",
    "MultienergyCTCharacteristicsSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "PlaneOrientationSequence",
    "PlanePositionSequence",
)


def frame_headers(dataset: Dataset) -> Iterator[Dataset]:
    """One for each frame that the file describes."""
    per_frame = tags.items(dataset, "PerFrameFunctionalGroupsSequence")
    if not per_frame:
        yield dataset
        return
    shared = _flatten(dataset, *tags.items(dataset, "SharedFunctionalGroupsSequence"))
    for groups in per_frame[: tags.frame_count(dataset)]:
        yield _flatten(shared, groups)


def _flatten(header: Dataset, *groups: Dataset) -> Dataset:
    elements = dict(header.items())
    for group in groups:
        for macro in _MACROS:
            for item in tags.items(group, macro)[:1]:
                elements.update(item.items())
    return Dataset(elements)
