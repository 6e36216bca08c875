"""Tolerant reading of a header: a value that cannot be parsed counts as absent."""

import math
import re
import struct
import zlib
from datetime import date
from functools import cache
from typing import Any

from pydicom import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence
from pydicom.tag import Tag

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


def values(dataset: Dataset, keyword: str) -> list[Any]:
    try:
        value = dataset[_tag(keyword)].value
    except MALFORMED:
        return []
    if isinstance(value, MultiValue | Sequence | list):
        return list(value)
    return [] if value is None or value == "" else [value]


def text(dataset: Dataset, keyword: str) -> str:
    """The whole value, with backslashes between its parts."""
    return "\\".join(str(value) for value in values(dataset, keyword)).strip(" \0")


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
