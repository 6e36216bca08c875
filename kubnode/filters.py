"""The image operations that the models and training share, on float32 arrays."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.geometry import Shape

Image = NDArray[np.float32]


def as_image(pixels: NDArray[Any]) -> Image:
    return np.asarray(pixels, dtype=np.float32)


def resize(pixels: NDArray[Any], shape: Shape) -> Image:
    """Average when shrinking, so that noise does not alias; interpolate when enlarging."""
    shrinking = shape[0] * shape[1] < pixels.shape[0] * pixels.shape[1]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC
    return as_image(cv2.resize(pixels if shrinking else as_image(pixels), shape[::-1], interpolation=method))


def blur(image: Image, sigma_px: float) -> Image:
    """A Gaussian blur. A wide one is two box filters, whose cost does not grow with the width."""
    if sigma_px <= 0:
        return image
    if sigma_px < 3:
        return as_image(cv2.GaussianBlur(image, (0, 0), sigma_px))
    width = int(sigma_px * 6**0.5) | 1
    return as_image(cv2.blur(cv2.blur(image, (width, width)), (width, width)))


def distance_to(mask: NDArray[np.bool_]) -> Image:
    """In pixels, approximately."""
    return as_image(cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3))


def grow(mask: NDArray[np.bool_], radius_px: float) -> NDArray[np.bool_]:
    return distance_to(mask) <= radius_px
