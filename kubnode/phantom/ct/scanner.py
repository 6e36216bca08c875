"""Solids whose axial sections are ellipses, and one person's slices of them, with a scanner's noise."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from kubnode.phantom.canvas import Image, Points, spline

AIR = -1000
CANVAS_MM = 420  # painted at one pixel a millimetre, with the body's axis in the middle

Layers = Sequence[tuple[float, float]]  # from the outside in: depth under the surface, and HU

_SECTION_MM = 2.5  # a thicker slice is the mean of several sections
_GRAIN_MM = 0.65
_COARSE = 32


class Solid(Protocol):
    def sections(self, z: float) -> Points:
        """A row for each ellipse at this level: x, y, its two half axes, and its clockwise turn."""


class Loft:
    """Passes smoothly through ellipses, each given as z, x, y, two half axes and a turn in degrees."""

    def __init__(self, stations: ArrayLike, sign: int = 1) -> None:
        self._stations = spline(stations) * (1, sign, 1, 1, 1, sign)

    def sections(self, z: float) -> Points:
        levels = self._stations[:, 0]
        if not levels[0] <= z <= levels[-1]:
            return np.empty((0, 5))
        return np.array([[np.interp(z, levels, values) for values in self._stations[:, 1:].T]])


class Spheres:
    """Spheres, each given as x, y, z and a radius."""

    def __init__(self, balls: ArrayLike, sign: int = 1) -> None:
        self._balls = np.asarray(balls, dtype=np.float64) * (sign, 1, 1, 1)

    def sections(self, z: float) -> Points:
        x, y, level, radius = self._balls[np.abs(self._balls[:, 2] - z) < self._balls[:, 3]].T
        cut = np.sqrt(radius**2 - (level - z) ** 2)
        return np.column_stack([x, y, cut, cut, np.zeros_like(cut)])


def along(course: ArrayLike, step: float = 0.5) -> Points:
    """Spheres on a curve through the given ones, about `step` radii apart."""
    curve = spline(course)
    radii = np.cumsum(
        np.linalg.norm(np.diff(curve[:, :3], axis=0, prepend=curve[:1, :3]), axis=1) / curve[:, 3]
    )
    return np.column_stack([np.interp(np.arange(0, radii[-1], step), radii, values) for values in curve.T])


def tube(course: ArrayLike, sign: int = 1) -> Spheres:
    return Spheres(along(course), sign)


def ellipsoid(centre: ArrayLike, half_axes: ArrayLike, degrees: float = 0.0, sign: int = 1) -> Loft:
    (x, y, z), (a, b, c) = np.asarray(centre), np.asarray(half_axes)
    angles = np.linspace(0, np.pi, 7)
    return Loft([(z - c * np.cos(t), x, y, a * np.sin(t), b * np.sin(t), degrees) for t in angles], sign)


@dataclass(frozen=True)
class Tissue:
    """Solids that merge into one piece, with a common outer layer."""

    layers: Layers
    solids: Sequence[Solid]


def plain(hu: float, *solids: Solid) -> Tissue:
    return Tissue([(0, hu)], solids)


def paint(parts: Iterable[Tissue], z: float) -> Image:
    """The section at this level. A later part covers an earlier one."""
    image = np.full((CANVAS_MM, CANVAS_MM), AIR, np.float32)
    middle = CANVAS_MM / 2
    for part in parts:
        sections = [row for solid in part.solids for row in solid.sections(z).tolist()]
        for depth_mm, hu in part.layers:
            for x, y, a, b, degrees in sections:
                if min(a, b) > depth_mm + 0.3:
                    # OpenCV fills about half a pixel beyond the outline.
                    size = (max(2 * (a - depth_mm) - 1, 0), max(2 * (b - depth_mm) - 1, 0))
                    cv2.ellipse(image, ((middle + x, middle + y), size, degrees), (hu,), cv2.FILLED)
    return image


@dataclass(frozen=True, eq=False)
class Physique:
    """One person's girth, and a smooth deformation of the standard body within each slice."""

    girth: Points
    waves: Points  # for each: cycles per mm in x, y and z, phase, and the shift in x and y

    @classmethod
    def random(cls, rng: np.random.Generator) -> Physique:
        frequencies = rng.normal(0, 1 / 200, (12, 3)) * (1, 1, 0.6)
        waves = [frequencies, rng.uniform(0, 1, (12, 1)), rng.uniform(-1.3, 1.3, (12, 2))]
        return cls(rng.uniform(0.96, 1.05, 2), np.hstack(waves))

    def standard(self, places_mm: Points, z: float) -> Points:
        """The standard body's x and y for these of the person."""
        cycles = places_mm @ self.waves[:, :2].T + z * self.waves[:, 2] + self.waves[:, 3]
        return np.asarray(places_mm / self.girth + np.sin(2 * np.pi * cycles) @ self.waves[:, 4:])

    def own(self, standard_mm: Points, z: float) -> Points:
        """The inverse of `standard`."""
        place = standard_mm
        for _ in range(20):
            place = place + standard_mm - self.standard(place, z)
        return place


def scan(
    parts: Sequence[Tissue], figure: Physique, levels_mm: Points, slice_mm: float, pixel_mm: float, size: int
) -> NDArray[np.int16]:
    """Slices of `size` pixels square, centred on the body's axis."""
    sections = int(np.ceil(slice_mm / _SECTION_MM))
    offsets = ((np.arange(sections) + 0.5) / sections - 0.5) * slice_mm
    steps_mm = ((np.arange(_COARSE) + 0.5) / _COARSE - 0.5) * size * pixel_mm
    coarse_mm = np.stack(np.meshgrid(steps_mm, steps_mm), axis=-1)
    hu = np.empty((len(levels_mm), size, size), np.int16)
    for index, z in enumerate(levels_mm):
        mean = np.mean([paint(parts, z + offset) for offset in offsets], axis=0)
        section = cv2.GaussianBlur(mean, (0, 0), max(0.75, 0.4 * pixel_mm))
        sources = (figure.standard(coarse_mm, z) + CANVAS_MM / 2).astype(np.float32)
        xs, ys = (cv2.resize(part, (size, size)) for part in cv2.split(sources))
        hu[index] = cv2.remap(section, xs, ys, cv2.INTER_LINEAR, borderValue=(AIR,))
    return hu


def add_noise(hu: NDArray[np.int16], noise_hu: float, pixel_mm: float, rng: np.random.Generator) -> None:
    """Each slice gets its own piece of one large sheet of noise, which is quicker than drawing it anew."""
    size = hu.shape[1]
    white = rng.standard_normal((3 * size, 3 * size), dtype=np.float32)
    grains: Image = np.asarray(cv2.GaussianBlur(white, (0, 0), _GRAIN_MM / pixel_mm))
    sheet = np.round(grains * (noise_hu / grains.std())).astype(np.int16)
    for pixels, (top, left) in zip(hu, rng.integers(2 * size, size=(len(hu), 2)), strict=True):
        pixels += sheet[top : top + size, left : left + size]
        np.maximum(pixels, -1024, out=pixels)
