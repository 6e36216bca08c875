"""A study on the standard abdomen, on which the anatomy aligns two studies of either kind."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import RegularGridInterpolator

from kubnode.findings import Analysis, CtStone, Film, Site, Stone, Volume

Point = NDArray[np.float64]

FILM_MAGNIFICATION = 1.1  # the film's atlas is at the detector, and the CT's is in the patient
EDGE_MM = 3.0  # a place nearer to the edge of an image is not covered
DOUBTFUL_EDGE_MM = 15.0  # the same, in an organ of which only a part was assessed
BLANK_MM = 8.0
BLANK_RANGE = 0.02  # of the film's own


@dataclass(frozen=True, eq=False)
class AlignedStudy:
    """A place is (x, y) on the film's atlas. A pixel is a row, or a CT's slice, and a column."""

    image: Film | Volume
    analysis: Analysis

    @property
    def is_ct(self) -> bool:
        return isinstance(self.image, Volume)

    @cached_property
    def mm_per_pixel(self) -> Point:
        """On the atlas, along each of the two axes."""
        return np.asarray(1 / np.linalg.norm(self.pixels_per_mm, axis=0))

    def place_of(self, stone: Stone) -> Point:
        if isinstance(stone, CtStone):
            return self._place_at(stone.mask.indices.mean(axis=0)[[0, 2]])
        return self._place_at(stone.source_mask.centre)

    def length_of(self, stone: Stone) -> float:
        """Its long axis on the atlas, which even a film without a spacing has."""
        if isinstance(stone, CtStone):
            return stone.long_axis_mm * FILM_MAGNIFICATION
        points = np.argwhere(stone.source_mask.pixels) * self.mm_per_pixel
        turns = np.linspace(0, np.pi, 12, endpoint=False)
        return float(np.ptp(points @ [np.cos(turns), np.sin(turns)], axis=0).max() + self.mm_per_pixel.mean())

    def pixel_at(self, place: Point) -> Point:
        """It may lie outside the image."""
        pixel = np.array([(axis.start + axis.stop) / 2 for axis in self._box])
        for _ in range(12):
            pixel = pixel + (place - self._place_at(pixel)) @ self.pixels_per_mm
        return pixel

    def covers(self, stone: Stone, place: Point) -> bool:
        """Whether it assessed the place of a stone of the other study."""
        gaps = [gap for gap in self.analysis.not_assessed if _may_hide(gap, stone)]
        if any(not gap.startswith("part") for gap in gaps):
            return False
        pixel, margin = self.pixel_at(place), (DOUBTFUL_EDGE_MM if gaps else EDGE_MM) / self.mm_per_pixel
        starts, stops = np.array([(axis.start, axis.stop) for axis in self._box]).T
        inside = bool(np.all((pixel >= starts + margin) & (pixel < stops - margin)))
        return inside and not (gaps and self._is_blank(pixel))

    def _is_blank(self, pixel: Point) -> bool:
        """As under a shield or a slanted collimator."""
        if not isinstance(self.image, Film):
            return False
        reach = BLANK_MM / self.mm_per_pixel
        (top, left), (bottom, right) = (pixel - reach).astype(int), (pixel + reach + 1).astype(int)
        here, whole = self.image.pixels[top:bottom, left:right], self.image.pixels[::8, ::8]
        return bool(
            np.ptp(np.percentile(here, [5, 70])) < BLANK_RANGE * np.ptp(np.percentile(whole, [1, 99]))
        )

    @property
    def _box(self) -> tuple[slice, slice]:
        assert self.analysis.atlas
        return self.analysis.atlas.box

    @cached_property
    def _atlas(self) -> RegularGridInterpolator:
        assert self.analysis.atlas
        places = self.analysis.atlas.places_mm * (FILM_MAGNIFICATION if self.is_ct else 1)
        axes = [
            axis.start + (np.arange(cells) + 0.5) * (axis.stop - axis.start) / cells - 0.5
            for axis, cells in zip(self._box, places.shape[:2], strict=True)
        ]
        return RegularGridInterpolator(axes, places.astype(np.float64), bounds_error=False, fill_value=None)

    @cached_property
    def pixels_per_mm(self) -> Point:
        """The linear map from a step on the atlas to a step in pixels."""
        pixels = np.dstack(np.meshgrid(*self._atlas.grid, indexing="ij")).reshape(-1, 2)
        places = self._atlas.values.reshape(-1, 2)
        return np.asarray(np.linalg.lstsq(places - places.mean(axis=0), pixels - pixels.mean(axis=0))[0])

    def _place_at(self, pixel: ArrayLike) -> Point:
        return np.asarray(self._atlas(np.atleast_2d(pixel))[0])


def _may_hide(gap: str, stone: Stone) -> bool:
    """`gap` is one of `Analysis.not_assessed`."""
    words = {word.removesuffix("s") for word in gap.split()}
    if not words & set(Site):  # such as what metal in the pelvis obscures
        return stone.site is not Site.KIDNEY or "pelvis" not in gap
    sides, levels = words & {"left", "right"}, words & {"upper", "middle", "lower"}
    return stone.site in words and sides <= {stone.side} and levels <= {stone.level}
