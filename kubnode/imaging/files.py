"""From a file to a dataset."""

from pathlib import Path

import pydicom
from pydicom import Dataset, uid

from kubnode.imaging import tags
from kubnode.imaging.errors import Unreadable

_PREAMBLE_BYTES = 128
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")  # with which a file without a preamble starts


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_PREAMBLE_BYTES + 4)
    return start[_PREAMBLE_BYTES:] == b"DICM" or start.startswith(_FIRST_GROUPS)


def read_file(path: Path, *, header_only: bool = False) -> Dataset:
    """Read a DICOM file, with or without its file header."""
    try:
        if not is_dicom(path):
            raise Unreadable("The file is not DICOM." if path.stat().st_size else "The file is empty.")
    except OSError as error:
        raise Unreadable(f"The file cannot be opened: {error.strerror}.") from error
    try:
        dataset = pydicom.dcmread(path, force=True, stop_before_pixels=header_only)
        if not dataset:
            # pydicom drops all that it has read when compressed pixels end early. The header still says
            # whose film it was.
            dataset = pydicom.dcmread(path, force=True, stop_before_pixels=True)
    except tags.MALFORMED as error:
        raise Unreadable("The file is truncated or damaged: its header cannot be read.") from error
    if not tags.text(dataset.file_meta, "TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _syntax_as_read(dataset)
    return dataset


def _syntax_as_read(dataset: Dataset) -> uid.UID:
    implicit, little_endian = dataset.original_encoding
    if implicit:
        return uid.ImplicitVRLittleEndian
    return uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
