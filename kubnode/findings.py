"""The values that every layer shares: a film or a volume, and what was found on it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kubnode.geometry import Mask, Orientation, VoxelMask

WHOLE = 0.93  # of an organ in view, for it to count as assessed
NONE = 0.3  # with less in view, the whole organ is named as not assessed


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


class Subsite(StrEnum):
    UPPER_POLE = "upper_pole"
    INTERPOLAR_REGION = "interpolar_region"
    LOWER_POLE = "lower_pole"
    RENAL_PELVIS = "renal_pelvis"
    URETEROPELVIC_JUNCTION = "ureteropelvic_junction"
    URETEROVESICAL_JUNCTION = "ureterovesical_junction"


class Certainty(StrEnum):
    PROBABLE = "probable"
    POSSIBLE = "possible"  # a weak mark: drawn dashed, and counted apart


class SizeBasis(StrEnum):
    CALIBRATED = "calibrated"
    MAGNIFICATION_CORRECTED = "magnification_corrected"
    DETECTOR = "detector"


class SideBasis(StrEnum):
    TAG = "tag"  # the header gives the orientation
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
    # A pixel's width by a second spacing in the header, if no magnification explains the difference.
    conflicting_width_mm: float | None = None
    age_years: float | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @property
    def pixel_size(self) -> tuple[float, float]:
        """A pixel's height and width: in millimetres with a spacing, else in pixel widths."""
        return self.spacing_mm or (self.pixel_aspect, 1.0)

    def without_spacing(self) -> Film:
        height, width = self.pixel_size
        return replace(self, spacing_mm=None, size_basis=None, pixel_aspect=height / width)


@dataclass(frozen=True, eq=False)
class Volume:
    """A CT stack, turned and flipped but never resampled.

    Slices run from head to foot, rows from front to back, and columns from the patient's right to left.
    Places are in DICOM's patient coordinates: millimetres towards the left, the back and the head.
    """

    hu: NDArray[np.int16]  # by slice, row and column; air and padding are no lower than -1024
    corners_mm: NDArray[np.float64]  # for each slice, the centre of its first voxel
    row_step_mm: NDArray[np.float64]  # from one row to the next
    column_step_mm: NDArray[np.float64]
    thickness_mm: float  # slices may overlap, so this can exceed the distance between them
    contrast_claimed: bool = False  # by the header, which is often wrong either way

    @classmethod
    def regular(cls, hu: NDArray[np.int16], slice_mm: float, pixel_mm: float) -> Volume:
        """Untilted slices that touch, with square pixels."""
        corners = np.outer(np.arange(len(hu)), [0.0, 0.0, -slice_mm]).astype(np.float64)
        return cls(hu, corners, np.array([0.0, pixel_mm, 0.0]), np.array([pixel_mm, 0.0, 0.0]), slice_mm)

    @cached_property
    def spacing_mm(self) -> tuple[float, float]:
        """Between rows, between columns."""
        return float(np.linalg.norm(self.row_step_mm)), float(np.linalg.norm(self.column_step_mm))

    @cached_property
    def depths_mm(self) -> NDArray[np.float64]:
        """How far each slice lies below the first, at right angles to them."""
        footward = np.cross(self.row_step_mm, self.column_step_mm)
        return np.asarray((self.corners_mm - self.corners_mm[0]) @ footward / np.linalg.norm(footward))

    @cached_property
    def slabs_mm(self) -> NDArray[np.float64]:
        """The depth that each slice stands for. Times a pixel's area, it is the volume of a voxel."""
        return np.asarray(np.gradient(self.depths_mm)) if len(self.hu) > 1 else np.array([self.thickness_mm])

    def places_mm(self, indices: ArrayLike) -> NDArray[np.float64]:
        """Where voxels lie, from their slice, row and column along the last axis. These may be fractions."""
        slices, rows, columns = np.moveaxis(np.asarray(indices, dtype=np.float64), -1, 0)[..., None]
        before = np.clip(slices[..., 0], 0, max(len(self.hu) - 2, 0)).astype(int)
        start, end = self.corners_mm[before], self.corners_mm[np.minimum(before + 1, len(self.hu) - 1)]
        corners = start + (slices - before[..., None]) * (end - start)
        return np.asarray(corners + rows * self.row_step_mm + columns * self.column_step_mm)


@dataclass(frozen=True)
class FilmStone:
    """A stone on a film."""

    number: int  # from 1; also the Segmentation's segment number
    side: Side | None  # the patient's; None near the midline or where it cannot be known
    site: Site
    level: Level | None  # for a ureter
    long_axis_mm: float | None  # None without a spacing
    short_axis_mm: float | None
    score: float  # the model's score, 0 to 1; not the chance of a stone
    source_mask: Mask  # one connected piece, on the source's own pixels
    cut_by_edge: bool = False  # so its size is "at least"
    certainty: Certainty = Certainty.PROBABLE
    atlas_mm: tuple[float, float] | None = None  # its centre on the standard abdomen of kub/atlas.py


@dataclass(frozen=True)
class CtStone:
    number: int  # from 1; also the Segmentation's segment number
    side: Side | None  # the patient's; None near the midline
    site: Site
    level: Level | None  # for a ureter
    long_axis_mm: float  # the longest diameter in 3D
    volume_mm3: float
    mean_hu: float
    max_hu: float
    score: float  # the model's score, 0 to 1; not the chance of a stone
    mask: VoxelMask  # on the Volume
    cut_by_edge: bool = False  # so its size is "at least"
    certainty: Certainty = Certainty.PROBABLE
    alternative: str | None = None  # what else a possible stone may be, such as "phlebolith"
    axial_mm: float | None = None  # the longest diameter in the plane of the slices
    craniocaudal_mm: float | None = None
    subsite: Subsite | None = None  # only where it is plain
    skin_to_stone_mm: float | None = None  # for a kidney or an upper ureter, with the skin in view


