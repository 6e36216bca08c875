"""Tolerant reading of a header: a value that cannot be parsed counts as absent."""

import math
import re
import struct
import zlib
from datetime import date
from functools import cache, lru_cache
from typing import Any

from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence
from pydicom.tag import Tag
from pydicom.valuerep import STR_VR

from kubnode.dicom.memory import raise_if_lack_of_memory

# What pydicom raises on malformed bytes. It parses an element on first use, so any look-up may raise.
MALFORMED = (
    AttributeError,
    BytesLengthException,
    EOFError,
    InvalidDicomError,
    LookupError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)

_tag = cache(Tag)  # a look-up by keyword is several times slower, above all of what is absent
_PLAIN_VRS = {*STR_VR, "US"}
_PLAIN_BYTES = re.compile(rb"[^\x1b\x80-\xff]+")  # these read the same in every character set
_PLAIN_LENGTH = 128


def values(dataset: Dataset, keyword: str) -> list[Any]:
    try:
        if (raw := dataset.get_item(_tag(keyword))) is None:
            return []
        plain = None
        if isinstance(raw, RawDataElement) and raw.value and len(raw.value) <= _PLAIN_LENGTH:
            plain = _plain_values(keyword, raw.VR, raw.value, raw.is_little_endian)
        return _listed(dataset[raw.tag].value) if plain is None else list(plain)
    except MALFORMED as error:
        raise_if_lack_of_memory(error)
        return []


def text(dataset: Dataset, keyword: str) -> str:
    """The whole value, with backslashes between its parts."""
    return "\\".join(map(str, values(dataset, keyword))).strip(" \0")


def term(dataset: Dataset, keyword: str) -> str:
    """A code string, which some senders write in lower case."""
    return text(dataset, keyword).upper()


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Every value, or none if one of them is no finite number."""
    try:
        found = [float(str(value).replace(",", ".")) for value in values(dataset, keyword)]
    except ValueError:
        return []
    return found if all(map(math.isfinite, found)) else []


def number(dataset: Dataset, keyword: str) -> float | None:
    return next(iter(numbers(dataset, keyword)), None)


def frame_count(dataset: Dataset) -> int:
    return max(int(number(dataset, "NumberOfFrames") or 1), 1)


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    return [item for item in values(dataset, keyword) if isinstance(item, Dataset)]


def meanings(dataset: Dataset, keyword: str) -> str:
    """The words of a code sequence, in upper case."""
    return " ".join(term(item, "CodeMeaning") for item in items(dataset, keyword))


def day(dataset: Dataset, keyword: str) -> date | None:
    """A date, with or without the separators of older devices."""
    match = re.fullmatch(r"([12]\d{3})[-./]?(\d\d)[-./]?(\d\d)", text(dataset, keyword))
    try:
        return date(*map(int, match.groups())) if match else None
    except ValueError:
        return None


@lru_cache(maxsize=1024)
def _plain_values(keyword: str, vr: str | None, content: bytes, is_little_endian: bool) -> list[Any] | None:
    """None if they depend on the rest of the header. The slices of a series share nearly all their values."""
    if (vr or dictionary_VR(_tag(keyword))) not in _PLAIN_VRS or not _PLAIN_BYTES.fullmatch(content):
        return None
    raw = RawDataElement(_tag(keyword), vr, len(content), content, 0, vr is None, is_little_endian)
    return _listed(convert_raw_data_element(raw).value)


def _listed(value: Any) -> list[Any]:
    if isinstance(value, MultiValue | Sequence | list):
        return list(value)
    return [] if value is None or value == "" else [value]
