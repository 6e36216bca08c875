"""One image's part of an export, whatever the tool: polygons, run lengths, boxes, points and a label."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from kubnode.datasets.case import Extent, Label, LabelledStone, check_size
from kubnode.datasets.errors import DatasetError, reading
from kubnode.datasets.options import StoneClasses, whole_image_label
from kubnode.geometry import Mask, Shape

POINT_RADIUS_MM = 2.0  # how far a click may be from its stone
LARGEST_SHARE = 0.5  # of an image that a stone's box can cover

Corners = NDArray[np.float64]  # the x and y of each


@dataclass(frozen=True, eq=False)
class Region:
    """One stone as it was drawn. An outline may have several polygons; a box or a point has one."""

    extent: Extent
    polygons: tuple[Corners, ...]

    @classmethod
    def of(cls, extent: Extent, *polygons: ArrayLike) -> Region:
        corners = tuple(np.asarray(each, float).reshape(-1, 2) for each in polygons)
        if not all(each.size and np.isfinite(each).all() for each in corners):
            raise ValueError("a coordinate is missing, or is not a number")
        return cls(extent, corners)


@dataclass(frozen=True, eq=False)
class Runs:
    """An outline as run lengths within a box. They start with background."""

    lengths: tuple[int, ...]
    shape: Shape
    down_columns: bool
    corner: tuple[int, int] = (0, 0)

    def mask(self) -> Mask:
        if sum(self.lengths) != self.shape[0] * self.shape[1]:
            raise ValueError("its run lengths do not add up to the film's size")
        pixels = np.repeat(np.arange(len(self.lengths)) % 2 == 1, self.lengths)
        return Mask(*self.corner, pixels.reshape(self.shape, order="F" if self.down_columns else "C"))


@dataclass(frozen=True)
class Annotation:
    path: Path
    file_name: str
    regions: tuple[Region | Runs, ...] = ()
    label: Label | None = None  # what it says of the whole image
    size: Shape | None = None  # of the picture that was annotated
    relative: bool = False  # coordinates are shares of the width and the height

    @property
    def where(self) -> str:
        return f"{self.path}, {self.file_name}"

    @property
    def points_only(self) -> bool:
        return {getattr(each, "extent", Extent.OUTLINE) for each in self.regions} == {Extent.POINT}

    def draw(self, shape: Shape) -> NDArray[np.bool_]:
        check_size(self.where, self.size or shape, shape)
        drawn = np.zeros(shape, dtype=bool)
        with reading(self.where):
            for region in self.regions:
                if isinstance(region, Runs):
                    if region.down_columns or np.greater(region.shape, shape).any():
                        check_size(self.where, region.shape, shape)
                    mask = region.mask()
                    drawn[mask.box] |= mask.pixels
                elif region.extent is Extent.OUTLINE:
                    masks = list(
                        filter(None, (_fill(each, shape) for each in self._in_pixels(region, shape)))
                    )
                    if not masks:
                        raise DatasetError.at(self.where, "a polygon covers no pixel of the film")
                    for mask in masks:
                        drawn[mask.box] |= mask.pixels
        return drawn

    def unoutlined(self, shape: Shape, pixel_mm: float) -> list[LabelledStone]:
        stones = []
        for region in self.regions:
            if isinstance(region, Region) and region.extent is not Extent.OUTLINE:
                [corners] = self._in_pixels(region, shape)
                x, y = centre = corners.mean(axis=0)
                if not (1 <= x < shape[1] and 1 <= y < shape[0]):
                    raise DatasetError.at(
                        self.where,
                        f"a {region.extent} at x {x:g}, y {y:g} is not inside the film's {shape[1]} x "
                        f"{shape[0]} pixels; give pixels from the top left",
                    )
                if region.extent is Extent.POINT:
                    corners = ellipse(centre, [max(POINT_RADIUS_MM / pixel_mm, 1)] * 2)
                if (mask := _fill(corners, shape)) is None:
                    raise DatasetError.at(self.where, f"the box at x {x:g}, y {y:g} covers no pixel")
                if mask.area > LARGEST_SHARE * shape[0] * shape[1]:
                    raise DatasetError.at(
                        self.where, "a box covers most of the film; label the whole film stone instead"
                    )
                stones.append(LabelledStone(mask, extent=region.extent))
        return stones

    def _in_pixels(self, region: Region, shape: Shape) -> list[Corners]:
        return [each * shape[::-1] if self.relative else each for each in region.polygons]


def box(left: float, top: float, right: float, bottom: float) -> Corners:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def ellipse(centre: ArrayLike, radii: ArrayLike) -> Corners:
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    return np.asarray(np.column_stack([np.cos(angles), np.sin(angles)]) * radii + np.asarray(centre), float)


def turned(corners: Corners, degrees: float, about: ArrayLike) -> Corners:
    """Clockwise on the screen."""
    rotation = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    return np.asarray((corners - np.asarray(about)) @ rotation + np.asarray(about))


def label_of(tags: Iterable[str], where: str, stone_classes: StoneClasses) -> Label | None:
    """What an image's tags say. Others, such as "good quality", say nothing."""
    labels = {Label.STONE if stone_classes.is_chosen(tag) else whole_image_label(tag) for tag in tags} - {
        None
    }
    if len(labels) > 1:
        raise DatasetError.at(where, f"is tagged both {' and '.join(sorted(map(str, labels)))}; keep one")
    return next(iter(labels), None)


def _fill(corners: NDArray[Any], shape: Shape) -> Mask | None:
    """The pixels whose centres are inside, if any.

    OpenCV's fill takes in the outline too, which adds a pixel to every diameter.
    """
    left, top = np.clip(np.floor(corners.min(axis=0)), 0, shape[::-1]).astype(int).tolist()
    right, bottom = np.clip(np.ceil(corners.max(axis=0)), 0, shape[::-1]).astype(int).tolist()
    ys, xs = np.arange(top, bottom) + 0.5, np.arange(left, right) + 0.5
    inside = np.zeros((len(ys), len(xs)), dtype=bool)
    for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, 1, axis=0), strict=True):
        if (crossed := (y0 <= ys) != (y1 <= ys)).any():
            inside[crossed] ^= xs >= (x0 + (ys[crossed, None] - y0) * (x1 - x0) / (y1 - y0))
    return Mask.of(inside, top, left) if inside.any() else None
