"""A picture or a NIfTI file as DICOM, so that it goes through the same pipeline as a modality's images."""

from pathlib import Path

from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

from kubnode.datasets.nifti import read_volume
from kubnode.datasets.pictures import read_grey
from kubnode.dicom.read.film import read_spacing
from kubnode.dicom.write.ct_images import ct_datasets
from kubnode.inference.bundle import file_sha256


def wrap_image(path: Path, spacing_mm: float | None = None) -> Dataset:
    """A Secondary Capture of the picture, ready to save. Raises DatasetError if it cannot be read.

    The same file gives the same UIDs. Nothing is claimed about which way the film lies.
    """
    pixels = read_grey(path)
    digest = file_sha256(path)
    dataset = Dataset()
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
        setattr(dataset, keyword, generate_uid(entropy_srcs=[keyword, digest]))
    dataset.Modality = "DX"
    dataset.ConversionType = "WSD"
    dataset.PatientID = ""
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize, generate_instance_uid=False)
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.preamble = bytes(128)
    if spacing_mm is not None:
        supply_spacing(dataset, spacing_mm)
    return dataset


def wrap_nifti(path: Path) -> list[Dataset]:
    """An axial CT image for each slice, from the head down. Otherwise as `wrap_image`."""
    volume = read_volume(path)
    return list(ct_datasets(volume, {"PatientID": ""}, file_sha256(path)))


def supply_spacing(dataset: Dataset, spacing_mm: float) -> None:
    """A film's own spacing wins."""
    if read_spacing(dataset).spacing_mm is None:
        dataset.NominalScannedPixelSpacing = [format_number_as_ds(float(spacing_mm))] * 2
