"""A piece of a real film that things are being added to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from kubnode.filters import Image, as_image, blur, resize

from .draws import Points, Rng

Box = tuple[slice, slice]


def padded(image: NDArray[Any], margins: Sequence[tuple[int, int]]) -> Image:
    """With zeros, as `np.pad`, which takes ten times as long on a small image."""
    (top, bottom), (left, right) = margins
    return as_image(cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT))


@dataclass(frozen=True, eq=False)
class Patch:
    """An object's thickness on a box of the scene, and how much of each pixel it covers."""

    box: Box
    thickness: Image
    cover: Image


@dataclass(frozen=True, eq=False)
class Scene:
    image: Image  # changed in place
    spacing_mm: float
    places: Image  # a coarse grid of atlas places, stretched over the image
    blur_mm: float  # the film's own unsharpness, which all that is added must share

    @property
    def shape(self) -> tuple[int, int]:
        return self.image.shape[0], self.image.shape[1]

    @cached_property
    def gain(self) -> float:
        """How strongly this film shows small structures: the unit of all added contrast."""
        step = max(1, round(1.5 / self.spacing_mm))
        small = resize(self.image, (self.shape[0] // step + 1, self.shape[1] // step + 1))
        structure = np.abs(small - blur(small, 4.0))
        return max(float(np.percentile(structure[::2, ::2], 75)), 0.004)

    def locate(self, places: ArrayLike) -> Points:
        """The pixel (x, y) of each place. It may lie outside the scene."""
        wanted = np.atleast_2d(np.asarray(places, dtype=np.float64))
        known, pixels, slope = self._inverse
        nearest = ((wanted[:, :1] - known[:, 0]) ** 2 + (wanted[:, 1:] - known[:, 1]) ** 2).argmin(axis=1)
        return np.asarray(pixels[nearest] + (wanted - known[nearest]) @ slope)

    def holds(self, point: Points, margin_px: float = 0) -> bool:
        (x, y), (rows, columns) = point, self.shape
        return bool(margin_px <= x < columns - margin_px and margin_px <= y < rows - margin_px)

    def anywhere(self, rng: Rng) -> Points:
        """In millimetres from the scene's corner."""
        return rng.random(2) * self.shape[::-1] * self.spacing_mm

    def put(self, thickness: Image, centre: Points, length_mm: float, strength: float) -> None:
        if patch := self.lay(thickness, centre, length_mm):
            self.add(patch.box, patch.thickness, strength)

    def lay(self, thickness: Image, centre: Points, length_mm: float, softness: float = 1.0) -> Patch | None:
        """A canvas scaled so that what is on it has this length. None if that misses the scene."""
        inside = (thickness > 0).astype(np.uint8)
        middle, radius = cv2.minEnclosingCircle(cv2.findNonZero(inside))
        zoom = length_mm / self.spacing_mm / (2 * radius + 1)
        sigma_px = softness * self.blur_mm / self.spacing_mm
        reach = length_mm / self.spacing_mm / 2 + 3 * sigma_px + 2
        box = self.box_around(centre[None], reach)
        if box is None:
            return None
        shift = centre - zoom * np.array(middle) - (box[1].start, box[0].start)
        size = box[1].stop - box[1].start, box[0].stop - box[0].start
        layers = padded(cv2.merge([thickness, as_image(inside)]), [(8, 8), (8, 8)])
        matrix = np.array([[zoom, 0, shift[0] - 8 * zoom], [0, zoom, shift[1] - 8 * zoom]])
        laid = as_image(cv2.warpAffine(blur(layers, 0.3 / zoom), matrix, size))
        return Patch(box, blur(np.ascontiguousarray(laid[..., 0]), sigma_px), laid[..., 1])

    def add(self, box: Box, thickness: Image, strength: float) -> None:
        """Thick tissue scatters and lies on the shoulder of the tone curve, so things behind it show less."""
        self.image[box] += strength * self.transmission(box) * thickness

    def transmission(self, box: Box) -> Image:
        return as_image(np.clip(2.1 - 1.8 * blur(self.image[box], 3 / self.spacing_mm), 0.3, 1))

    def stroke(
        self, curve: Points, width_mm: float, strength: float, wall: float = 0, texture: float | Image = 1.0
    ) -> None:
        """A rod along a curve of pixels; with `wall`, a tube whose lumen is that much darker."""
        box = self.box_around(curve, width_mm / self.spacing_mm + 4)
        if box is None:
            return
        canvas = np.zeros(self.image[box].shape, np.uint8)
        points = [np.round((curve - (box[1].start, box[0].start)) * 16).astype(np.int32)]
        width_px = width_mm / self.spacing_mm
        cv2.polylines(canvas, points, False, 255, max(1, round(width_px)), cv2.LINE_AA, 4)
        if wall and width_px >= 3:
            cv2.polylines(canvas, points, False, 255 * (1 - wall), round(width_px / 2), cv2.LINE_AA, 4)
        drawn = blur(
            as_image(canvas) * (min(1, width_px) / 255), max(self.blur_mm / self.spacing_mm, width_px / 8)
        )
        self.add(box, drawn * (texture if isinstance(texture, float) else texture[box]), strength)

    def box_around(self, points: Points, reach_px: float) -> Box | None:
        left, top = np.maximum(points.min(axis=0) - reach_px, 0).astype(int)
        right, bottom = np.minimum(points.max(axis=0) + reach_px + 1, self.shape[::-1]).astype(int)
        return (slice(top, bottom), slice(left, right)) if right > left + 1 and bottom > top + 1 else None

    @cached_property
    def _inverse(self) -> tuple[Points, Points, Points]:
        step = max(1, len(self.places) // 12)
        rows, columns = np.indices(self.places.shape[:2])[:, ::step, ::step].reshape(2, -1) + 0.5
        zoom = np.array(self.shape[::-1]) / self.places.shape[1::-1]
        pixels = np.column_stack([columns, rows]) * zoom - 0.5
        known = self.places[::step, ::step].reshape(-1, 2).astype(np.float64)
        slope = np.linalg.lstsq(known - known.mean(axis=0), pixels - pixels.mean(axis=0), rcond=None)[0]
        return known, pixels, slope
