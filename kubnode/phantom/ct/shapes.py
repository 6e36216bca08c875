"""Solids whose axial sections are ellipses, and the painting of one section.

Places are in a standard body's millimetres: x towards the patient's left, y towards the back, and z towards
the feet from the top of the sacrum.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import ArrayLike

from kubnode.phantom.canvas import Image, Points, spline

AIR = -1000
CANVAS_MM = 420  # painted at one pixel a millimetre, with the body's axis in the middle

Layers = Sequence[tuple[float, float]]  # from the outside in: depth under the surface, and HU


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


class Balls:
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


def tube(course: ArrayLike, sign: int = 1) -> Balls:
    return Balls(along(course), sign)


def egg(centre: ArrayLike, half_axes: ArrayLike, degrees: float = 0.0, sign: int = 1) -> Loft:
    (x, y, z), (a, b, c) = np.asarray(centre), np.asarray(half_axes)
    angles = np.linspace(0, np.pi, 7)
    return Loft([(z - c * np.cos(t), x, y, a * np.sin(t), b * np.sin(t), degrees) for t in angles], sign)


@dataclass(frozen=True)
class Part:
    """Solids that merge into one piece, with a common rind."""

    layers: Layers
    solids: Sequence[Solid]


def plain(hu: float, *solids: Solid) -> Part:
    return Part([(0, hu)], solids)


def paint(parts: Iterable[Part], z: float) -> Image:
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
