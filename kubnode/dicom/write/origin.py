"""The marks by which the node recognises its own results when a PACS sends them back."""

import hashlib
import re
from uuid import UUID

import numpy as np
from pydicom import Dataset
from pydicom.uid import UID

from kubnode.dicom import tags

MANUFACTURER = "kubnode"
DEVICE = "kubnode stone finder"
IMAGE_TYPE_MARK = "KUBNODE_RESULT"

_UUID_MARK = b"KUBn"
_DEVICE_KEYWORDS = (
    "ManufacturerModelName",
    "SecondaryCaptureDeviceManufacturerModelName",
    "DerivationDescription",
)


def result_uid(key: str, role: str) -> UID:
    """The UID of one part of a result, such as "seg" or "seg series". The same key gives the same UID.

    It is a version 8 UUID (PS3.5 B.2) that starts with our mark.
    """
    content = bytearray(_UUID_MARK + hashlib.sha256(f"{key} {role}".encode()).digest()[:12])
    content[6] = content[6] & 0x0F | 0x80
    content[8] = content[8] & 0x3F | 0x80
    return UID(f"2.25.{UUID(bytes=bytes(content)).int}")


def is_own_result(header: Dataset) -> bool:
    """Any one mark is enough: an archive may renumber, de-identify, or put its own name on an object."""
    uids = [tags.text(header, "SOPInstanceUID"), tags.text(header, "SeriesInstanceUID")]
    uids += [
        tags.text(item, "ReferencedSOPInstanceUID") for item in tags.items(header, "SourceImageSequence")
    ]
    return (
        any(map(_is_result_uid, uids))
        or IMAGE_TYPE_MARK in tags.term(header, "ImageType")
        or any(DEVICE.upper() in tags.term(header, keyword) for keyword in _DEVICE_KEYWORDS)
    )


def masks_seal(packed_bits: bytes) -> str:
    """What a Segmentation records of its own masks, among the parameters of each segment's algorithm."""
    return f"kubnode masks sha256={hashlib.sha256(packed_bits.rstrip(bytes(1))).hexdigest()}"


def is_unedited_segmentation(segmentation: Dataset) -> bool:
    """True for a Segmentation whose masks are still those that the model drew, whoever saved it last."""
    parameters = " ".join(
        tags.text(algorithm, "AlgorithmParameters")
        for segment in tags.items(segmentation, "SegmentSequence")
        for algorithm in tags.items(segment, "SegmentationAlgorithmIdentificationSequence")
    )
    if "kubnode masks" not in parameters:
        return False
    return masks_seal(np.packbits(segmentation.pixel_array, bitorder="little").tobytes()) in parameters


def _is_result_uid(uid: str) -> bool:
    match = re.fullmatch(r"2\.25\.(\d{1,39})", uid)
    if not match or int(match[1]) >> 128:
        return False
    uuid = UUID(int=int(match[1]))
    return uuid.version == 8 and uuid.bytes.startswith(_UUID_MARK)
