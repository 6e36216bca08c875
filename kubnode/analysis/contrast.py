"""Grey levels as the networks see them."""

from __future__ import annotations

import cv2
import numpy as np

from kubnode.analysis.filters import Image, as_image, blur

CLAHE_TILE_MM = 48.0
DETAIL_MM = 6.0
SURROUNDINGS_MM = 24.0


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
    """What stands out from its surroundings, in units of how busy those are."""
    high_pass = image - blur(image, DETAIL_MM / spacing_mm)
    busyness = blur(np.abs(high_pass), SURROUNDINGS_MM / spacing_mm)
    ratio = high_pass / (4 * busyness + 0.006)
    return as_image(ratio / np.sqrt(1 + np.abs(ratio)))


def stone_channels(image: Image, spacing_mm: float, clahe_limit: float) -> Image:
    """The stone network's input."""
    equalised = clahe(image, clahe_limit, spacing_mm)
    return as_image(cv2.merge([2 * image - 1, 2 * equalised - 1, detail(image, spacing_mm)]))
