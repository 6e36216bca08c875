"""Batches for the two networks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kubnode.ct.preprocess import CELL_PX, LEVEL_UNIT_MM, Map, frame_centre
from kubnode.filters import Image, as_image, blur, grow, resize

from ..common.feed import Batch
from . import variation
from .corpus import SOURCE_MM, Example, LabelledStack, PublicSlice, patients_kidneys
from .spots import add_spots, fill_bowel

Item = TypeVar("Item")

# Marked and unmarked axial slices, the same of coronal ones, the real series, and phantoms.
SHARES = (0.28, 0.10, 0.09, 0.14, 0.28, 0.11)
KIDNEY_LEVEL_MM, KIDNEY_LEVEL_SLACK_MM, LEVEL_SLACK_MM = -110.0, 55.0, 4.0
PATCH_PX = 32
LARGE_STONE_PX = 30


class CtAnatomyBatches:
    """A target holds each map, the level, each map's weight, and the level's tolerance."""

    def __init__(self, examples: Sequence[Example], stacks: Sequence[LabelledStack], size: int) -> None:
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
        coronal, bright_vessels, slack_mm = False, False, LEVEL_SLACK_MM
        if source < len(self._pictures):
            example = _any(_any(self._pictures[source], rng), rng)
            image, maps, coronal = as_image(example.image / 255), as_image(example.maps), example.coronal
            levels_mm = np.full(maps.shape[:2], np.nan if coronal else KIDNEY_LEVEL_MM)
            slack_mm = KIDNEY_LEVEL_SLACK_MM
            bright_vessels = example.enhanced
            if example.marked and not coronal:
                bright_vessels = variation.change_enhancement(image, maps, example.enhanced, rng)
        else:
            stack = _any(self._stacks[min(source - len(self._pictures), 1)], rng)
            image, maps, levels_mm = _cut(stack, rng)
        centre = frame_centre(image, SOURCE_MM)
        if coronal and len(stones := np.argwhere(maps[..., Map.STONE] == 1)):
            centre = (2 * _any(list(stones), rng)[0] + rng.normal(-8, 15), centre[1])
        image, maps = variation.warp(image, as_image(np.dstack([maps, levels_mm])), centre, rng)
        image = variation.change_build(image, rng)
        specks = _specks(image) & (bright_vessels or source >= len(self._pictures))
        if rng.random() < 0.25:
            fill_bowel(image, maps, rng)
        add_spots(image, maps, rng, bright_vessels)
        return variation.change_scanner(image, rng, coronal), _truth(image, maps, specks, slack_mm)


def _cut(stack: LabelledStack, rng: Generator) -> tuple[Image, Image, Image]:
    """Mostly the pelvis, which no other data shows, and often at a real mimic."""
    if len(stack.mimic_slices) and rng.random() < 0.25:
        at = rng.choice(stack.mimic_slices)
        return (
            stack.images[at].copy(),
            stack.maps[at].copy(),
            np.full(stack.maps.shape[1:3], stack.levels_mm[at]),
        )
    level_mm = rng.uniform(-70, 150) if rng.random() < 0.55 else rng.uniform(*stack.levels_mm[[0, -1]])
    image, maps, levels_mm = variation.tilted_slice(stack, level_mm, rng)
    variation.fill_pelvis(image, maps, level_mm, rng)
    return image, maps, levels_mm


def _specks(image: Image) -> NDArray[np.bool_]:
    """The cells at and beside anything that is denser than soft tissue."""
    dense = as_image(image > 0.56)
    return grow(resize(dense, (len(image) // CELL_PX, image.shape[1] // CELL_PX)) > 0, 1)


def _truth(image: Image, maps: Image, specks: NDArray[np.bool_], slack_mm: float) -> Image:
    weights = as_image(~np.isnan(maps))
    # A faint speck in a kidney was often left unmarked, so there only white, or one of `specks`, counts.
    outside = (maps[..., Map.KIDNEY] == 0) & (maps[..., Map.URETER] < 0.1) & (maps[..., Map.BLADDER] == 0)
    white = resize(as_image(image > 0.85), outside.shape) > 0
    stones = maps[..., Map.STONE] == 1
    _, pieces = cv2.connectedComponents(stones.astype(np.uint8))
    weights[..., Map.STONE] *= np.where(
        stones, 1 / np.bincount(pieces.ravel())[pieces], outside | white | specks
    )
    rows, columns = outside.shape
    middle = np.zeros(outside.shape, dtype=bool)
    middle[rows // 4 : -rows // 4, columns // 4 : -columns // 4] = True
    weights[..., Map.LEVEL] *= middle
    maps[..., Map.LEVEL] /= LEVEL_UNIT_MM
    return as_image(
        np.dstack([np.nan_to_num(maps), weights, np.full(outside.shape, slack_mm / LEVEL_UNIT_MM)])
    )


class OutlineBatches:
    """Patches of real axial slices at their own scale: around stones, and at other specks in the kidneys."""

    def __init__(self, slices: Sequence[PublicSlice], size: int) -> None:
        kidneys = patients_kidneys(slices)
        self._pairs, stones, specks = [], [], []
        for number, item in enumerate(slices):
            pixels = item.pixels()
            mask = item.stones(pixels)
            self._pairs.append((pixels, np.packbits(mask, axis=1)))
            centres = cv2.connectedComponentsWithStats(mask.astype(np.uint8))[3][1:]
            stones += [(item.patient, (number, x, y)) for x, y in centres]
            specks += [
                (item.patient, (number, x, y)) for x, y in _other_specks(pixels, mask, kidneys[item.patient])
            ]
        self._kinds, self._size = [_by_patient(stones), _by_patient(specks)], size

    def __call__(self, rng: Generator) -> Batch:
        images, masks = zip(*(self._sample(rng) for _ in range(self._size)), strict=True)
        return np.stack(images)[..., None], np.stack(masks)[..., None]

    def _sample(self, rng: Generator) -> tuple[Image, Image]:
        patients = self._kinds[rng.random() < 0.45]
        counts = np.sqrt([len(places) for places in patients])
        number, x, y = _any(patients[rng.choice(len(patients), p=counts / counts.sum())], rng)
        pixels, packed = self._pairs[number]
        corner = np.array([y, x]) + rng.normal(0, 5, 2) - PATCH_PX / 2
        top, left = np.clip(corner.astype(int), 0, np.subtract(pixels.shape, PATCH_PX))
        rows, columns = slice(top, top + PATCH_PX), slice(left, left + PATCH_PX)
        # Only quarter turns and flips: resampling would move the edge of a stone that is three pixels wide.
        pair = np.dstack([pixels[rows, columns] / 255, np.unpackbits(packed[rows], axis=1)[:, columns]])
        pair = np.rot90(pair[:: rng.choice((-1, 1))], int(rng.integers(4)))
        image = as_image(pair[..., 0] ** np.exp(rng.normal(0, 0.12)))
        # In a wide window a stone is grey. A small one would then look like a vessel, so it stays white.
        if not 0 < pair[..., 1].sum() < LARGE_STONE_PX and rng.random() < 0.4:
            mottle = resize(rng.standard_normal((6, 6), dtype=np.float32), (PATCH_PX, PATCH_PX))
            image = as_image(np.clip(image * (rng.uniform(0.6, 1) + 0.06 * mottle), 0, 1))
        if rng.random() < 0.3:
            noise = blur(rng.standard_normal(image.shape, dtype=np.float32), 0.6) * rng.uniform(0, 0.16)
            image = np.clip(image + noise * (image < 0.95), 0, 1)
        return as_image(image), as_image(pair[..., 1])


def _other_specks(
    pixels: NDArray[np.uint8], stones: NDArray[np.bool_], kidneys: list[list[float]]
) -> list[list[float]]:
    """Vessels, dense papillae and noise: the three in the kidneys that stand out most, as (x, y)."""
    inside = np.zeros(pixels.shape, np.uint8)
    for x, y, long, short, degrees in kidneys:
        cv2.ellipse(inside, ((x, y), (2 * long, 2 * short), degrees), 1, -1)
    raised = cv2.morphologyEx(cv2.blur(pixels, (2, 2)), cv2.MORPH_TOPHAT, np.ones((9, 9), np.uint8))
    raised = raised * (pixels / 255) * inside * ~grow(stones, 3)
    peaks = np.argwhere((raised == cv2.dilate(raised, np.ones((7, 7), np.uint8))) & (raised > 0))
    return list(peaks[np.argsort(-raised[tuple(peaks.T)])[:3], ::-1].tolist())


def _by_patient(items: Iterable[tuple[str, Item]]) -> list[list[Item]]:
    groups = defaultdict(list)
    for patient, item in items:
        groups[patient].append(item)
    return list(groups.values())


def _any(items: Sequence[Item], rng: Generator) -> Item:
    return items[int(rng.integers(len(items)))]
