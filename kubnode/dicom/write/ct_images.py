"""A volume as a classic CT series, for sources that are not DICOM."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset
from pydicom.uid import CTImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

from kubnode.findings import Volume

_MAY_BE_EMPTY = (
    "PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime ReferringPhysicianName StudyID "
    "AccessionNumber Manufacturer PatientPosition PositionReferenceIndicator KVP"
)
_FIXED = dict.fromkeys(_MAY_BE_EMPTY.split(), "") | {
    "SpecificCharacterSet": "ISO_IR 192",
    "SOPClassUID": CTImageStorage,
    "Modality": "CT",
    "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
    "SeriesNumber": 1,
    "AcquisitionNumber": 1,
    "RescaleIntercept": 0,
    "RescaleSlope": 1,
    "RescaleType": "HU",
    "WindowCenter": 40,
    "WindowWidth": 400,
}


def ct_datasets(volume: Volume, header: Mapping[str, Any], identity: str) -> Iterator[Dataset]:
    """A Dataset for each slice, from the head down, ready to save. Every UID follows from `identity`."""
    row_mm, column_mm = volume.spacing_mm
    directions = [*volume.column_step_mm / column_mm, *volume.row_step_mm / row_mm]
    shared: dict[Any, Any] = {
        **_FIXED,
        "ImageOrientationPatient": _decimals(directions),
        "PixelSpacing": _decimals(volume.spacing_mm),
        "SliceThickness": _decimals([volume.thickness_mm])[0],
    }
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"):
        shared[keyword] = generate_uid(entropy_srcs=[keyword, identity])
    shared |= header
    for number, (pixels, corner) in enumerate(zip(volume.hu, volume.corners_mm, strict=True), start=1):
        dataset = Dataset()
        dataset.update(shared)
        dataset.SOPInstanceUID = generate_uid(entropy_srcs=[str(number), identity])
        dataset.InstanceNumber = number
        dataset.ImagePositionPatient = _decimals(corner)
        dataset.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
        dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
        dataset.preamble = bytes(128)
        yield dataset


def _decimals(numbers: ArrayLike) -> list[str]:
    return [format_number_as_ds(round(number, 7) + 0.0) for number in np.asarray(numbers, float).tolist()]
