"""A picture file as DICOM, so that it goes through the same pipeline as a film from a modality."""

from pathlib import Path

from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

from kubnode.analysis.bundle import file_sha256
from kubnode.datasets.pictures import read_grey


def wrap_image(path: Path, spacing_mm: float | None = None, patient: str | None = None) -> Dataset:
    """A Secondary Capture of the picture, ready to save. Raises DatasetError if it cannot be read.

    The same file and patient give the same UIDs. Nothing is claimed about which way the film lies.
    """
    pixels = read_grey(path)
    identity = [file_sha256(path), patient or ""]
    dataset = Dataset()
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        setattr(dataset, keyword, generate_uid(entropy_srcs=[keyword, *identity]))
    dataset.Modality = "DX"
    dataset.ConversionType = "WSD"
    dataset.PatientID = patient or ""
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize, generate_instance_uid=False)
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.preamble = bytes(128)
    if spacing_mm is not None:
        supply_spacing(dataset, spacing_mm)
    return dataset


def supply_spacing(dataset: Dataset, spacing_mm: float) -> None:
    """State a spacing in the attribute that counts last, so that a film's own spacing still wins."""
    if not dataset.get("NominalScannedPixelSpacing"):
        dataset.NominalScannedPixelSpacing = [format_number_as_ds(float(spacing_mm))] * 2
