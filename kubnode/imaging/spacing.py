"""The size of a pixel, and what that size rests on (PS3.3 10.7)."""

import math

from pydicom import Dataset

from kubnode.findings import SizeBasis
from kubnode.imaging import tags

Spacing = tuple[float, float]  # between rows, between columns

_FINEST_MM = 0.01
_LONGEST_FILM_MM = 1500  # converters write 1\1 for "unknown", which would make a film metres long
_MOST_UNEQUAL = 4
_MOST_MAGNIFIED = 3


def read_spacing(dataset: Dataset) -> tuple[Spacing, SizeBasis] | tuple[None, None]:
    stated = _spacing(dataset, "PixelSpacing")
    detector = _spacing(dataset, "ImagerPixelSpacing") or _spacing(dataset, "NominalScannedPixelSpacing")
    if stated and (tags.text(dataset, "PixelSpacingCalibrationType") or _differ(stated, detector or stated)):
        return stated, SizeBasis.CALIBRATED
    spacing = stated or detector
    if spacing is None:
        return None, None
    factor = tags.number(dataset, "EstimatedRadiographicMagnificationFactor") or 1
    if 1 < factor <= _MOST_MAGNIFIED:
        return (spacing[0] / factor, spacing[1] / factor), SizeBasis.MAGNIFICATION_CORRECTED
    return spacing, SizeBasis.DETECTOR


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
    if len(found) not in (1, 2) or min(found) <= 0 or max(found) > _MOST_UNEQUAL * min(found):
        return None
    return found[0], found[-1]


def _differ(one: Spacing, other: Spacing) -> bool:
    """By more than rounding."""
    return not all(math.isclose(a, b, rel_tol=0.005) for a, b in zip(one, other, strict=True))
