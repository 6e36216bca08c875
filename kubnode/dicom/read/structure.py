"""Checks on a file's elements before pydicom sees them.

pydicom recurses into sequences, and makes an object of a kilobyte out of an item of eight bytes. This walk
reads only tags and lengths. It stops where they make no sense, and leaves it to pydicom to say so.
"""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from pydicom.datadict import dictionary_has_tag, dictionary_keyword, dictionary_VR
from pydicom.valuerep import BYTES_VR, EXPLICIT_VR_LENGTH_32

from kubnode.dicom.read.errors import MAX_ELEMENTS, MAX_ITEMS, MAX_NESTING, MAX_TEXT_BYTES, Unreadable

PIXEL_DATA = 0x7FE00010

_ITEM, _ENDS = 0xFFFEE000, (0xFFFEE00D, 0xFFFEE0DD)
_UNDEFINED = 0xFFFFFFFF
_LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
_BULKY_VRS = {*BYTES_VR, "SQ", "UT", "OB or OW", "US or OW", "NONE"}

Content = bytes | mmap


class Element(NamedTuple):
    tag: int
    start: int  # of its value
    length: int
    depth: int  # the sequences around it


class _Container(NamedTuple):
    """A data set, a sequence or an item."""

    end: float
    implicit: bool
    opaque: bool = False  # its items are compressed pixels


def check_structure(content: Content, start: int, *, little_endian: bool, header_only: bool) -> int | None:
    """With `header_only` it stops at the pixels, and returns where they start."""
    items = 0
    for count, (tag, at, length, depth) in enumerate(walk(content, start, little_endian=little_endian), 1):
        if header_only and tag == PIXEL_DATA and not depth:
            return at
        items += tag == _ITEM
        if depth > MAX_NESTING:
            raise Unreadable(f"The file's sequences are nested too deeply; the limit is {MAX_NESTING}.")
        if items > MAX_ITEMS:
            raise Unreadable(f"The file has too many sequence items; the limit is {MAX_ITEMS:,}.")
        if count - items > MAX_ELEMENTS:
            raise Unreadable(f"The file has too many elements; the limit is {MAX_ELEMENTS:,}.")
        if (
            MAX_TEXT_BYTES < length <= len(content)
            and dictionary_has_tag(tag)
            and dictionary_VR(tag) not in _BULKY_VRS
        ):
            name = dictionary_keyword(tag)
            raise Unreadable(f"The file's {name} has {length:,} bytes; the limit is {MAX_TEXT_BYTES:,}.")
    return None


def walk(content: Content, at: int, *, little_endian: bool = True) -> Iterator[Element]:
    """Every element and item from `at` on, in the order of the file."""
    order = "<" if little_endian else ">"
    opening, long = struct.Struct(f"{order}HH2sH").unpack_from, struct.Struct(f"{order}I").unpack_from
    item_mark = struct.pack(f"{order}HH", *divmod(_ITEM, 2**16))
    inside, last = [_Container(float("inf"), not _is_vr(content[at + 4 : at + 6]))], len(content) - 8
    while at <= last:
        while at >= inside[-1].end:
            inside.pop()
        group, number, vr, length = opening(content, at)
        tag, around, at = group << 16 | number, inside[-1], at + 8
        if around.implicit or group == 0xFFFE or not _is_vr(vr):
            vr, (length,) = b"UN", long(content, at - 4)
        elif vr in _LONG_VRS and at <= last + 4:
            (length,), at = long(content, at), at + 4
        yield Element(tag, at, length, len(inside) // 2)
        end = float("inf") if length == _UNDEFINED else at + length
        if tag in _ENDS:
            del inside[max(len(inside) - 1, 1) :]
        elif tag == _ITEM and not around.opaque:
            inside.append(_Container(end, around.implicit or not _is_vr(content[at + 4 : at + 6])))
        elif length == _UNDEFINED:
            inside.append(_Container(end, around.implicit, opaque=tag == PIXEL_DATA))
        elif vr in (b"SQ", b"UN") and tag not in (_ITEM, PIXEL_DATA) and content[at : at + 4] == item_mark:
            inside.append(_Container(end, around.implicit))
        else:
            at += length


def _is_vr(letters: bytes) -> bool:
    return letters.isalpha() and letters.isupper()
