"""How a result points to its source's slices and pixels, and to the results that it replaces."""

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import ComprehensiveSRStorage

from kubnode.dicom.read.ct.series import CtSeries
from kubnode.dicom.read.ct.slices import Frame
from kubnode.dicom.write.header import Header
from kubnode.dicom.write.origin import result_uid
from kubnode.geometry import Mask

_TOLERANCE_PX = 0.5
_TOLERANCE_SHARE = 0.001  # of the perimeter; keeps a staghorn's points within one DICOM element


def reference(frame: Frame) -> Dataset:
    """An item that points to one slice."""
    item = instance_reference(frame.sop_class, frame.uid)
    if frame.enhanced:
        item.ReferencedFrameNumber = frame.number
    return item


def instance_references(series: CtSeries) -> list[Dataset]:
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


def outline(mask: Mask) -> NDArray[np.float64]:
    """Column and row of each point, along the pixels' outer edges. The image's top left corner is 0, 0."""
    # OpenCV traces pixel centres. At twice the size, each lies next to one corner of a real pixel.
    doubled = np.repeat(np.repeat(mask.pixels.astype(np.uint8), 2, axis=0), 2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    corners = (np.asarray(max(contours, key=cv2.contourArea), dtype=np.int32) + 1) // 2
    tolerance = max(_TOLERANCE_PX, _TOLERANCE_SHARE * cv2.arcLength(corners, closed=True))
    points = cv2.approxPolyDP(corners, tolerance, closed=True).reshape(-1, 2)
    return np.asarray(np.vstack([points, points[:1]]) + np.array([mask.left, mask.top]), dtype=np.float64)
