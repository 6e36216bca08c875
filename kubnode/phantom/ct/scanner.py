"""From the standard body's sections to one person's slices, with a scanner's blur and noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.phantom.canvas import Image, Points
from kubnode.phantom.ct.shapes import AIR, CANVAS_MM, Part, paint

_SECTION_MM = 2.5  # a thicker slice is the mean of several sections
_GRAIN_MM = 0.65
_COARSE = 32


@dataclass(frozen=True, eq=False)
class Figure:
    """One person's girth, and their smooth departure from the standard body within each slice."""

    girth: Points
    waves: Points  # for each: cycles per mm in x, y and z, phase, and the shift in x and y

    @classmethod
    def random(cls, rng: np.random.Generator) -> Figure:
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
    parts: Sequence[Part], figure: Figure, levels_mm: Points, slice_mm: float, pixel_mm: float, size: int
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
