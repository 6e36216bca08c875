"""The paper's crops: cut once from films prepared as the node prepares them, and drawn in batches."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.datasets.case import pieces
from kubnode.filters import Image, as_image
from kubnode.kub.sliding_window import Corner, Regions, cut

from .settings import STRIDE_PX, WINDOW_PX

Pixels = NDArray[np.uint8]

PATCH_PX = 2 * WINDOW_PX  # a window, with a margin for rotation, shift and zoom
MIN_NEGATIVE_CROPS = 2  # from each film, so that one without stones counts too
# A sliding window meets a stone anywhere. A U-Net that saw only centred ones would mark every centre.
OFF_CENTRE_PX = 40

ROTATION_DEGREES = 180.0
SHIFT_PX = STRIDE_PX / 2  # as far as a stone can be from the centre of its nearest window
ZOOM = 0.2


@dataclass(frozen=True, eq=False)
class Crops:
    stones: Pixels  # patches centred on a stone
    negatives: Pixels  # patches with none
    windows: Pixels  # for the U-Net, one of each stone
    masks: NDArray[np.bool_]  # of those windows

    @classmethod
    def of(
        cls,
        regions: Regions,
        stone_mask: NDArray[np.bool_],
        doubtful: NDArray[np.bool_],
        rng: np.random.Generator,
    ) -> Crops:
        """Stones that lie mostly over bone, or below the top of the pelvis, are left out."""
        image = _as_pixels(regions)
        centres = [
            np.round(stone.centre).astype(int)
            for stone in pieces(stone_mask)
            if regions.searched[stone.box][stone.pixels].mean() >= 0.5
        ]
        off_centre = [centre + rng.integers(-OFF_CENTRE_PX, OFF_CENTRE_PX + 1, 2) for centre in centres]
        marked = stone_mask | doubtful
        negatives = [
            centre
            for centre in _random_centres(regions, rng)
            if not _patches_at(marked, [centre], PATCH_PX).any()
        ]
        return cls(
            _patches_at(image, centres, PATCH_PX),
            _patches_at(image, negatives[: max(len(centres), MIN_NEGATIVE_CROPS)], PATCH_PX),
            _patches_at(image, off_centre, WINDOW_PX),
            _patches_at(stone_mask & regions.searched, off_centre, WINDOW_PX),
        )

    @classmethod
    def joined(cls, parts: Sequence[Crops]) -> Crops:
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for field in fields(self):
            digest.update(getattr(self, field.name))
        return digest.hexdigest()[:12]

    def classifier_data(self) -> tuple[Image, Image]:
        """As many windows with a stone as without, unaugmented, and their labels."""
        count = min(len(self.stones), len(self.negatives))
        patches = np.concatenate(
            [_centre_window(self.stones[:count]), _centre_window(self.negatives[:count])]
        )
        return _as_input(patches), as_image(np.repeat([[1], [0]], count, axis=0))

    def segmenter_data(self, chosen: slice | NDArray[np.int64] = slice(None)) -> tuple[Image, Image]:
        return _as_input(self.windows[chosen]), as_image(self.masks[chosen])[..., None]


@dataclass(frozen=True)
class ClassifierBatches:
    """Each window is as likely to have a stone as not."""

    crops: Crops
    size: int
    augment: bool

    def __call__(self, rng: np.random.Generator) -> tuple[Image, Image]:
        has_stone = rng.random(self.size) < 0.5
        patches = [rng.choice(self.crops.stones if stone else self.crops.negatives) for stone in has_stone]
        windows = [augmented(patch, rng) if self.augment else _centre_window(patch) for patch in patches]
        return _as_input(np.stack(windows)), as_image(has_stone)[:, None]


@dataclass(frozen=True)
class SegmenterBatches:
    crops: Crops
    size: int

    def __call__(self, rng: np.random.Generator) -> tuple[Image, Image]:
        return self.crops.segmenter_data(rng.integers(len(self.crops.windows), size=self.size))


def augmented(patch: Pixels, rng: np.random.Generator) -> Pixels:
    """The patch's middle window after a random flip, rotation, zoom and shift."""
    centre = (PATCH_PX - 1) / 2
    angle, zoom = rng.uniform(-ROTATION_DEGREES, ROTATION_DEGREES), rng.uniform(1 - ZOOM, 1 + ZOOM)
    matrix = np.asarray(cv2.getRotationMatrix2D((centre, centre), angle, zoom), np.float64)
    matrix[:, 2] += rng.uniform(-SHIFT_PX, SHIFT_PX, 2) - (PATCH_PX - WINDOW_PX) / 2
    source = cv2.flip(patch, 1) if rng.random() < 0.5 else patch
    # Cubic, since linear would blur the training windows, but not those at inference.
    window = cv2.warpAffine(
        source, matrix, (WINDOW_PX, WINDOW_PX), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    return np.asarray(window, np.uint8)


def random_patches(regions: Regions, count: int, rng: np.random.Generator) -> Pixels:
    """Patches from the searched area, with or without a stone."""
    return _patches_at(_as_pixels(regions), list(_random_centres(regions, rng)[:count]), PATCH_PX)


def _random_centres(regions: Regions, rng: np.random.Generator) -> NDArray[np.int64]:
    swept = np.reshape(regions.corners, (-1, 2)) + WINDOW_PX // 2
    return rng.permutation(swept + rng.integers(-STRIDE_PX // 2, STRIDE_PX // 2, swept.shape))


def _as_pixels(regions: Regions) -> Pixels:
    return np.round(regions.image * 255).astype(np.uint8)  # CLAHE gave it 256 levels.


def _patches_at(pixels: NDArray[Any], centres: Sequence[NDArray[np.int64]], size: int) -> NDArray[Any]:
    corners: list[Corner] = [(int(row) - size // 2, int(column) - size // 2) for row, column in centres]
    return np.array([cut(pixels, corner, size) for corner in corners], pixels.dtype).reshape(-1, size, size)


def _centre_window(patches: Pixels) -> Pixels:
    margin = (PATCH_PX - WINDOW_PX) // 2
    return patches[..., margin:-margin, margin:-margin]


def _as_input(windows: Pixels) -> Image:
    return as_image(windows)[..., None] / np.float32(255)
