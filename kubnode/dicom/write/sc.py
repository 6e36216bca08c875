"""The Secondary Capture: the overlay picture, which every viewer can show."""

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.dicom import tags
from kubnode.dicom.read.ct.slices import Frame
from kubnode.dicom.syntaxes import CAPTURE_CLASSES
from kubnode.dicom.write.header import Header
from kubnode.dicom.write.origin import DEVICE, IMAGE_TYPE_MARK, MANUFACTURER
from kubnode.dicom.write.references import instance_reference, reference
from kubnode.report import text


def encode_capture(
    header: Header, overlay: NDArray[np.uint8], page: int = 0, shown: Frame | None = None
) -> Dataset:
    """Page 0 is the whole result. A further one is a key image of the slice that is `shown`."""
    source = header.stand_in()
    capture = hd.sc.SCImage(
        overlay,
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "F"),
        study_instance_uid=source.StudyInstanceUID,
        **header.arguments("sc", page),
    )
    # The picture has no patient orientation. A viewer's own side markers on it could be wrong.
    capture.PatientOrientation = []
    capture.ImageType = ["DERIVED", "SECONDARY", "OTHER", IMAGE_TYPE_MARK]
    capture.ConversionType = "WSD"
    capture.SecondaryCaptureDeviceManufacturer = MANUFACTURER
    capture.SecondaryCaptureDeviceManufacturerModelName = DEVICE
    capture.DerivationDescription = f"Drawn by the {DEVICE}. {text.RESEARCH_USE}"
    whole = instance_reference(source.SOPClassUID, source.SOPInstanceUID)
    capture.SourceImageSequence = [reference(shown) if shown else whole]
    capture.ImageComments = header.comments()
    if "LossyImageCompression" in source:
        capture.LossyImageCompression = source.LossyImageCompression
    if burned_in := burned_in_annotation(header.source):
        capture.BurnedInAnnotation = burned_in
    return header.finish(capture)


def burned_in_annotation(source: Dataset) -> str | None:
    """We add no patient detail, but the film may show some. A scanned one often does, and does not say so."""
    stated = tags.term(source, "BurnedInAnnotation")
    if stated in ("YES", "NO"):
        return stated
    return None if tags.text(source, "SOPClassUID") in CAPTURE_CLASSES else "NO"
