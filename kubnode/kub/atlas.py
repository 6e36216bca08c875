"""A standard frontal abdomen, and where the urinary tract projects on it.

A place is (x, y) in millimetres at the detector on an average adult, from the top of the sacrum: x towards
the patient's left, y towards the feet. Outlines give the left half, and the right is its mirror image.
"""

from __future__ import annotations

from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.findings import Level, Side, Site
from kubnode.geometry import Scalar

Place = tuple[float, float]

# The zones are wider than the organs, which move with breath, posture and build.
ZONES: dict[str, tuple[Place, ...]] = {
    "kidney": (
        (27, -232),
        (88, -232),
        (122, -185),
        (136, -125),
        (132, -62),
        (108, -36),
        (62, -40),
        (27, -95),
    ),
    "ureter": (
        *((25, -125), (66, -110), (64, -40), (58, 10), (60, 50), (69, 80)),
        *((65, 108), (46, 132), (18, 142), (18, 100), (24, 60), (20, 10), (23, -50)),
    ),
    "bladder": ((0, 78), (34, 86), (48, 108), (44, 134), (26, 154), (0, 162)),
    "spine": ((0, -420), (22, -420), (25, -196), (31, -58), (35, 0), (0, 0)),
    "pelvis": (
        *((0, 0), (45, -5), (70, -26), (95, -34), (135, -20), (162, 20), (135, 70), (112, 100), (125, 135)),
        *(
            (85, 205),
            (45, 215),
            (0, 190),
            (0, 155),
            (35, 146),
            (62, 120),
            (73, 85),
            (51, 60),
            (25, 95),
            (0, 120),
        ),
    ),
}
URINARY_ZONES = ("kidney", "ureter", "bladder")

# Where the organs usually are: a film that shows these has assessed them.
KIDNEY = ((45, -185), (80, -185), (108, -130), (108, -80), (75, -75), (48, -120))
BLADDER = ((0, 100), (32, 105), (32, 132), (0, 144))
URETER = (
    (50, -120),
    (44, -90),
    (42, -55),
    (40, -15),
    (40, 20),
    (46, 55),
    (54, 85),
    (49, 107),
    (35, 122),
    (23, 128),
)
LEVELS = {Level.UPPER: (-120.0, 0.0), Level.MIDDLE: (0.0, 60.0), Level.LOWER: (60.0, 128.0)}
# The pubic bone and what lies below it. The zones overlap its upper edge.
PUBIS = ((0, 151), (18, 146), (38, 137), (62, 119), (90, 130), (90, 230), (0, 230))

BLADDER_TOP_MM = 70.0
MIDLINE_MM = 10.0  # nearer than this, no side is given
BLADDER_HALF_WIDTH_MM = 19.0  # a stone further out is in the lower ureter, or at its junction
LARGEST_URETER_STONE_MM = 25.0

_ORIGIN = 450  # of the rasters, which have one pixel to the millimetre
_SIZE = 2 * _ORIGIN


def raster(outline: NDArray[np.float32] | tuple[Place, ...]) -> NDArray[np.uint8]:
    corners = np.round(np.asarray(outline) + _ORIGIN).astype(np.int32)
    return np.asarray(cv2.fillPoly(np.zeros((_SIZE, _SIZE), np.uint8), [corners], 1), dtype=np.uint8)


def scatter(places: NDArray[np.float32], reach_mm: int) -> NDArray[np.bool_]:
    """A raster that is true within `reach_mm` of any of these places."""
    points = np.zeros((_SIZE, _SIZE), np.uint8)
    columns, rows = np.clip(places + _ORIGIN, 0, _SIZE - 1).astype(np.intp).T
    points[rows, columns] = 1
    return np.asarray(cv2.dilate(points, np.ones((2 * reach_mm + 1,) * 2, np.uint8)) > 0)


def look_up(left_half: NDArray[Scalar], places: NDArray[np.float32]) -> NDArray[Scalar]:
    """A raster's values, on either side, at an array whose last axis is (x, y)."""
    columns = np.clip(np.abs(places[..., 0]) + _ORIGIN, 0, _SIZE - 1).astype(np.intp)
    rows = np.clip(places[..., 1] + _ORIGIN, 0, _SIZE - 1).astype(np.intp)
    return np.asarray(left_half[rows, columns])


def in_zone(name: str, places: NDArray[np.float32]) -> NDArray[np.bool_]:
    return look_up(_zone_raster(name), places) > 0


def in_urinary_zones(places: NDArray[np.float32]) -> NDArray[np.bool_]:
    return look_up(_zone_raster(*URINARY_ZONES), places) > 0


def on_pubis(places: NDArray[np.float32]) -> NDArray[np.bool_]:
    return look_up(_pubis_raster(), places) > 0


def site_of(place: Place, length_mm: float) -> tuple[Site, Level | None]:
    across, down = abs(place[0]), place[1]
    large = length_mm > LARGEST_URETER_STONE_MM
    if down > BLADDER_TOP_MM and (
        across < BLADDER_HALF_WIDTH_MM or (large and across < 2 * BLADDER_HALF_WIDTH_MM)
    ):
        return Site.BLADDER, None
    if down < -112 or (down < -30 and (across > 58 or large)):
        return Site.KIDNEY, None
    return Site.URETER, next((level for level, (_, end) in LEVELS.items() if down < end), Level.LOWER)


def side_of(place: Place) -> Side | None:
    if abs(place[0]) < MIDLINE_MM:
        return None
    return Side.LEFT if place[0] > 0 else Side.RIGHT


@cache
def _pubis_raster() -> NDArray[np.uint8]:
    return raster(PUBIS)


@cache
def _zone_raster(*names: str) -> NDArray[np.uint8]:
    return np.asarray(np.max([raster(ZONES[name]) for name in names], axis=0))
