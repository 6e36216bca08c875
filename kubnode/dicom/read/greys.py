"""From stored values to grey levels with bone bright, through one integer look-up.

A rescale, a Modality LUT and a VOI LUT say what the stored values mean, so they are applied. A window only
chooses which of them to show, so it is ignored: a stone must not be lost because it was out of the window.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.dicom import tags
from kubnode.dicom.read.errors import Unreadable
from kubnode.dicom.read.pixels import Stored, transfer_syntax

Values = NDArray[np.float64]

_WHITE = 65535
_LARGEST_RESCALE = 1e12


@dataclass(frozen=True, eq=False)
class Lut:
    first: int  # the input value that the first entry stands for
    entries: NDArray[np.uint16]
    bits: int  # of an entry

    def apply(self, values: Values) -> Values:
        return np.interp(values - self.first, np.arange(self.entries.size), self.entries)

    def apply_unclipped(self, values: Values) -> Values:
        """As `apply`, but where the table ends or levels off, carry on at its mean slope."""
        changes = np.flatnonzero(np.diff(self.entries))
        if not changes.size:
            return values
        start, end = int(changes[0]), int(changes[-1]) + 1
        slope = (int(self.entries[end]) - int(self.entries[start])) / (end - start)
        inside = np.clip(values, self.first + start, self.first + end)
        return self.apply(inside) + slope * (values - inside)


@dataclass(frozen=True, eq=False)
class Transform:
    """What a header says about its grey levels."""

    slope: float
    intercept: float
    modality_lut: Lut | None
    voi_lut: Lut | None
    window: tuple[float, float] | None  # centre, width
    sigmoid: bool  # the window's shape
    inverted: bool

    def modality_values(self, stored: Values) -> Values:
        return self.modality_lut.apply(stored) if self.modality_lut else stored * self.slope + self.intercept

    def brightness(self, modality_values: Values) -> Values:
        shown = self.voi_lut.apply_unclipped(modality_values) if self.voi_lut else modality_values
        return -shown if self.inverted else shown


@dataclass(frozen=True, eq=False)
class Greys:
    pixels: NDArray[np.uint16]  # padding is 0, and the image spans 1 to 65535 unless it is blank
    value_range: tuple[float, float]  # of the image, after the rescale or Modality LUT


def read_greys(dataset: Dataset, stored: Stored) -> Greys:
    transform = read_transform(dataset)
    codes = np.ascontiguousarray(stored).view(f"u{stored.itemsize}")
    count = 256**stored.itemsize
    levels = np.arange(count, dtype=codes.dtype).view(stored.dtype).astype(np.float64)
    used = cv2.calcHist([codes], [0], None, [count], [0, count]).ravel() > 0
    if padding := padding_range(dataset, signed=levels[-1] < 0):
        used &= (levels < padding[0]) | (levels > padding[1])
    if not used.any():
        return Greys(np.zeros(codes.shape, np.uint16), (0.0, 0.0))
    if max(abs(transform.slope), abs(transform.intercept)) > _LARGEST_RESCALE:
        raise Unreadable("The Rescale Slope or Intercept is out of range.")
    values = transform.modality_values(levels[used])
    brightness = transform.brightness(values)
    span = np.ptp(brightness)
    table = np.zeros(count, dtype=np.uint16)
    table[used] = 1 + np.rint((brightness - brightness.min()) / (span or 1) * (_WHITE - 1))
    return Greys(np.asarray(cv2.LUT(codes, table), np.uint16), (float(values.min()), float(values.max())))


def read_transform(dataset: Dataset) -> Transform:
    signed = tags.number(dataset, "PixelRepresentation") == 1
    slope = tags.number(dataset, "RescaleSlope") or 1.0
    intercept = tags.number(dataset, "RescaleIntercept") or 0.0
    modality_lut = _lut(dataset, "ModalityLUTSequence", signed)
    centre, width = tags.number(dataset, "WindowCenter"), tags.number(dataset, "WindowWidth")
    return Transform(
        slope,
        intercept,
        modality_lut,
        voi_lut=_lut(dataset, "VOILUTSequence", not modality_lut and (signed or min(slope, intercept) < 0)),
        window=(centre, width) if centre is not None and width is not None and width >= 1 else None,
        sigmoid=tags.term(dataset, "VOILUTFunction") == "SIGMOID",
        # INVERSE on MONOCHROME1 says the same thing twice (PS3.3 C.8.11.3).
        inverted=tags.term(dataset, "PhotometricInterpretation") == "MONOCHROME1"
        or tags.term(dataset, "PresentationLUTShape") == "INVERSE",
    )


def padding_range(dataset: Dataset, signed: bool) -> tuple[int, int] | None:
    """The lowest and the highest stored value that is no part of the image."""
    value = tags.number(dataset, "PixelPaddingValue")
    if value is None:
        return None
    limit = tags.number(dataset, "PixelPaddingRangeLimit")
    ends = [_word(end, signed) for end in (value, value if limit is None else limit)]
    return min(ends), max(ends)


def _word(value: float, signed: bool) -> int:
    """A 16-bit value whose sign the file does not record, or records wrongly."""
    word = int(value) % 65536
    return word - 65536 if signed and word >= 32768 else word


def _lut(dataset: Dataset, keyword: str, signed: bool) -> Lut | None:
    """The first table of a sequence, or None where there is no whole one."""
    item = next(iter(tags.items(dataset, keyword)), Dataset())
    descriptor, data = tags.numbers(item, "LUTDescriptor"), tags.values(item, "LUTData")
    if len(descriptor) != 3 or not data:
        return None
    count = _word(descriptor[0], signed=False) or 65536
    if isinstance(data[0], bytes):
        order = "<" if transfer_syntax(dataset).is_little_endian else ">"
        entries = np.frombuffer(data[0], f"{order}u2", len(data[0]) // 2).astype("<u2")
    else:
        entries = np.array(tags.numbers(item, "LUTData"), dtype=np.int64).astype("<u2")
    if descriptor[2] == 8 and entries.size < count:  # two entries to a word
        entries = entries.view(np.uint8).astype("<u2")
    if entries.size < count:
        return None
    bits = max(8, min(int(descriptor[2]), 16), int(entries.max()).bit_length())
    return Lut(_word(descriptor[1], signed), entries[:count], bits)
