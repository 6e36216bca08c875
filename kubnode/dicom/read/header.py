"""Reads the headers of a series' slices many times faster than pydicom, as they differ in few values."""

import struct
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement

from kubnode.dicom.read.errors import MAX_TEXT_BYTES
from kubnode.dicom.read.files import PixelLocation, read_file, read_file_header, read_lazily
from kubnode.dicom.read.structure import PIXEL_DATA, walk

_LONGEST_BYTES = 2**16  # a longer header is always parsed
_CHARACTER_SET, _SERIES_UID, _ITEM_MARK = 0x00080005, 0x0020000E, b"\xfe\xff\x00\xe0"


class _Element(NamedTuple):
    encoded: bytes
    parsed: Any
    length_field: slice | None  # in `encoded`; None where a change needs a full parse


@dataclass
class HeaderReader:
    """As `read_file` with `header_only`, but a header may lack its `file_meta`. For one thread.

    A file is parsed only if it differs from the last parsed one in more than the values of simple elements.
    """

    _syntax: str = ""
    _elements: tuple[_Element, ...] = ()
    _encoding: tuple[Any, ...] = ()
    _pixels: _Element | None = None  # uncompressed, and encoded only up to their value

    def read(self, path: Path) -> Dataset:
        """Raises Unreadable."""
        content = _start_of(path)
        start, _, _, syntax = read_file_header(content)
        if same := self._as_before(content, start, syntax):
            return same[0]
        header = read_file(path, header_only=True)
        self._remember(header, content, start, syntax)
        return header

    def read_lazily(self, path: Path) -> tuple[Dataset, PixelLocation | None]:
        """As `files.read_lazily`. Only a file that ends with uncompressed pixels can be spared the parse."""
        content = _start_of(path)
        start, _, _, syntax = read_file_header(content)
        if self._pixels and (same := self._as_before(content, start, syntax)):
            (header, at), (opening, pixels, _) = same, self._pixels
            pixels = pixels._replace(value_tell=at + len(opening))
            if content.startswith(opening, at) and _size_of(path) == pixels.value_tell + pixels.length:
                location = PixelLocation.of(path, uid.UID(syntax), header)
                location.elements[pixels.tag] = pixels
                return header, location
        dataset, found = read_lazily(path)
        raw = [each for each in dataset.values() if isinstance(each, RawDataElement)]
        on_disk = [each for each in raw if each.value is None and each.length]
        if found and not found.syntax.is_compressed and [each.tag for each in on_disk] == [PIXEL_DATA]:
            self._remember(dataset, content, start, syntax)
            at = start + sum(len(each.encoded) for each in self._elements)
            self._pixels = _Element(content[at : on_disk[0].value_tell], on_disk[0], None)
        return dataset, found

    def _remember(self, header: Dataset, content: bytes, start: int, syntax: str) -> None:
        self._pixels = None
        self._syntax, self._encoding = syntax, (*header.original_encoding, header.original_character_set)
        is_usual = syntax and syntax not in (uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)
        self._elements = _elements(header, content, start) if is_usual else ()

    def _as_before(self, content: bytes, at: int, syntax: str) -> tuple[Dataset, int] | None:
        """The header, and where its Pixel Data element starts."""
        if not self._elements or syntax != self._syntax:
            return None
        found = {}
        for encoded, parsed, length_field in self._elements:
            if content.startswith(encoded, at):
                found[parsed.tag], at = parsed, at + len(encoded)
                continue
            if length_field is None or not content.startswith(encoded[: length_field.start], at):
                return None
            start = at + length_field.stop
            length = int.from_bytes(content[at + length_field.start : start], "little")
            value, at = content[start : start + length], start + length
            if not 0 < length <= MAX_TEXT_BYTES or value.startswith(_ITEM_MARK):
                return None
            found[parsed.tag] = parsed._replace(length=length, value=value, value_tell=start)
        if not content.startswith(_encoded_tag(PIXEL_DATA), at) or len(content) < at + 12:  # with its length
            return None
        header = Dataset(found)
        header.set_original_encoding(*self._encoding)
        return header, at


def mentions_series(path: Path, series_uid: str) -> bool:
    """Whether the file's start has this Series Instance UID, in little endian. It may be in a sequence."""
    value = series_uid.encode() + b"\0" * (len(series_uid) % 2)
    lengths = struct.pack("<2sH", b"UI", len(value)), struct.pack("<I", len(value))
    content = _start_of(path)
    return any(_encoded_tag(_SERIES_UID) + length + value in content for length in lengths)


def stored_instance_uid(path: Path) -> str:
    """From the file header that the node wrote, which is sound even if the data set is not."""
    return read_file_header(_start_of(path)).sop_instance


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(_LONGEST_BYTES)
    except OSError:
        return b""  # `read_file` says why


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _elements(header: Dataset, content: bytes, at: int) -> tuple[_Element, ...]:
    """Empty unless the walk reaches the pixels, and finds the same elements as pydicom did."""
    places = []  # of each element: its tag, its start, and its value's start
    for tag, start, _, depth in walk(content, at):
        if not depth:
            places.append(
                (tag, start - (8 if content.startswith(_encoded_tag(tag), start - 8) else 12), start)
            )
            if tag == PIXEL_DATA:
                break
    parsed = {tag: element for tag, element in header.items() if tag != PIXEL_DATA}
    if [tag for tag, _, _ in places] != [*parsed, PIXEL_DATA]:
        return ()
    elements = []
    for element, ((tag, first, start), (_, end, _)) in zip(parsed.values(), pairwise(places), strict=True):
        length_field = None
        is_raw = isinstance(element, RawDataElement) and element.length == end - start
        if is_raw and element.VR != "SQ" and tag != _CHARACTER_SET:
            width = 2 if element.VR and start - first == 8 else 4
            length_field = slice(start - first - width, start - first)
        elements.append(_Element(content[first:end], element, length_field))
    return tuple(elements)


def _encoded_tag(tag: int) -> bytes:
    return struct.pack("<HH", *divmod(tag, 2**16))
