"""A slice as the networks see it: one window, and one frame around the body."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.filters import Image, as_image, resize

WINDOW_HU = (-140.0, 260.0)
FRAME_PX = (128, 160)
FRAME_SPACING_MM = 2.0
CELL_PX = 2  # the anatomy network's maps are this much coarser than its frame
LEVEL_UNIT_MM = 100.0
SOFT_TISSUE = 0.2  # a grey between fat and water in any abdominal window
DARKEST_ORGANS = 0.33  # their grey in the darkest window that the networks know well
BEHIND_MM = 12.0  # the urinary tract lies this far behind the middle of the body


class Map(IntEnum):
    """The anatomy network's outputs. All but the last are logits."""

    KIDNEY = 0  # with its sinus and pelvis
    URETER = 1  # where one may run
    BLADDER = 2
    ARTERY = 3  # the aorta and the iliac arteries
    MIDLINE = 4  # the vertebral body, and below the sacrum the middle of the pelvis
    STONE = 5  # something dense here would be a stone
    LEVEL = 6  # how far below the top of the sacrum, on a standard body


def window(hu: NDArray[Any]) -> Image:
    low, high = WINDOW_HU
    return np.clip((as_image(hu) - low) / (high - low), 0, 1)


def brighten(picture: Image) -> Image:
    """For a slice that comes in a window of its own: lifts dark organs, and keeps black and white."""
    tissue = picture[(picture > 0.04) & (picture < 0.9)]
    organs = float(np.quantile(tissue, 0.7)) if len(tissue) else 1.0
    if organs >= DARKEST_ORGANS:
        return picture
    return as_image(np.interp(picture, (0, organs, 1), (0, DARKEST_ORGANS, 1)))


def frame_centre(image: Image, spacing_mm: float) -> tuple[float, float]:
    """The row and column on which to centre the frame. Neither fat nor the table moves it."""
    side = max(1, round(8 / spacing_mm))
    solid = cv2.erode((image > SOFT_TISSUE).astype(np.uint8), np.ones((side, side), np.uint8))
    moments = cv2.moments(solid, binaryImage=True)
    if not moments["m00"]:
        return image.shape[0] / 2, image.shape[1] / 2
    return moments["m01"] / moments["m00"] + BEHIND_MM / spacing_mm, moments["m10"] / moments["m00"]


def rescale(image: NDArray[Any], spacing_mm: tuple[float, float]) -> Image:
    """To the frame's spacing, as nearly as a whole number of cells allows."""
    cells = np.multiply(image.shape, spacing_mm) / (FRAME_SPACING_MM * CELL_PX)
    rows, columns = np.maximum(np.rint(cells), 1).astype(int) * CELL_PX
    return resize(image, (rows, columns))
