"""The frozen values that every layer speaks: a film, and what was found on it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from kubnode.geometry import Mask, Orientation


class Outcome(StrEnum):
    STONES = "stones"
    NO_STONE_DETECTED = "no_stone_detected"
    SKIPPED = "skipped"
    FAILED = "failed"


class Side(StrEnum):
    LEFT = "left"
    RIGHT = "right"


class Site(StrEnum):
    KIDNEY = "kidney"
    URETER = "ureter"
    BLADDER = "bladder"


class Level(StrEnum):
    UPPER = "upper"
    MIDDLE = "middle"
    LOWER = "lower"


class SizeBasis(StrEnum):
    CALIBRATED = "calibrated"
    MAGNIFICATION_CORRECTED = "magnification_corrected"
    DETECTOR = "detector"


class SideBasis(StrEnum):
    TAG = "tag"  # the header says how the film lies
    ASSUMED = "assumed"  # "up" comes from the anatomy, and the film is taken as not mirrored
    UNKNOWN = "unknown"  # as ASSUMED, but a mirror is likely, so no side is given


@dataclass(frozen=True, eq=False)
class Film:
    """A radiograph on its source's own pixel grid, with bone bright and padding at zero."""

    pixels: NDArray[np.uint16]
    spacing_mm: tuple[float, float] | None = None  # between rows, between columns
    size_basis: SizeBasis | None = None  # set when, and only when, there is a spacing
    orientation: Orientation | None = None  # set when, and only when, side_basis is TAG
    side_basis: SideBasis = SideBasis.ASSUMED
    pixel_aspect: float = 1.0  # a pixel's height over its width; counts only without a spacing

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def pixel_size(self) -> tuple[float, float]:
        """A pixel's height and width: in millimetres with a spacing, else in pixel widths."""
        return self.spacing_mm or (self.pixel_aspect, 1.0)


@dataclass(frozen=True)
class Stone:
    number: int  # from 1; also the Segmentation's segment number
    side: Side | None  # the patient's; None near the midline or where it cannot be known
    site: Site
    level: Level | None  # for a ureter
    long_axis_mm: float | None  # None without a spacing
    short_axis_mm: float | None
    score: float  # the model's score, 0 to 1; not the chance of a stone
    source_mask: Mask  # one connected piece, on the source's own pixels
    cut_by_edge: bool = False  # so its size is "at least"


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    version: str
    digest: str  # of the whole bundle
    threshold: float  # the one in force, which a site may have set


@dataclass(frozen=True)
class Analysis:
    outcome: Outcome
    model: ModelIdentity
    stones: tuple[Stone, ...] = ()
    reason: str | None = None  # for SKIPPED and FAILED: one sentence for a radiologist
    not_assessed: tuple[str, ...] = ()  # such as "bladder", "left kidney", "part of the kidneys"
    size_basis: SizeBasis | None = None
    side_basis: SideBasis = SideBasis.UNKNOWN
    orientation: Orientation = Orientation()  # noqa: RUF009 - frozen, so safe to share
    abdominal: bool = True  # False for another body part, which gets no result object at all
