"""A film's overlay planes (PS3.3 C.9.2), in which a device may keep the side marker. No model sees them."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.dicom import tags
from kubnode.dicom.read.pixels import transfer_syntax
from kubnode.geometry import Shape

_GROUPS = range(0x6000, 0x6020, 2)
_ROWS, _COLUMNS, _TYPE, _ORIGIN, _BIT_POSITION, _DATA = 0x0010, 0x0011, 0x0040, 0x0050, 0x0102, 0x3000


@dataclass(frozen=True, eq=False)
class OverlayPlanes:
    groups: tuple[int, ...]  # of every plane, even one that is too damaged to draw
    pixels: NDArray[np.uint8]  # on the film's grid: 255 where any plane is set


def read_overlay_planes(dataset: Dataset, shape: Shape) -> OverlayPlanes | None:
    """Never raises: of a damaged plane, as much is drawn as can be placed."""
    groups = tuple(group for group in _GROUPS if (group, _ROWS) in dataset or (group, _DATA) in dataset)
    if not groups:
        return None
    pixels = np.zeros(shape, np.uint8)
    for group in groups:
        try:
            _draw(dataset, group, pixels)
        except tags.MALFORMED:
            continue
    return OverlayPlanes(groups, pixels)


def _draw(dataset: Dataset, group: int, pixels: NDArray[np.uint8]) -> None:
    origin = _value(dataset, group, _ORIGIN) or (1, 1)
    top, left = (int(np.int64(part).astype(np.int16)) - 1 for part in origin)  # some write it unsigned
    rows, columns = (int(dataset[group, element].value) for element in (_ROWS, _COLUMNS))
    # Only what lies on the film is unpacked, however large the plane claims to be.
    first, last = max(-left, 0), min(columns, pixels.shape[1] - left)
    if first >= last:
        return
    packed, columns = _packed(dataset, group, columns)
    plane = np.zeros_like(pixels)
    for row in range(max(-top, 0), min(rows, pixels.shape[0] - top)):
        start, spare_bits = divmod(row * columns + first, 8)
        bits = np.unpackbits(packed[start : start + (last - first) // 8 + 2], bitorder="little")
        shown = bits[spare_bits : spare_bits + last - first]
        plane[top + row, left + first : left + first + shown.size] = shown * 255
    if str(_value(dataset, group, _TYPE)).strip().upper() == "R":  # a filled region would hide the anatomy
        plane -= np.asarray(cv2.erode(plane, np.ones((3, 3), np.uint8), borderValue=(0,)), np.uint8)
    pixels |= plane


def _packed(dataset: Dataset, group: int, columns: int) -> tuple[NDArray[np.uint8], int]:
    """The plane at one bit a pixel, and the length of its rows."""
    syntax = transfer_syntax(dataset)
    word = "<u2" if syntax.is_little_endian else ">u2"
    if data := _value(dataset, group, _DATA):
        if dataset[group, _DATA].VR == "OB" or syntax.is_little_endian:
            return np.frombuffer(data, np.uint8), columns
        return np.frombuffer(data, word, len(data) // 2).astype("<u2").view(np.uint8), columns
    # Older devices keep a plane in a bit of the pixels that Bits Stored leaves free.
    bit = int(dataset[group, _BIT_POSITION].value)
    if syntax.is_compressed or dataset.BitsAllocated != 16 or not dataset.HighBit < bit < 16:
        return np.zeros(0, np.uint8), columns
    words = np.frombuffer(dataset.PixelData, word, dataset.Rows * dataset.Columns)
    return np.packbits(words & (1 << bit), bitorder="little"), dataset.Columns


def _value(dataset: Dataset, group: int, element: int) -> Any:
    return dataset[group, element].value if (group, element) in dataset else None
