"""A slice as the networks see it (one window, one frame around the body), and boxes cut from a volume."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.filters import Image, as_image, resize
from kubnode.findings import Volume
from kubnode.geometry import VoxelMask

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


def voxel_mm(volume: Volume) -> NDArray[np.float64]:
    return np.array([np.median(volume.slabs_mm), *volume.spacing_mm])


def box_around(
    mask: VoxelMask, volume: Volume, margin_mm: float | tuple[float, float, float]
) -> tuple[slice, ...]:
    margins = np.ceil(np.divide(margin_mm, voxel_mm(volume))).astype(int)
    return tuple(
        slice(max(0, side.start - margin), min(size, side.stop + margin))
        for side, margin, size in zip(mask.box, margins, volume.hu.shape, strict=True)
    )


def within(mask: VoxelMask, box: tuple[slice, ...]) -> NDArray[np.bool_]:
    """`mask` on the grid of a box that holds it."""
    first, top, left = (at - side.start for at, side in zip(mask.corner, box, strict=True))
    return VoxelMask((first, top, left), mask.voxels).on(tuple(side.stop - side.start for side in box))
