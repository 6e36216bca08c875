"""Reads the patient and study attributes so that two different values never give the same text.

pydicom puts U+FFFD in place of bytes that do not fit the declared character set, and keeps only that text
once an element has been read. Nothing here converts an element, so its bytes stay for the results to copy.
"""

from pydicom import Dataset
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.dataelem import RawDataElement
from pydicom.valuerep import TEXT_VR_DELIMS

from kubnode.dicom import tags

REPLACEMENT = "\ufffd"

_OWNER = ("StudyInstanceUID", "PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate")


def owner(header: Dataset) -> tuple[str, ...]:
    """Images that differ in this are never put together."""
    return tuple(
        exact_text(header, keyword).rstrip("^= " if keyword == "PatientName" else "") for keyword in _OWNER
    )


def exact_text(dataset: Dataset, keyword: str) -> str:
    """As `tags.text`, but a value that cannot be decoded keeps each byte above 127 as a lone surrogate."""
    content = stored_bytes(dataset, keyword)
    if content is None:
        return tags.text(dataset, keyword)
    if is_plain(text := content.decode("latin-1")):
        return text.lstrip(" ")
    try:
        text = decode_bytes(content, _encodings(dataset), TEXT_VR_DELIMS)
    except tags.MALFORMED:
        text = REPLACEMENT
    return (content.decode("ascii", "surrogateescape") if REPLACEMENT in text else text).strip(" ")


def is_plain(text: str) -> bool:
    """It has the same bytes in every character set."""
    return text.isascii() and "\x1b" not in text


def stored_bytes(dataset: Dataset, keyword: str) -> bytes | None:
    """The value as the file holds it, less its padding. None if it is absent, or is no longer bytes."""
    try:
        element = dataset.get_item(keyword)
    except tags.MALFORMED:
        return None
    return (element.value or b"").rstrip(b" \0") if isinstance(element, RawDataElement) else None


def _encodings(dataset: Dataset) -> list[str]:
    """Python's names for the character set of a dataset, or of an item that was read as part of one."""
    found = dataset.original_character_set or convert_encodings(character_set(dataset))
    return [found] if isinstance(found, str) else list(found)


def character_set(dataset: Dataset) -> list[str]:
    """The terms of its own Specific Character Set. Empty if it declares none."""
    terms = tags.text(dataset, "SpecificCharacterSet").split("\\")
    return terms if any(terms) else []
