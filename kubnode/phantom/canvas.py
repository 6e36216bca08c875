"""Drawing in thickness: shapes add up, as they do in a projection.

Shapes are given in a standard body's millimetres, as (x, y) from the top of the sacrum, with x towards the
patient's left and y towards the feet. A `Build` turns them into one person's.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Image = NDArray[np.float32]
Points = NDArray[np.float64]

SPACING_MM = 0.4
CENTRE_Y_MM = -22.0  # where the beam is centred
_SUBPIXEL_BITS = 4


@dataclass(frozen=True, eq=False)
class BodyShape:
    """One person's size, and a smooth deformation of the standard body."""

    scale: Points  # across and along, with the beam's magnification
    waves: Points  # for each: cycles per mm in x and y, phase, and the shift in x and y

    @classmethod
    def random(cls, rng: np.random.Generator) -> BodyShape:
        waves = [rng.normal(0, 1 / 330, (6, 2)), rng.uniform(0, 1, (6, 1)), rng.uniform(-2, 2, (6, 2))]
        return cls(rng.uniform(1.03, 1.11, 2), np.hstack(waves))

    def on_film(self, points: ArrayLike) -> Points:
        """Millimetres from the film's centre."""
        standard = np.asarray(points, dtype=np.float64)
        shift = np.sin(2 * np.pi * (standard @ self.waves[:, :2].T + self.waves[:, 2])) @ self.waves[:, 3:]
        return np.asarray((standard + shift - (0, CENTRE_Y_MM)) * self.scale)


class Canvas:
    def __init__(self, field_mm: tuple[float, float], build: BodyShape) -> None:
        self.image: Image = np.zeros([max(round(side / SPACING_MM), 1) for side in field_mm], np.float32)
        self._build = build

    def solid(
        self,
        outline: ArrayLike,
        depth: float,
        rounding_mm: float,
        *,
        cortex: float = 0.0,
        holes: Sequence[ArrayLike] = (),
        blur_mm: float = 0.4,
    ) -> None:
        """A body that reaches its full depth `rounding_mm` inside its outline, with a denser rim."""
        curves = [self._to_pixels(spline(points, closed=True)) for points in (outline, *holes)]
        corner, patch = _patch(curves[0], blur_mm)
        cv2.fillPoly(patch, [_fixed(curve - corner) for curve in curves], 255, shift=_SUBPIXEL_BITS)
        inside_mm = cv2.distanceTransform(patch, cv2.DIST_L2, cv2.DIST_MASK_5) * SPACING_MM
        thickness = depth * np.sqrt(1 - (1 - np.minimum(inside_mm / rounding_mm, 1)) ** 2)
        if cortex:
            thickness += cortex * np.exp(-inside_mm / 1.3) * (patch > 0)
        self._add(corner, blur(thickness, blur_mm))

    def ridge(self, course: ArrayLike, strength: float, width_mm: float) -> None:
        """A soft line that fades at both ends, such as a bone's cortex seen edge on."""
        curve = self._to_pixels(spline(course))
        corner, patch = _patch(curve, width_mm)
        points, width = _fixed(curve - corner), max(round(width_mm / SPACING_MM), 1)
        levels = 255 * np.sin(np.linspace(0.05, np.pi - 0.05, len(points) - 1)) ** 0.6
        for start, end, level in zip(points.tolist(), points[1:].tolist(), levels, strict=False):
            cv2.line(patch, start, end, int(level), width, shift=_SUBPIXEL_BITS)
        self._add(corner, blur(patch * np.float32(strength / 255), 0.45 * width_mm))

    def _to_pixels(self, points: Points) -> Points:
        centre = (np.array(self.image.shape[::-1]) - 1) / 2
        return np.asarray(self._build.on_film(points) / SPACING_MM + centre)

    def _add(self, corner: NDArray[np.int_], patch: Image) -> None:
        left, top = corner
        visible = patch[max(-top, 0) :, max(-left, 0) :]
        target = self.image[max(top, 0) :, max(left, 0) :][: visible.shape[0], : visible.shape[1]]
        target += visible[: target.shape[0], : target.shape[1]]


def spline(points: ArrayLike, closed: bool = False) -> Points:
    """A Catmull-Rom curve through the points."""
    knots = np.asarray(points, dtype=np.float64)
    knots = np.vstack([knots[-1:], knots, knots[:2]] if closed else [knots[:1], knots, knots[-1:]])
    a, b, c, d = (knots[first : len(knots) - 3 + first, None] for first in range(4))
    t = np.linspace(0, 1, 8, endpoint=False)[:, None]
    curve = b + t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a))) / 2
    return np.vstack([curve.reshape(-1, knots.shape[1]), knots[-2]])


def oval(x: float, y: float, across_mm: float, along_mm: float, degrees: float = 0.0) -> Points:
    """Points on an ellipse with these half axes, turned clockwise."""
    angles = np.linspace(0, 2 * np.pi, 10, endpoint=False)
    ring = (across_mm * np.cos(angles) + 1j * along_mm * np.sin(angles)) * np.exp(1j * np.radians(degrees))
    return np.column_stack([x + ring.real, y + ring.imag])


def on_side(sign: int, points: ArrayLike) -> Points:
    """The left side's points, as they are for +1 and mirrored for -1."""
    return np.asarray(points, dtype=np.float64) * (sign, 1)


def symmetric(left_half: ArrayLike) -> Points:
    return np.vstack([on_side(1, left_half), on_side(-1, left_half)[::-1]])


def blur(image: ArrayLike, sigma_mm: float) -> Image:
    pixels, sigma = np.asarray(image, dtype=np.float32), sigma_mm / SPACING_MM
    if sigma < 4:
        return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma), dtype=np.float32)
    width = round(2 * sigma) | 1  # three box filters come close, at a cost that does not grow with sigma
    for _ in range(3):
        pixels = np.asarray(cv2.blur(pixels, (width, width)), dtype=np.float32)
    return pixels


def texture(rng: np.random.Generator, shape: tuple[int, ...], across_mm: float, along_mm: float) -> Image:
    """Smooth noise of about unit strength, with grains of the given size."""
    grains = [max(round(n * SPACING_MM / mm), 2) for n, mm in zip(shape, (along_mm, across_mm), strict=True)]
    coarse = rng.standard_normal(grains, dtype=np.float32)
    return np.asarray(cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC), np.float32)


def _patch(curve: Points, blur_mm: float) -> tuple[NDArray[np.int_], NDArray[np.uint8]]:
    margin = 3 * blur_mm / SPACING_MM + 3
    corner = np.floor(curve.min(axis=0) - margin).astype(int)
    width, height = np.ceil(curve.max(axis=0) + margin).astype(int) - corner
    return corner, np.zeros((height, width), np.uint8)


def _fixed(points: Points) -> NDArray[np.int32]:
    return np.asarray(np.round(points * 2**_SUBPIXEL_BITS), dtype=np.int32)
