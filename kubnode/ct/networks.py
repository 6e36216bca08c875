"""The two networks that read a slice: `anatomy` says where a stone could be, and `outline` draws it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from kubnode.ct.preprocess import CELL_PX, FRAME_PX, Map
from kubnode.filters import Image, resize
from kubnode.inference.bundle import SliceNetworkSettings
from kubnode.inference.model import RunNetwork

FRAMES_AT_ONCE = 8
OUTSIDE_LOGIT = -12.0  # the logit outside the frame
OUTLINE_STEP_PX = 4  # the outline network takes sizes that this divides


def read_anatomy(network: RunNetwork, images: Image, centres: NDArray[np.float64]) -> Image:
    """Every `Map` of each image, which is at the frame's spacing. The level is NaN outside the frame."""
    count, rows, columns = images.shape
    height, width = FRAME_PX
    corners = np.rint((centres + np.divide(FRAME_PX, 2)) / CELL_PX).astype(int) * CELL_PX
    maps = np.empty((count, rows // CELL_PX, columns // CELL_PX, len(Map)), dtype=np.float32)
    margins = ((height, height + CELL_PX), (width, width + CELL_PX))
    for start in range(0, count, FRAMES_AT_ONCE):
        some = range(start, min(start + FRAMES_AT_ONCE, count))
        frames = np.stack(
            [np.pad(images[at], margins)[corners[at, 0] :, corners[at, 1] :][:height, :width] for at in some]
        )[..., None]
        # A body and its mirror image get the same answer, so neither side is favoured.
        both = (network(frames)[0] + network(frames[:, :, ::-1])[0][:, :, ::-1]) / 2
        for at, framed in zip(some, both, strict=True):
            top, left = (corners[at] - FRAME_PX) // CELL_PX
            maps[at] = [*[OUTSIDE_LOGIT] * Map.LEVEL, np.nan]
            inside = maps[at, max(top, 0) : top + height // CELL_PX, max(left, 0) : left + width // CELL_PX]
            inside[:] = framed[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]]
    return maps


@dataclass(frozen=True)
class SliceNetwork:
    anatomy: RunNetwork
    outline: RunNetwork
    settings: SliceNetworkSettings

    def outlines(self, image: Image, spacing_mm: tuple[float, float]) -> Image:
        """For each pixel, how much it looks like part of a stone, wherever it lies."""
        shape = (image.shape[0], image.shape[1])
        scales = np.divide(spacing_mm, self.settings.spacing_mm)
        # It was trained on the usual range of pixel sizes, and resampling would blur the smallest stones.
        if np.abs(np.log(scales)).max() > 0.3:
            rows, columns = np.maximum(np.rint(shape * scales), 1).astype(int)
            image = resize(image, (rows, columns)).clip(0, 1)
        padded = np.pad(image, [(0, -size % OUTLINE_STEP_PX) for size in image.shape], mode="edge")
        logits = self.outline(padded[None, ..., None])[0][0, : image.shape[0], : image.shape[1], 0]
        return resize(expit(logits), shape).clip(0, 1)
