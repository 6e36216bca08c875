"""Stones, and their dense mimics, drawn on the anatomy network's frame."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kubnode.ct.preprocess import CELL_PX, FRAME_SPACING_MM, Map
from kubnode.filters import Image, as_image, grow, resize

REACH_PX = 12


def fill_bowel(image: Image, maps: Image, rng: Generator) -> None:
    """Oral contrast or gas, in loops up to the size of a stomach. Few of the real slices have either."""
    organs = (maps[..., : Map.ARTERY] < 0.06).all(axis=-1) & (maps[..., Map.STONE] == 0)
    coarse = resize(image, organs.shape)
    clear = organs & ~grow((maps[..., Map.ARTERY] == 1) | (maps[..., Map.MIDLINE] == 1), 3)
    free = resize(as_image(clear), image.shape).clip(0, 1) * (image > 0.02) * (image < 0.7)
    rows, columns = np.indices(image.shape, dtype=np.float32)
    gas = rng.random() < 0.3
    for row, column in _some(clear & grow(~organs, 14) & (coarse > 0.25), int(rng.integers(1, 5)), rng):
        radii_px = np.exp(rng.uniform(np.log(6), np.log(40)) + rng.normal(0, 0.25, 2)) / FRAME_SPACING_MM
        radius = np.hypot((rows - row * CELL_PX) / radii_px[0], (columns - column * CELL_PX) / radii_px[1])
        cover = np.clip((1 - radius) * radii_px.min(), 0, 1) * free
        image += as_image(cover * ((0 if gas else min(1, rng.uniform(0.65, 1.2))) - image))


def add_spots(image: Image, maps: Image, rng: Generator, bright_vessels: bool = False) -> None:
    """Stones and mimics are drawn alike, so the network must tell them apart by place."""
    kidney, ureter, bladder = (maps[..., name] for name in (Map.KIDNEY, Map.URETER, Map.BLADDER))
    coarse = resize(image, kidney.shape)
    free = (coarse > 0.03) & (coarse < 0.75) & (maps[..., Map.STONE] == 0)
    outside = free & (kidney == 0) & (ureter < 0.06) & (bladder == 0)
    tract = (kidney == 1) | (ureter > 0.5) | (bladder == 1)
    artery = maps[..., Map.ARTERY] == 1
    places = (  # where, how many on average, their usual radius, and whether they are stones
        # Among bright vessels, a small painted stone would teach that a vessel is one.
        (free & (kidney == 1), 0.4, 6.0, True) if bright_vessels else (free & (kidney == 1), 0.9, 2.6, True),
        (free & (ureter > 0.7) & ~artery, 0.6, 2.4, True),
        (free & (bladder == 1), 0.6, 5.0, True),
        (outside & grow(tract, 8), 1.6, 2.4, False),  # phleboliths, clips, nodes, granulomas
        (outside & (coarse > 0.25), 1.2, 3.6, False),  # gallstones and bowel content
        (free & (artery | (grow(artery, 1) & ~(ureter > 0.5))), 1.3, 1.8, False),  # plaque
    )
    for allowed, usual_count, usual_mm, stone in places:
        for row, column in _some(allowed, rng.poisson(usual_count), rng):
            if maps[row, column, Map.STONE] != 0:
                continue
            radius_px = min(usual_mm * np.exp(rng.normal(0, 0.5)), 14) / FRAME_SPACING_MM
            centre = (np.array([row, column]) + rng.random(2)) * CELL_PX - 0.5
            if stone and ureter[row, column] > 0.7 and rng.random() < 0.7:  # the swollen wall
                _paint(image, centre, radius_px + rng.uniform(0.5, 1.5), rng.uniform(0.38, 0.46), rng)
            _paint(image, centre, radius_px, 1.0 if rng.random() < 0.8 else rng.uniform(0.7, 1), rng)
            if stone:
                _mark(maps, row, column, radius_px / CELL_PX)


def _some(allowed: NDArray[np.bool_], count: int, rng: Generator) -> NDArray[np.intp]:
    cells = np.argwhere(allowed)
    return cells[rng.integers(len(cells), size=count)] if len(cells) else cells


def _paint(image: Image, centre: NDArray[np.float64], radius_px: float, grey: float, rng: Generator) -> None:
    top, left = np.maximum(centre.astype(int) - REACH_PX, 0)
    patch = image[top : top + 2 * REACH_PX, left : left + 2 * REACH_PX]
    rows, columns = np.indices(patch.shape)
    offset = (rows + top - centre[0] + 1j * (columns + left - centre[1])) * np.exp(1j * rng.uniform(0, np.pi))
    stretch = rng.uniform(1, 1.5)
    cover = np.clip(radius_px + 0.5 - np.hypot(offset.real / stretch, offset.imag * stretch), 0, 1)
    patch += as_image(cover * np.maximum(grey - patch, 0))


def _mark(maps: Image, row: int, column: int, radius: float) -> None:
    stones = np.ascontiguousarray(maps[..., Map.STONE])
    near = np.zeros(stones.shape, np.uint8)
    cv2.circle(near, (int(column), int(row)), round(1.5 * radius + 2), 1, -1)
    stones[(near > 0) & (stones == 0)] = np.nan
    cv2.circle(stones, (int(column), int(row)), round(0.7 * radius), 1, -1)
    maps[..., Map.STONE] = stones
