"""Checks on a compressed frame before a decoder sees it.

A decoder trusts the codestream's own size, however large, and some fill in whatever is missing.
"""

import struct

from kubnode.imaging.errors import Unreadable

_END = b"\xff\xd9"
_JPEG_START = b"\xff\xd8"
_JPEG_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_JPEG_2000_START = b"\xff\x4f\xff\x51"
_RLE_SPARE_BYTES = 128  # its header, and padding


def check_codestream(frame: bytes, rows: int, columns: int, samples: int) -> None:
    if frame.rfind(_END) < 0:
        raise Unreadable("The file is truncated: its compressed pixel data end early.")
    found = _jpeg_size(frame) if frame.startswith(_JPEG_START) else _jpeg_2000_size(frame)
    if found != (rows, columns, samples):
        raise Unreadable(
            f"The header gives {rows} x {columns} x {samples} samples, "
            f"but the compressed pixel data hold {' x '.join(map(str, found))}."
        )


def check_runs(frame: bytes, decoded_bytes: int) -> None:
    """RLE states no size, and two bytes may stand for 128. No encoder needs more than two for one."""
    if not frame:
        raise Unreadable("The file is truncated: its compressed pixel data end early.")
    if len(frame) > 2 * decoded_bytes + _RLE_SPARE_BYTES:
        raise Unreadable("The compressed pixel data hold more samples than the header gives.")


def _jpeg_size(frame: bytes) -> tuple[int, ...]:
    at = len(_JPEG_START)
    while (marker := frame[at + 1]) not in _JPEG_FRAME_MARKERS:
        at += 1 if marker == 0xFF else 2 + int.from_bytes(frame[at + 2 : at + 4])
    return struct.unpack_from(">HHB", frame, at + 5)


def _jpeg_2000_size(frame: bytes) -> tuple[int, ...]:
    at = frame.index(_JPEG_2000_START)  # some senders wrap it in a JP2 box
    right, bottom, left, top, samples = struct.unpack_from(">4I16xH", frame, at + 8)
    return bottom - top, right - left, samples
