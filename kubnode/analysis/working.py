"""A film as the networks work on it, and the way back to its own pixels."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from kubnode.analysis.contrast import normalise
from kubnode.analysis.field import Box
from kubnode.analysis.filters import Image, as_image, resize
from kubnode.findings import Film
from kubnode.geometry import Mask, Orientation, Shape


@dataclass(frozen=True, eq=False)
class WorkingFilm:
    """The exposed field: upright, normalised, with square pixels of `spacing_mm`."""

    image: Image
    spacing_mm: float
    field: Box  # in the source
    orientation: Orientation

    @classmethod
    def of(
        cls, film: Film, field: Box, orientation: Orientation, width_mm: float, spacing_mm: float
    ) -> WorkingFilm:
        """`width_mm` is the width of one source pixel."""
        pixels = film.pixels[field]
        height, width = film.pixel_size
        zoom = width_mm / spacing_mm
        shape = max(1, round(pixels.shape[0] * zoom * height / width)), max(1, round(pixels.shape[1] * zoom))
        image = np.ascontiguousarray(orientation.apply(normalise(resize(pixels, shape))))
        return cls(image, spacing_mm, field, orientation)

    @property
    def shape(self) -> Shape:
        return self.image.shape[0], self.image.shape[1]

    def to_source(self, top: int, left: int, probability: Image) -> Mask:
        """The source's pixels inside the 0.5 line of a box of probabilities, as one solid piece."""
        back = self.orientation.inverse
        box = back.apply_to_mask(Mask(top, left, np.ones(probability.shape, dtype=bool)), self.shape)
        rows, columns = self.shape[::-1] if back.swaps_axes else self.shape
        row_span, row_map = _enlarge(box.top, box.bottom, rows, self.field[0])
        column_span, column_map = _enlarge(box.left, box.right, columns, self.field[1])
        fine = cv2.warpAffine(
            np.ascontiguousarray(back.apply(probability)),
            np.array([[column_map[0], 0, column_map[1]], [0, row_map[0], row_map[1]]]),
            (len(column_span), len(row_span)),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        # On a coarse source, a tiny stone may lie between the pixel centres: keep the nearest.
        inside = (fine >= min(0.5, float(fine.max()))).astype(np.uint8)
        outlines, _ = cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        solid = cv2.drawContours(np.zeros_like(inside), [max(outlines, key=cv2.contourArea)], 0, 1, -1)
        return Mask.of(solid > 0, row_span.start, column_span.start)

    def from_source(self, mask: Mask, source_shape: Shape) -> Image:
        """How much of each working pixel a mask on the source covers."""
        pixels = self.orientation.apply(mask.on(source_shape)[self.field]).astype(np.uint8) * np.uint8(255)
        return as_image(np.clip(resize(pixels, self.shape) / 255, 0, 1))


def _enlarge(start: int, stop: int, size: int, field: slice) -> tuple[range, tuple[float, float]]:
    """Along one axis: the source pixels under a box, and the slope and offset from them into the box."""
    zoom = (field.stop - field.start) / size
    first, last = int(start * zoom), min(int(np.ceil(stop * zoom)), field.stop - field.start)
    return range(field.start + first, field.start + last), (1 / zoom, (first + 0.5) / zoom - 0.5 - start)
