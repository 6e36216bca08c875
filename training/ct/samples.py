"""Batches for the two networks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kubnode.analysis.ct.view import LEVEL_UNIT_MM, Map, frame_centre
from kubnode.analysis.filters import Image, as_image, blur, resize

from ..feed import Batch
from . import labels, variation
from .corpus import SOURCE_MM, Example, PublicSlice, Stack
from .spots import add_spots

Item = TypeVar("Item")

# Marked and unmarked axial slices, the same of coronal ones, the real series, and phantoms.
SHARES = (0.28, 0.10, 0.09, 0.14, 0.28, 0.11)
KIDNEY_LEVEL_MM, KIDNEY_LEVEL_SLACK_MM, LEVEL_SLACK_MM = -110.0, 55.0, 4.0
PATCH_PX = 32


class AnatomyBatches:
    """A truth holds each map's target, the level, each map's weight, and the level's slack."""

    def __init__(self, examples: Sequence[Example], stacks: Sequence[Stack], size: int) -> None:
        self._pictures = [
            _by_patient((item.patient, item) for item in examples if (item.coronal, item.marked) == kind)
            for kind in ((False, True), (False, False), (True, True), (True, False))
        ]
        self._stacks = [[stack for stack in stacks if stack.real == real] for real in (True, False)]
        self._size = size

    def __call__(self, rng: Generator) -> Batch:
        sources = np.searchsorted(np.cumsum(SHARES), (np.arange(self._size) + rng.random()) / self._size)
        images, truths = zip(*(self._sample(int(source), rng) for source in sources), strict=True)
        return np.stack(images)[..., None], np.stack(truths)

    def _sample(self, source: int, rng: Generator) -> tuple[Image, Image]:
        coronal, slack_mm = False, LEVEL_SLACK_MM
        if source < len(self._pictures):
            example = _any(_any(self._pictures[source], rng), rng)
            image, maps, coronal = as_image(example.image) / 255, as_image(example.maps), example.coronal
            levels_mm = np.full(maps.shape[:2], np.nan if coronal else KIDNEY_LEVEL_MM)
            slack_mm = KIDNEY_LEVEL_SLACK_MM
            if example.marked and not coronal:
                variation.change_enhancement(image, maps, example.enhanced, rng)
        else:
            stack = _any(self._stacks[min(source - len(self._pictures), 1)], rng)
            level_mm = (
                rng.uniform(-70, 150) if rng.random() < 0.55 else rng.uniform(*stack.levels_mm[[0, -1]])
            )
            image, maps, levels_mm = variation.tilted_slice(stack, level_mm, rng)
            variation.fill_pelvis(image, maps, level_mm, rng)
        centre = frame_centre(image, SOURCE_MM)
        if coronal and len(stones := np.argwhere(maps[..., Map.STONE] == 1)):
            centre = (2 * _any(stones, rng)[0] + rng.normal(-8, 15), centre[1])
        image, maps = variation.warp(image, as_image(np.dstack([maps, levels_mm])), centre, rng)
        image = variation.change_build(image, rng)
        add_spots(image, maps, rng)
        return variation.change_scanner(image, rng, coronal), _truth(image, maps, slack_mm)


def _truth(image: Image, maps: Image, slack_mm: float) -> Image:
    weights = as_image(~np.isnan(maps))
    # A faint speck in a kidney was often left unmarked, so there only white counts as no stone.
    outside = (maps[..., Map.KIDNEY] == 0) & (maps[..., Map.URETER] < 0.1) & (maps[..., Map.BLADDER] == 0)
    white = resize(as_image(image > 0.85), outside.shape) > 0
    stones = maps[..., Map.STONE] == 1
    _, pieces = cv2.connectedComponents(stones.astype(np.uint8))
    weights[..., Map.STONE] *= np.where(stones, 1 / np.bincount(pieces.ravel())[pieces], outside | white)
    rows, columns = outside.shape
    middle = np.zeros(outside.shape, dtype=bool)
    middle[rows // 4 : -rows // 4, columns // 4 : -columns // 4] = True
    weights[..., Map.LEVEL] *= middle
    maps[..., Map.LEVEL] /= LEVEL_UNIT_MM
    return as_image(
        np.dstack([np.nan_to_num(maps), weights, np.full(outside.shape, slack_mm / LEVEL_UNIT_MM)])
    )


class OutlineBatches:
    """Patches of real axial slices at their own scale: around stones, and elsewhere in the kidneys."""

    def __init__(self, slices: Sequence[PublicSlice], size: int) -> None:
        anatomy = labels.read_anatomy()
        self._pairs, stones, kidneys = [], [], []
        for number, item in enumerate(slices):
            pixels = item.pixels()
            mask = item.stones(pixels)
            self._pairs.append((pixels, np.packbits(mask, axis=1)))
            centres = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[3][1:]
            stones += [(item.patient, (number, x, y)) for x, y in centres]
            kidneys += [(number, x, y) for x, y, *_ in anatomy.get(item.name, {}).get("kidneys", [])]
        self._stones, self._kidneys, self._size = _by_patient(stones), kidneys, size
        counts = np.sqrt([len(group) for group in self._stones])
        self._chances = counts / counts.sum()

    def __call__(self, rng: Generator) -> Batch:
        images, masks = zip(*(self._sample(rng) for _ in range(self._size)), strict=True)
        return np.stack(images)[..., None], np.stack(masks)[..., None]

    def _sample(self, rng: Generator) -> tuple[Image, Image]:
        at_stone = rng.random() < 0.8
        group = self._stones[rng.choice(len(self._stones), p=self._chances)] if at_stone else self._kidneys
        number, x, y = _any(group, rng)
        pixels, packed = self._pairs[number]
        corner = np.array([y, x]) + rng.normal(0, 5 if at_stone else 14, 2) - PATCH_PX / 2
        top, left = np.clip(corner.astype(int), 0, np.subtract(pixels.shape, PATCH_PX))
        rows, columns = slice(top, top + PATCH_PX), slice(left, left + PATCH_PX)
        # Only turns and flips: resampling would move the edge of a stone that is three pixels wide.
        pair = np.dstack([pixels[rows, columns] / 255, np.unpackbits(packed[rows], axis=1)[:, columns]])
        pair = np.rot90(pair[:: rng.choice((-1, 1))], rng.integers(4))
        image = as_image(pair[..., 0] ** np.exp(rng.normal(0, 0.12)))
        if rng.random() < 0.3:
            noise = blur(rng.standard_normal(image.shape, dtype=np.float32), 0.6) * rng.uniform(0, 0.16)
            image = np.clip(image + noise * (image < 0.95), 0, 1)
        return as_image(image), as_image(pair[..., 1])


def _by_patient(items: Iterable[tuple[str, Item]]) -> list[list[Item]]:
    groups = defaultdict(list)
    for patient, item in items:
        groups[patient].append(item)
    return list(groups.values())


def _any(items: Sequence[Item] | NDArray[np.intp], rng: Generator) -> Item:
    return items[rng.integers(len(items))]  # type: ignore[return-value]
