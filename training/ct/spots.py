"""Stones, and the dense things that pass for them, painted on the anatomy network's frame."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from kubnode.analysis.ct.view import CELL_PX, FRAME_SPACING_MM, Map
from kubnode.analysis.filters import Image, as_image, grow, resize

REACH_PX = 12


def add_spots(image: Image, maps: Image, rng: Generator) -> None:
    """Both are painted alike, so that only its place tells a stone from a gallstone or a phlebolith."""
    kidney, ureter, bladder = (maps[..., name] for name in (Map.KIDNEY, Map.URETER, Map.BLADDER))
    coarse = resize(image, kidney.shape)
    free = (coarse > 0.03) & (coarse < 0.75) & (maps[..., Map.STONE] == 0)
    outside = free & (kidney == 0) & (ureter < 0.06) & (bladder == 0)
    tract = (kidney == 1) | (ureter > 0.5) | (bladder == 1)
    artery = maps[..., Map.ARTERY] == 1
    places = (  # where, how many on average, their usual radius, and whether they are stones
        (free & (kidney == 1), 0.9, 2.6, True),
        (free & (ureter > 0.7), 0.6, 2.4, True),
        (free & (bladder == 1), 0.6, 5.0, True),
        (outside & grow(tract, 8), 1.6, 2.4, False),  # phleboliths, clips, nodes, granulomas
        (outside & (coarse > 0.25), 1.2, 3.6, False),  # gallstones and bowel content
        (free & grow(artery, 1) & ~(ureter > 0.5), 1.0, 1.8, False),  # plaque
    )
    for allowed, usual_count, usual_mm, stone in places:
        for row, column in _some(allowed, rng.poisson(usual_count), rng):
            if maps[row, column, Map.STONE] != 0:
                continue
            radius_px = min(usual_mm * np.exp(rng.normal(0, 0.5)), 14) / FRAME_SPACING_MM
            centre = (np.array([row, column]) + rng.random(2)) * CELL_PX - 0.5
            if stone and ureter[row, column] > 0.7 and rng.random() < 0.6:  # the swollen wall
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
