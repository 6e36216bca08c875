"""How a result points to its source's slices, and to the reports that it replaces."""

from pydicom import Dataset
from pydicom.uid import ComprehensiveSRStorage

from kubnode.imaging.ct.series import Series
from kubnode.imaging.ct.slices import Frame
from kubnode.results.header import Header
from kubnode.results.origin import result_uid


def reference(frame: Frame) -> Dataset:
    """An item that points to one slice."""
    item = instance_reference(frame.sop_class, frame.uid)
    if frame.enhanced:
        item.ReferencedFrameNumber = frame.number
    return item


def instance_references(series: Series) -> list[Dataset]:
    """An item for each instance that was analysed."""
    classes = {frame.uid: frame.sop_class for frame in series.frames}
    return [instance_reference(sop_class, uid) for uid, sop_class in classes.items()]


def instance_reference(sop_class: str, uid: str) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class, uid
    return item


def evidence(header: Header, source: Dataset) -> list[Dataset]:
    """highdicom insists on seeing each image that the content refers to."""
    images, series = {source.SOPInstanceUID: source}, header.series
    shown = [index for stone in header.analysis.ct_stones for index in stone.mask.sections]
    for index in (*shown, *(key.index for key in header.analysis.key_slices)):
        if series and (frame := series.frames[index]).uid not in images:
            image = images[frame.uid] = Dataset()
            image.StudyInstanceUID, image.SeriesInstanceUID = (
                source.StudyInstanceUID,
                source.SeriesInstanceUID,
            )
            image.SOPClassUID, image.SOPInstanceUID = frame.sop_class, frame.uid
    return list(images.values())


def predecessors(header: Header, study_uid: str) -> list[Dataset]:
    """Never one that was filed elsewhere: that may be another patient's."""
    return [
        hierarchy(
            study_uid,
            result_uid(earlier.key, "sr series"),
            [instance_reference(ComprehensiveSRStorage, result_uid(earlier.key, "sr"))],
        )
        for earlier in header.analysis.replaces
        if "sr" in earlier.kinds and earlier.study_uid == study_uid and not earlier.only_if_pixels
    ]


def hierarchy(study_uid: str, series_uid: str, instances: list[Dataset]) -> Dataset:
    study, series = Dataset(), Dataset()
    series.SeriesInstanceUID, series.ReferencedSOPSequence = series_uid, instances
    study.StudyInstanceUID, study.ReferencedSeriesSequence = study_uid, [series]
    return study
