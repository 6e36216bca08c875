"""The CT paper's method: one score for each axial slice, and no outline. Training shares its views."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from cv2.typing import MatLike
from numpy.typing import NDArray

from kubnode.filters import Image, as_image, resize
from kubnode.findings import Volume
from kubnode.inference.bundle import SliceClassifierSettings
from kubnode.inference.model import RunNetwork

Box = tuple[slice, slice]

SLICES_AT_ONCE = 4  # A ResNet50 takes about 100 MB for each, at the paper's size.
# A flank, as shares of the body's depth from the front, and of its width from the midline.
FLANK_FRONT, FLANK_BACK, FLANK_WIDTH = 0.3, 0.85, 0.35
OUTLINE_PX = 128  # the size at which the body is found


@dataclass(frozen=True)
class SliceClassifier:
    settings: SliceClassifierSettings
    network: RunNetwork

    @property
    def not_assessed(self) -> tuple[str, ...]:
        return ("ureters", "bladder") if self.settings.field == "flanks" else ()

    def scores(self, volume: Volume, slices: Sequence[int]) -> NDArray[np.float32]:
        """For each of those slices, the score of its best view."""
        scores: list[np.float32] = []
        for start in range(0, len(slices), SLICES_AT_ONCE):
            images = windowed(volume.hu[list(slices[start : start + SLICES_AT_ONCE])], self.settings)
            batch = np.concatenate([views(image, self.settings) for image in images])
            scores.extend(self.network(batch[..., None])[0].reshape(len(images), -1).max(axis=1))
        return as_image(np.array(scores))


def windowed(hu: NDArray[np.int16], settings: SliceClassifierSettings) -> Image:
    """From 0 to 1."""
    low, high = settings.window_hu
    return as_image(np.clip((as_image(hu) - low) / (high - low), 0, 1))


def views(image: Image, settings: SliceClassifierSettings) -> Image:
    """What the network sees of a windowed slice: all of it, or each flank; resampled and z-scored."""
    parts = [image[box] for box in flanks(image)] if settings.field == "flanks" else [image]
    resampled = [resize(part, (settings.size_px, settings.size_px)) for part in parts]
    return as_image(np.stack([(view - view.mean()) / max(view.std(), 1e-3) for view in resampled]))


def flanks(image: Image) -> tuple[Box, Box]:
    """Where the kidneys lie: a box on each side of the body's midline, the image's left one first."""
    top, bottom, left, right = _body(image)
    rows = slice(*(round(top + share * (bottom - top)) for share in (FLANK_FRONT, FLANK_BACK)))
    midline, width = round((left + right) / 2), int(FLANK_WIDTH * (right - left))
    return (rows, slice(midline - width, midline)), (rows, slice(midline, midline + width))


def _body(image: Image) -> tuple[float, float, float, float]:
    """The top, bottom, left and right of the patient without the table; failing that, of the image."""
    rows, columns = image.shape
    small = resize(image, (OUTLINE_PX, OUTLINE_PX))
    # Fat is as black as air in a narrow window, so all that the skin encloses is filled in.
    tissue = cv2.dilate((small > 0.05 * np.percentile(small, 90)).view(np.uint8), np.ones((2, 2)))
    filled = cv2.drawContours(tissue, _outlines(tissue), -1, (1,), cv2.FILLED)
    solid = _outlines(cv2.morphologyEx(filled, cv2.MORPH_OPEN, np.ones((11, 11))))
    largest = cv2.boundingRect(max(solid, key=cv2.contourArea)) if solid else (0, 0, 0, 0)
    x, y, width, height = (edge / OUTLINE_PX for edge in largest)
    if min(width, height) < 0.2:
        return 0, rows, 0, columns
    return y * rows, (y + height) * rows, x * columns, (x + width) * columns


def _outlines(mask: MatLike) -> Sequence[MatLike]:
    return cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
