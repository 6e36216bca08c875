"""The anatomy network's targets, from the marks on a slice. NaN means unknown."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from kubnode.ct.preprocess import Map
from kubnode.filters import Image, as_image, grow
from kubnode.geometry import Shape

from ..data.ct import Marks

TARGET_MM = 3.2
URETER_SIGMA_MM = 8.0
SURE, DOUBTFUL = 0.88, 1.15  # an ellipse is only a rough outline, so a band around it is ignored


class TargetGrid:
    """The targets' grid over a slice of `shape` pixels, each of `spacing_mm`."""

    def __init__(self, shape: Shape, spacing_mm: tuple[float, float]) -> None:
        self.spacing_mm = spacing_mm
        self.shape = (
            round(shape[0] * spacing_mm[0] / TARGET_MM),
            round(shape[1] * spacing_mm[1] / TARGET_MM),
        )
        rows, columns = np.indices(self.shape, dtype=np.float32) + 0.5
        self.rows = rows * shape[0] / self.shape[0] - 0.5
        self.columns = columns * shape[1] / self.shape[1] - 0.5

    def unknown(self) -> Image:
        return np.full((*self.shape, Map.LEVEL), np.nan, dtype=np.float32)

    def distance_mm(self, points: list[list[float]]) -> Image:
        height, width = self.spacing_mm
        each = [np.hypot((self.columns - x) * width, (self.rows - y) * height) for x, y in points]
        return as_image(np.min([np.full(self.shape, 1e3), *each], axis=0))

    def radii(self, ellipses: list[list[float]]) -> Image:
        """0 at the middle of the nearest ellipse, and 1 on its edge."""
        each = [np.full(self.shape, 1e3)]
        for x, y, long, short, degrees in ellipses:
            turned = (self.columns - x + 1j * (self.rows - y)) * np.exp(-1j * np.radians(degrees))
            each.append(np.hypot(turned.real / max(long, 0.1), turned.imag / max(short, 0.1)))
        return as_image(np.min(each, axis=0))

    def draw(self, marks: Marks, every_ureter: bool = False) -> Image:
        """Coronal marks are of kidneys alone. With `every_ureter`, one that is not marked is not there."""
        maps = self.unknown()
        maps[..., Map.KIDNEY] = banded(self.radii(marks.get("kidneys", [])), SURE, DOUBTFUL)
        maps[..., Map.BLADDER] = banded(self.radii(marks.get("bladder", [])), SURE, DOUBTFUL)
        if "midline" not in marks:
            return maps
        maps[..., Map.MIDLINE] = banded(self.distance_mm(marks["midline"]), 11, 16)
        maps[..., Map.ARTERY] = banded(self.distance_mm(marks.get("arteries", [])), 6.5, 11)
        ureters = marks.get("ureters", [])
        maps[..., Map.URETER] = ureter_zone(self.distance_mm(ureters))
        x, y = marks["midline"][0]
        for side in (-1, 1):
            if not every_ureter and not any(side * (at - x) > 0 for at, _ in ureters):
                usual = [x + side * 42 / self.spacing_mm[1], y - 15 / self.spacing_mm[0]]
                maps[self.distance_mm([usual]) < 24, Map.URETER] = np.nan
        return maps


def banded(distance: Image, inside: float, outside: float) -> Image:
    return as_image(np.select([distance <= inside, distance >= outside], [1, 0], np.nan))


def ureter_zone(distance_mm: Image) -> Image:
    return as_image(np.exp(-0.5 * (distance_mm / URETER_SIGMA_MM) ** 2))


def stone_target(stones: NDArray[np.bool_]) -> Image:
    """NaN beside a stone, and 0 where no stone was marked."""
    return as_image(np.select([grow(stones, 1), grow(stones, 3)], [1, np.nan], 0))


def marks_between(keys: Mapping[int, Marks], index: float) -> Marks:
    """The marks of a series at any slice. What only one neighbour has fades out, or ends halfway."""
    below = max((key for key in keys if key <= index), default=min(keys))
    above = min((key for key in keys if key >= index), default=max(keys))
    share = (index - below) / (above - below) if above > below else 0.0
    near, far, share = (
        (keys[below], keys[above], share) if share <= 0.5 else (keys[above], keys[below], 1 - share)
    )
    return {
        name: [_towards(mark, far.get(name, []), share) for mark in marks] for name, marks in near.items()
    }


def _towards(mark: list[float], others: list[list[float]], share: float) -> list[float]:
    reach_px = 35
    partner = min(others, key=lambda other: np.hypot(other[0] - mark[0], other[1] - mark[1]), default=None)
    if partner is None or np.hypot(partner[0] - mark[0], partner[1] - mark[1]) > reach_px:
        partner = [*mark[:2], 0, 0][: len(mark)]
    moved = [own + share * (other - own) for own, other in zip(mark[:4], partner, strict=False)]
    return [*moved, *mark[4:]]
