"""From a dataset to a `Film`: its pixels, its spacing (PS3.3 10.7) and its orientation."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from pydicom import Dataset

from kubnode.dicom import tags
from kubnode.dicom.read.errors import OutOfScope
from kubnode.dicom.read.greys import Greys, read_greys
from kubnode.dicom.read.orientation import read_orientation
from kubnode.dicom.read.pixels import Stored, decode, is_colour, one_channel
from kubnode.dicom.read.scope import age_years, check_radiograph, header_skip_reason
from kubnode.dicom.syntaxes import CAPTURE_CLASSES
from kubnode.findings import Film, SizeBasis

MIN_SIDE_PX = 64

Spacing = tuple[float, float]  # between rows, between columns

_FINEST_MM = 0.01
_LONGEST_FILM_MM = 1500  # converters write 1\1 for "unknown", which would make a film metres long
_MAX_UNEQUAL = 4
# With the tube at 1 m, 1.4 puts the kidneys 29 cm above the detector.
_MAX_CALIBRATED = 1.4
_MAX_UNDECLARED = 1.3  # without a calibration type. A converter's 0.1 mm on a 0.139 mm detector is more
_MAX_MAGNIFIED = 1.5  # where the device states the factor itself
_ROUNDING = 0.005
_COARSE_ROUNDING = 0.04  # 0.125 written as 0.13
_CONVERTER_DPI = (72, 96, 150, 300)


@dataclass(frozen=True)
class Radiograph:
    film: Film
    value_range: tuple[float, float]  # after the rescale or Modality LUT, as a window would count
    stored_in_colour: bool  # as RGB, even if it looks grey
    skip_reason: str | None  # why the model cannot judge it, though it can still tell the body part


def read_film(dataset: Dataset) -> Film:
    """The film, if the model can judge it. Raises `Unreadable` or `OutOfScope`."""
    check_radiograph(dataset)
    radiograph = read_radiograph(dataset)
    if radiograph.skip_reason:
        raise OutOfScope(radiograph.skip_reason)
    return radiograph.film


def read_radiograph(dataset: Dataset) -> Radiograph:
    """Raises only where there is no picture to look at."""
    frame = decode(dataset)
    greys = read_greys(dataset, one_channel(frame))
    _check_picture(greys)
    orientation, side_basis = read_orientation(dataset)
    film = Film(
        greys.pixels,
        orientation=orientation,
        side_basis=side_basis,
        pixel_aspect=read_pixel_aspect(dataset),
        age_years=age_years(dataset),
        **read_spacing(dataset)._asdict(),
    )
    skip_reason = header_skip_reason(dataset) or _colour_skip_reason(frame)
    return Radiograph(film, greys.value_range, frame.ndim == 3, skip_reason)


def _check_picture(greys: Greys) -> None:
    rows, columns = greys.pixels.shape
    if min(rows, columns) < MIN_SIDE_PX:
        raise OutOfScope(f"The image is too small: {rows} x {columns} pixels, with {MIN_SIDE_PX} the least.")
    if greys.value_range[0] == greys.value_range[1]:
        raise OutOfScope("The image is blank.")


def _colour_skip_reason(frame: Stored) -> str | None:
    return "The image is in colour; only grey radiographs are analysed." if is_colour(frame) else None


class HeaderSpacing(NamedTuple):
    """As the fields of `Film`."""

    spacing_mm: Spacing | None = None
    size_basis: SizeBasis | None = None
    conflicting_width_mm: float | None = None


def read_spacing(dataset: Dataset) -> HeaderSpacing:
    stated = _spacing(dataset, "PixelSpacing")
    detector = _spacing(dataset, "ImagerPixelSpacing")
    # Only a capture defines this attribute, so in another class it never contradicts Pixel Spacing.
    if stated is None or tags.text(dataset, "SOPClassUID") in CAPTURE_CLASSES:
        detector = detector or _spacing(dataset, "NominalScannedPixelSpacing")
    declared = bool(tags.text(dataset, "PixelSpacingCalibrationType"))
    factor = tags.number(dataset, "EstimatedRadiographicMagnificationFactor") or 1
    factor = factor if 1 < factor <= _MAX_MAGNIFIED else 1
    if stated is None:
        return _corrected(detector, factor) if detector else HeaderSpacing()
    if detector is None:
        if declared:
            return HeaderSpacing(stated, SizeBasis.CALIBRATED)
        return _corrected(stated, factor)

    least, most = sorted(at_detector / size for at_detector, size in zip(detector, stated, strict=True))
    if not declared and _is_one(least, most, within=_ROUNDING):
        return _corrected(stated, factor)
    if not declared and _is_from_a_converter(stated):
        return _corrected(detector, factor)
    limit = max(_MAX_CALIBRATED if declared else _MAX_UNDECLARED, factor)
    if least >= 1 - _ROUNDING and most <= limit + _ROUNDING and _is_one(most / least):
        return HeaderSpacing(stated, SizeBasis.CALIBRATED)
    # Pixel Spacing is no calibration. It is false, or the film was resized and it alone was kept true.
    conflicting_width_mm = None if _is_one(least, most) else stated[1]
    return _corrected(detector, factor)._replace(conflicting_width_mm=conflicting_width_mm)


def read_pixel_aspect(dataset: Dataset) -> float:
    """A pixel's height over its width."""
    height, width = _pair(dataset, "PixelAspectRatio") or (1.0, 1.0)
    return height / width


def _spacing(dataset: Dataset, keyword: str) -> Spacing | None:
    pair = _pair(dataset, keyword)
    if pair is None or min(pair) < _FINEST_MM:
        return None
    rows, columns = tags.number(dataset, "Rows") or 1, tags.number(dataset, "Columns") or 1
    return pair if max(rows * pair[0], columns * pair[1]) <= _LONGEST_FILM_MM else None


def _pair(dataset: Dataset, keyword: str) -> Spacing | None:
    found = tags.numbers(dataset, keyword)
    if len(found) not in (1, 2) or min(found) <= 0 or max(found) > _MAX_UNEQUAL * min(found):
        return None
    return found[0], found[-1]


def _corrected(detector: Spacing, factor: float) -> HeaderSpacing:
    basis = SizeBasis.MAGNIFICATION_CORRECTED if factor > 1 else SizeBasis.DETECTOR
    return HeaderSpacing((detector[0] / factor, detector[1] / factor), basis)


def _is_one(*ratios: float, within: float = _COARSE_ROUNDING) -> bool:
    return all(math.isclose(ratio, 1, rel_tol=within) for ratio in ratios)


def _is_from_a_converter(spacing: Spacing) -> bool:
    """Picture software writes the dots of a screen or a printer."""
    return any(_is_one(*(size * dpi / 25.4 for size in spacing), within=0.0005) for dpi in _CONVERTER_DPI)
