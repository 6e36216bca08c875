"""The film as a reader sees it: upright, with square pixels, at a screen's size."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from kubnode.findings import Film
from kubnode.geometry import Mask, Orientation, Shape

INSET_ZOOM = 4.0  # over the whole film's scale, unless the stone would not fit
INSET_ROOM = 1.4  # the least width of an inset, in widths of its stone

Window = tuple[float, float]  # the levels shown as black and as white


class Viewport:
    """Lengths are in the units of `Film.pixel_size`: millimetres, if the film has a spacing."""

    def __init__(
        self, film: Film, orientation: Orientation, box: Shape, window: Window | None = None
    ) -> None:
        """Without a window, the film's own levels choose one, and another for each inset."""
        self.film, self.orientation, self._fixed = film, orientation, window
        extent = np.multiply(film.shape, film.pixel_size)
        self.pixels_per_unit = float(np.min((box[::-1] if orientation.swaps_axes else box) / extent))
        rows, columns = np.maximum(np.round(extent * self.pixels_per_unit), 1).astype(int).tolist()
        small = _resize(film.pixels, rows, columns)
        self._window = window or _window(small[::4, ::4], 0.5, 99.8)
        self.grey = orientation.apply(_to_grey(small, *self._window))
        self.shape: Shape = (self.grey.shape[0], self.grey.shape[1])

    def show_graphics(self, source_pixels: NDArray[np.uint8]) -> None:
        """White with a dark edge, so that they read on any part of the film."""
        rows, columns = self.shape[::-1] if self.orientation.swaps_axes else self.shape
        small = cv2.resize(source_pixels, (columns, rows), interpolation=cv2.INTER_AREA)
        gain = max(len(source_pixels) / rows, 1)  # a line of one source pixel stays white
        opacity = np.minimum(self.orientation.apply(small) * (gain / 255), 1)
        edge = cv2.dilate(np.ascontiguousarray(opacity), np.ones((3, 3), np.uint8))
        self.grey = np.rint(self.grey * (1 - edge) + 255 * opacity).astype(np.uint8)

    def rim(self, source_mask: Mask) -> list[NDArray[np.float64]]:
        """The mask's outer contours, as x and y in the view, whose first pixel spans 0 to 1."""
        mask = self.orientation.apply_to_mask(source_mask, self.film.shape)
        upright = self.orientation.apply(self.film.pixels).shape
        scale = np.divide(self.shape, upright)[::-1]
        contours, _ = cv2.findContours(
            mask.pixels.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
        )
        corner = np.array([mask.left + 0.5, mask.top + 0.5])
        return [(contour.reshape(-1, 2) + corner) * scale for contour in contours]

    def inset(
        self, source_mask: Mask, side_px: int, span: float | None = None
    ) -> tuple[NDArray[np.uint8], float]:
        """A square around the stone, from the source's own pixels, and its pixels per unit of length."""
        pixel_size, box = np.array(self.film.pixel_size), np.array(source_mask.pixels.shape)
        span = max(
            span or side_px / (self.pixels_per_unit * INSET_ZOOM), INSET_ROOM * np.max(box * pixel_size)
        )
        size = np.maximum(np.round(span / pixel_size), box).astype(int)
        corner = np.array([source_mask.top, source_mask.left]) - (size - box) // 2
        start, end = np.maximum(corner, 0), np.minimum(corner + size, self.film.shape)
        crop = self.film.pixels[start[0] : end[0], start[1] : end[1]]
        padded = np.pad(crop, np.column_stack([start - corner, corner + size - end]))
        low, high = _window(crop, 0.1, 100)
        # Nearly the crop's own range, but never so narrow that noise looks like a finding.
        spare = max(0.1 * (high - low), (0.35 * (self._window[1] - self._window[0]) - (high - low)) / 2)
        window = self._fixed or (max(low - spare, 0), high + spare)
        grey = _to_grey(_resize(padded, side_px, side_px), *window)
        return self.orientation.apply(grey), side_px / float(np.mean(size * pixel_size))


def _resize(pixels: NDArray[np.uint16], rows: int, columns: int) -> NDArray[np.uint16]:
    whole = min(pixels.shape[0] // rows, pixels.shape[1] // columns)
    if whole > 1:  # OpenCV averages several times faster by a whole factor; at most a source pixel is lost
        pixels = np.asarray(
            cv2.resize(pixels, None, fx=1 / whole, fy=1 / whole, interpolation=cv2.INTER_AREA)
        )
    method = cv2.INTER_AREA if rows * columns < pixels.size else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(pixels, (columns, rows), interpolation=method), dtype=np.uint16)


def _window(pixels: NDArray[np.uint16], *percentiles: float) -> Window:
    exposed = pixels[pixels > 0]  # padding is zero
    low, high = np.percentile(exposed, percentiles) if exposed.size else (0, 0)
    return float(low), float(max(high, low + 1))


def _to_grey(pixels: ArrayLike, low: float, high: float) -> NDArray[np.uint8]:
    levels = (np.asarray(pixels, dtype=np.float32) - low) * (255 / (high - low))
    return np.clip(levels, 0, 255).astype(np.uint8)
