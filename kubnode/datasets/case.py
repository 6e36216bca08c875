"""A case: one labelled image. It holds paths and no pixels, so it is cheap to keep and to pickle."""

from __future__ import annotations

import re
from collections.abc import Sized
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Protocol, TypeVar, runtime_checkable

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.datasets.errors import DatasetError, reading
from kubnode.datasets.pictures import is_picture
from kubnode.datasets.wrap import supply_spacing, wrap_image
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.film import read_film
from kubnode.findings import Film, Site
from kubnode.geometry import Mask, Shape

# A spreadsheet turns the patient 01007 into 1007, 1007.0 or 1,007.
_REFORMATTED_NUMBER = re.compile(r"(\d{1,3}(?:[\s.,']\d{3})+|\d+)(?:[.,]0{1,2})?")
_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-f]{32}")  # one film's augmented copies differ only in this


class Label(StrEnum):
    STONE = "stone"
    NORMAL = "normal"  # declared free of stones
    UNREAD = "unread"  # nobody has read it for stones
    NOT_KUB = "not_kub"  # ought to be skipped


class Extent(StrEnum):
    """How much a label says about where a stone is."""

    OUTLINE = "outline"
    BOX = "box"  # or an ellipse around it
    POINT = "point"


class Use(StrEnum):
    TRAINING = "training"  # chosen for being instructive, so it never enters a figure
    TEST = "test"  # its patient is never trained on


@dataclass(frozen=True)
class LabelledStone:
    mask: Mask  # one connected piece, on the source's own pixels; a box's inside, or a small disc at a point
    site: Site | None = None
    long_axis_mm: float | None = None  # where the dataset states it; else measure the mask
    contrast: float | None = None  # likewise
    shape: str | None = None
    extent: Extent = Extent.OUTLINE


@dataclass(frozen=True)
class StoneNote:
    """What a mask cannot say about the stone that covers one pixel."""

    where: str  # the note's place in its file, for messages
    row: int
    column: int
    site: Site | None = None
    long_axis_mm: float | None = None
    contrast: float | None = None
    shape: str | None = None


class Outlines(Protocol):
    """A mask picture, a DICOM SEG, or a film's part of a labelling tool's export."""

    @property
    def path(self) -> Path: ...

    def draw(self, shape: Shape) -> NDArray[np.bool_]:
        """The stones' pixels on a film of this shape."""


@runtime_checkable
class PartlyOutlined(Protocol):
    """Outlines that may also give stones as boxes or points."""

    def unoutlined(self, shape: Shape, pixel_mm: float) -> list[LabelledStone]: ...


class Labelled(Protocol):
    """What the cases of films, CT series and CT slices have in common."""

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> Path: ...

    @property
    def label(self) -> Label: ...

    @property
    def patient(self) -> str | None: ...

    @property
    def group(self) -> str: ...

    @property
    def outlines(self) -> Sized: ...

    @property
    def fingerprint(self) -> str | None: ...

    @property
    def use(self) -> Use | None: ...


AnyCase = TypeVar("AnyCase", bound=Labelled)


@dataclass(frozen=True)
class Case:
    name: str  # the film's path within the dataset
    path: Path
    label: Label
    shape: Shape
    patient: str | None = None
    spacing_mm: float | None = None  # used only if the film states none
    site: Site | None = None  # of the stones that have no note
    outlines: tuple[Outlines, ...] = ()
    notes: tuple[StoneNote, ...] = ()
    fingerprint: str | None = None  # None for a film that is skipped: film() raises OutOfScope
    use: Use | None = None
    model_labelled: bool = False  # no person has checked the label
    pixel_mm: float = 1.0  # by its spacing, or else estimated from its size

    @property
    def group(self) -> str:
        return patient_group(self.patient, self.name)

    @property
    def located(self) -> bool:
        """It is known where its stones are, if it has any."""
        return bool(self.outlines) or self.label is Label.NORMAL

    def dataset(self) -> Dataset:
        if is_picture(self.path):
            return wrap_image(self.path, self.spacing_mm)
        with reading(self.path):
            dataset = read_file(self.path)
        if self.spacing_mm is not None:
            supply_spacing(dataset, self.spacing_mm)
        return dataset

    def film(self) -> Film:
        return read_film(self.dataset())

    def stones(self) -> tuple[LabelledStone, ...]:
        """Each connected piece of the outlines, from the top down; then boxes, and points outside both."""
        drawn = [outlines.draw(self.shape) for outlines in self.outlines]
        masks = pieces(np.logical_or.reduce(drawn)) if drawn else []
        stones = [LabelledStone(mask, self.site) for mask in masks]
        placed = (each for each in self.outlines if isinstance(each, PartlyOutlined))
        unoutlined = [stone for each in placed for stone in each.unoutlined(self.shape, self.pixel_mm)]
        for stone in sorted(unoutlined, key=lambda stone: stone.extent is Extent.POINT):
            row, column = map(round, stone.mask.centre)
            if stone.extent is Extent.BOX or not any(covers(mask, row, column) for mask in masks):
                masks.append(stone.mask)
                stones.append(replace(stone, site=self.site))
        noted: dict[int, StoneNote] = {}
        for note in self.notes:
            number = next((n for n, mask in enumerate(masks) if covers(mask, note.row, note.column)), None)
            if number is None:
                raise DatasetError.at(
                    note.where, f"row {note.row}, column {note.column} is in no stone of {self.name}"
                )
            if noted.setdefault(number, note) is not note:
                raise DatasetError.at(note.where, f"is on the same stone as {noted[number].where}")
            stones[number] = LabelledStone(
                masks[number],
                note.site or self.site,
                note.long_axis_mm,
                note.contrast,
                note.shape,
                stones[number].extent,
            )
        return tuple(stones)


def patient_group(patient: str | None, name: str) -> str:
    """Equal for cases that must stay together in a split or a bootstrap."""
    if patient is None:
        return f"film {_ROBOFLOW_COPY.sub('', name)}"
    if number := _REFORMATTED_NUMBER.fullmatch(patient):
        return f"patient {''.join(filter(str.isdigit, number[1])).lstrip('0')}"
    return f"patient {patient.casefold()}"


def pieces(drawn: NDArray[np.bool_]) -> list[Mask]:
    """The connected pieces. Pixels that touch at a corner are connected."""
    if not drawn.any():
        return []
    whole = Mask.of(drawn)
    _, numbers, boxes, _ = cv2.connectedComponentsWithStats(whole.pixels.view(np.uint8), connectivity=8)
    return [
        Mask(whole.top + top, whole.left + left, numbers[top : top + height, left : left + width] == number)
        for number, (left, top, width, height, _) in enumerate(boxes[1:].tolist(), start=1)
    ]


def check_size(where: Path | str, found: Shape, film: Shape) -> None:
    """Outlines are never stretched to fit: they may be of a crop, or of another film."""
    if found != film:
        hint = "one of the two has been turned" if found == film[::-1] else "save it at the film's size"
        raise DatasetError.at(
            where, f"is {found[1]} x {found[0]} pixels and its film is {film[1]} x {film[0]}; {hint}"
        )


def covers(mask: Mask, row: int, column: int) -> bool:
    inside = mask.top <= row < mask.bottom and mask.left <= column < mask.right
    return inside and bool(mask.pixels[row - mask.top, column - mask.left])
