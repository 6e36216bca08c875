"""A film as the networks see it: its exposed field, grey levels and working size."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.filters import Image, as_image, blur, resize
from kubnode.findings import Film
from kubnode.geometry import Mask, Orientation, Shape

Box = tuple[slice, slice]

SAMPLES_PER_LINE = 96
FLAT = 0.07  # a border line varies less than this share of the variation of an exposed line

CLAHE_TILE_MM = 48.0
DETAIL_MM = 6.0
SURROUNDINGS_MM = 24.0


def exposed_field(pixels: NDArray[Any]) -> Box:
    rows, columns = slice(0, pixels.shape[0]), slice(0, pixels.shape[1])
    # One border can hide another: a line through two borders of different greys is not flat.
    for _ in range(3):
        inside = pixels[rows, columns]
        rows, columns = _exposed_lines(inside, rows.start), _exposed_lines(inside.T, columns.start)
    return rows, columns


def _exposed_lines(lines: NDArray[Any], first: int) -> slice:
    samples = np.sort(lines[:, :: max(1, lines.shape[1] // SAMPLES_PER_LINE)], axis=1)
    # The extremes are left out, so that lettering in a border is ignored.
    margin = samples.shape[1] // 12
    spread = samples[:, -1 - margin].astype(np.float32) - samples[:, margin]
    exposed = np.flatnonzero(spread >= FLAT * np.percentile(spread, 95))
    return slice(first + int(exposed[0]), first + int(exposed[-1]) + 1)


def normalise(image: Image) -> Image:
    """Spread the film over 0 to 1, with room at the top for a stone that is its brightest thing."""
    sample = image[::3, ::3]
    above_padding = sample[sample > sample.min()]
    if not above_padding.size:
        return np.zeros_like(image)
    low, high = np.percentile(above_padding, [0.5, 99.5])
    return as_image(np.clip(0.02 + (image - float(low)) * (0.86 / max(float(high - low), 1e-6)), 0, 1))


def clahe(image: Image, limit: float, spacing_mm: float) -> Image:
    """Tiles have a size in millimetres, so that a part of a film looks as it does in the whole."""
    rows, columns = (max(1, round(size * spacing_mm / CLAHE_TILE_MM)) for size in image.shape)
    equalised = cv2.createCLAHE(limit, (columns, rows)).apply(cv2.convertScaleAbs(image, alpha=255))
    return as_image(equalised) / np.float32(255)


def detail(image: Image, spacing_mm: float) -> Image:
    """A high-pass image, divided by its local amplitude."""
    high_pass = image - blur(image, DETAIL_MM / spacing_mm)
    amplitude = blur(np.abs(high_pass), SURROUNDINGS_MM / spacing_mm)
    ratio = high_pass / (4 * amplitude + 0.006)
    return as_image(ratio / np.sqrt(1 + np.abs(ratio)))


def stone_channels(image: Image, spacing_mm: float, clahe_limit: float) -> Image:
    """The stone network's input."""
    equalised = clahe(image, clahe_limit, spacing_mm)
    return as_image(cv2.merge([2 * image - 1, 2 * equalised - 1, detail(image, spacing_mm)]))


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
        pixels: NDArray[Any] = self.orientation.apply(mask.on(source_shape)[self.field]) * np.uint8(255)
        if (self.shape[0] > pixels.shape[0]) != (self.shape[1] > pixels.shape[1]):
            # OpenCV does not average along one axis while it enlarges the other, and the mask would shift.
            pixels = resize(pixels, (self.shape[0], pixels.shape[1]))
        return as_image(np.clip(resize(pixels, self.shape) / 255, 0, 1))


def _enlarge(start: int, stop: int, size: int, field: slice) -> tuple[range, tuple[float, float]]:
    """Along one axis: the source pixels under a box, and the slope and offset from them into the box."""
    zoom = (field.stop - field.start) / size
    first, last = int(start * zoom), min(int(np.ceil(stop * zoom)), field.stop - field.start)
    return range(field.start + first, field.start + last), (1 / zoom, (first + 0.5) / zoom - 0.5 - start)