Stone = FilmStone | CtStone
AnyStone = TypeVar("AnyStone", FilmStone, CtStone)


def in_report_order(stones: Iterable[AnyStone]) -> tuple[AnyStone, ...]:
    """Numbered: ureteric stones first, probable before possible, right before left, and then as given."""
    ordered = sorted(
        stones,
        key=lambda stone: (
            stone.site is not Site.URETER,
            stone.certainty is Certainty.POSSIBLE,
            (Side.RIGHT, Side.LEFT, None).index(stone.side),
        ),
    )
    return tuple(replace(stone, number=number) for number, stone in enumerate(ordered, start=1))


@dataclass(frozen=True)
class KeySlice:
    """A slice on which a classifier saw a stone that it cannot outline."""

    index: int  # in the Volume
    score: float


@dataclass(frozen=True, eq=False)
class AtlasMap:
    """Where an image lies on a standard abdomen: millimetres left of, and below, the top of the sacrum."""

    places_mm: NDArray[np.floating]  # a coarse grid, stretched over `box`
    box: tuple[slice, slice]  # a film's own rows and columns, or a volume's slices and columns


@dataclass(frozen=True)
class ComparisonLimits:
    """A bundle's values for comparing two studies. Never change a default: a digest leaves defaults out."""

    second_look_threshold: float = 0.05
    change_threshold: float = 0.6  # a mark with a lower score comes and goes too often to show a change
    # A long axis has changed only if it differs by more than both of these.
    repeatability_mm: float = 2.5
    repeatability_share: float = 0.25  # of the mean of the two sizes


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    version: str
    digest: str  # of the whole bundle
    threshold: float  # the one in force, which a site may have set
    probable_threshold: float = 0.0  # a mark with a lower score is only possible
    comparison: ComparisonLimits = field(default=ComparisonLimits(), compare=False)

    def certainty(self, score: float) -> Certainty:
        return Certainty.PROBABLE if score >= self.probable_threshold else Certainty.POSSIBLE


@dataclass(frozen=True)
class SeriesExtent:
    """The CT slices that a result is about."""

    series_number: int | None
    slices: int
    thickness_mm: float | None = None  # None, as is the length, where they make no stack
    length_mm: float | None = None
    contrast_claimed: bool = False


@dataclass(frozen=True)
class EarlierResult:
    """A result that a new one replaces."""

    key: str
    made: datetime  # with its time zone
    study_uid: str | None = None
    kinds: frozenset[str] = frozenset()  # of the objects that it had
    only_if_pixels: str | None = None  # for another patient's: replaced only if this is the pixels' digest
    withdrawn: bool = False  # by a rejection note, after which an archive takes its UIDs no more
    number: int = 1  # its place among the results of these images


@dataclass(frozen=True)
class Analysis:
    outcome: Outcome
    model: ModelIdentity
    stones: tuple[Stone, ...] = ()
    reason: str | None = None  # for SKIPPED and FAILED: one sentence for a radiologist
    not_assessed: tuple[str, ...] = ()  # such as "bladder", "left kidney", "part of the kidneys"
    size_basis: SizeBasis | None = None  # for CT, the pipeline sets this and side_basis
    side_basis: SideBasis = SideBasis.UNKNOWN
    orientation: Orientation = Orientation()  # noqa: RUF009 - frozen, so safe to share
    abdominal: bool = True  # False for another body part, which gets no result object at all
    key_slices: tuple[KeySlice, ...] = ()  # best first; a classifier's STONES has these, and no stones
    score: float | None = None  # a classifier's, for the whole series
    is_ct: bool = False  # the pipeline sets this and the next two
    extent: SeriesExtent | None = None  # for CT
    replaces: tuple[EarlierResult, ...] = ()
    size_objection: str | None = None  # one sentence, where a film's spacing cannot be true and gives no size
    partial: bool = False  # a CT series that ends short of the urinary tract; the rest may still arrive
    atlas: AtlasMap | None = field(default=None, compare=False)  # for an image that was analysed
    faint: tuple[Stone, ...] = ()  # marks below the threshold, which only a comparison asks for

    @property
    def film_stones(self) -> tuple[FilmStone, ...]:
        return tuple(stone for stone in self.stones if isinstance(stone, FilmStone))

    @property
    def ct_stones(self) -> tuple[CtStone, ...]:
        return tuple(stone for stone in self.stones if isinstance(stone, CtStone))

    @property
    def probable_ct_stones(self) -> tuple[CtStone, ...]:
        return tuple(stone for stone in self.ct_stones if stone.certainty is Certainty.PROBABLE)

    @property
    def burden_mm3(self) -> float:
        """The volume of the probable stones of a CT series."""
        return sum(stone.volume_mm3 for stone in self.probable_ct_stones)


def partly(organ: str, share_in_view: float) -> str:
    return organ if share_in_view < NONE else f"part of the {organ}"


def was_analysed(analysis: Analysis) -> bool:
    return analysis.outcome in (Outcome.STONES, Outcome.NO_STONE_DETECTED)
