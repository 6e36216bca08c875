"""Random numbers, textures and curves."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from kubnode.filters import Image, as_image
from kubnode.geometry import Shape

Rng = np.random.Generator
Points = NDArray[np.float64]  # rows of (x, y)
Option = TypeVar("Option")


def chance(rng: Rng, probability: float) -> bool:
    return bool(rng.random() < probability)


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def one_of(rng: Rng, options: Sequence[Option]) -> Option:
    return options[int(rng.integers(len(options)))]


def pick(rng: Rng, weights: Mapping[Option, float]) -> Option:
    bounds = list(accumulate(weights.values()))
    return list(weights)[bisect(bounds, rng.random() * bounds[-1])]


def texture(rng: Rng, shape: Shape, grain_px: float) -> Image:
    """Smooth noise with a deviation near 1."""
    coarse = rng.standard_normal([int(size / grain_px) + 2 for size in shape], dtype=np.float32)
    return as_image(cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC))


def heading(angle: float) -> Points:
    return np.array([np.cos(angle), np.sin(angle)])


def turned(points: Points, angle: float) -> Points:
    across = angle + np.pi / 2
    return np.asarray(points @ np.array([[np.cos(angle), np.sin(angle)], [np.cos(across), np.sin(across)]]))


def smooth(points: ArrayLike) -> Points:
    """A polyline with its corners cut until it is a curve."""
    curve = np.asarray(points, dtype=np.float64)
    for _ in range(3):
        near, far = 0.75 * curve, 0.25 * curve
        cuts = np.concatenate([near[:-1] + far[1:], far[:-1] + near[1:]], axis=1)
        curve = np.concatenate([curve[:1], cuts.reshape(-1, 2), curve[-1:]])
    return curve


def wander(rng: Rng, start: ArrayLike, angle: float, length: float, bend: float, steps: int = 6) -> Points:
    angles = angle + np.cumsum(rng.normal(0, bend, steps))
    moves = np.column_stack([np.cos(angles), np.sin(angles)]) * (length / steps)
    return smooth(np.cumsum(np.vstack([start, moves]), axis=0))
