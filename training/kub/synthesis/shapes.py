"""Stone shapes in projection: a map of thickness, from 0 outside to about 1, on a square canvas."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from kubnode.filters import Image, as_image, blur, grow

from .draws import Points, Rng, chance, heading, log_uniform, texture, turned, wander

SMALL_PX, LARGE_PX = 56, 112
_ANGLES = np.linspace(0, 2 * np.pi, 60, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_WAVES = np.arange(2, 9)[:, None]


def lump(rng: Rng, elongation: float, roughness: float) -> Points:
    """A lobed ellipse along x, about 2 long."""
    heights = rng.normal(0, roughness, (7, 1)) * (2 / _WAVES) ** 1.2
    radius = np.exp((heights * np.cos(_WAVES * _ANGLES + rng.uniform(0, 2 * np.pi, (7, 1)))).sum(axis=0))
    return np.asarray(radius[:, None] * _CIRCLE / (1, elongation))


def solid(rng: Rng, outline: Points, angle: float, size_px: int = SMALL_PX) -> Image:
    """A body with this outline, between an ellipsoid and a slab."""
    corners = turned(outline, angle)
    corners -= (corners.min(axis=0) + corners.max(axis=0)) / 2
    corners = corners * ((size_px - 4) / np.ptp(corners, axis=0).max()) + (size_px - 1) / 2
    inside = cv2.fillPoly(np.zeros((size_px, size_px), np.uint8), [np.round(corners).astype(np.int32)], 1)
    return _inflate(rng, inside)


def round_stone(rng: Rng, angle: float) -> Image:
    return solid(rng, lump(rng, rng.uniform(1, 1.35), rng.uniform(0.02, 0.1)), angle)


def oval(rng: Rng, angle: float) -> Image:
    return solid(rng, lump(rng, rng.uniform(1.4, 2.5), rng.uniform(0.03, 0.13)), angle)


def angular(rng: Rng, angle: float) -> Image:
    """Cast in a calyx: a triangle or a wedge."""
    count = rng.integers(3, 6)
    directions = (np.arange(count) + rng.uniform(-0.25, 0.25, count)) * (2 * np.pi / count)
    corners = np.column_stack([np.cos(directions), np.sin(directions) / rng.uniform(1, 1.6)])
    edge = np.linspace(corners, np.roll(corners, -1, axis=0), 12, endpoint=False, axis=1).reshape(-1, 2)
    rounded = np.mean([np.roll(edge, shift, axis=0) for shift in range(rng.integers(4, 10))], axis=0)
    return solid(rng, rounded + rng.normal(0, 0.015, rounded.shape), angle)


def spiculated(rng: Rng, angle: float) -> Image:
    spikes = np.interp(_ANGLES, _ANGLES[::2], rng.random(30) ** 2, period=2 * np.pi)[:, None]
    return solid(rng, lump(rng, rng.uniform(1, 1.6), 0.06) * (1 + rng.uniform(0.25, 0.6) * spikes), angle)


def laminated(rng: Rng, angle: float) -> Image:
    body = solid(rng, lump(rng, rng.uniform(1, 1.5), rng.uniform(0.02, 0.07)), angle, LARGE_PX)
    return _layered(rng, body)


def clustered(rng: Rng, angle: float) -> Image:
    """Grains that touch, with a thin matrix between them."""
    grains = np.zeros((LARGE_PX, LARGE_PX), np.float32)
    centres = [np.zeros(2)]
    for _ in range(rng.integers(2, 9)):
        step = heading(rng.uniform(0, 2 * np.pi)) * rng.uniform(14, 21)
        centres.append(np.clip(centres[rng.integers(len(centres))] + step, -36, 36))
    for centre in centres:
        size = int(rng.integers(22, 34))
        left, top = (centre + (LARGE_PX - size) / 2).astype(int)
        grain = solid(rng, lump(rng, rng.uniform(1, 1.5), 0.1), angle + rng.normal(), size) * rng.uniform(
            0.6, 1
        )
        box = grains[top : top + size, left : left + size]
        box[:] = np.maximum(box, grain) + 0.3 * np.minimum(box, grain)
    matrix = ~grow(~grow(grains > 0, 5), 5)
    return as_image(np.maximum(grains, 0.15 * matrix))


def staghorn(rng: Rng, angle: float) -> Image:
    """A cast of the renal pelvis, with arms that end in calyces."""
    inside = np.zeros((LARGE_PX, LARGE_PX), np.uint8)
    root = LARGE_PX / 2 - 8 * heading(angle)
    pelvis = turned(lump(rng, rng.uniform(1, 1.7), 0.1), angle + rng.normal(0, 0.7)) * rng.uniform(12, 21)
    cv2.fillPoly(inside, [(pelvis + root).astype(np.int32)], 1)
    for direction in np.linspace(-1.5, 1.5, rng.integers(2, 6)) + angle:
        arm = wander(rng, root, direction + rng.normal(0, 0.2), rng.uniform(22, 39), 0.15, steps=4)
        cv2.polylines(inside, [arm.astype(np.int32)], False, 1, int(rng.integers(7, 17)))
        for _ in range(rng.integers(1, 3)):
            calyx = turned(lump(rng, rng.uniform(1, 1.6), 0.13), rng.uniform(0, np.pi)) * rng.uniform(6, 13)
            cv2.fillPoly(inside, [(calyx + arm[-1] + rng.normal(0, 2, 2)).astype(np.int32)], 1)
    rounded = blur(as_image(np.pad(inside[2:-2, 2:-2], 2)), rng.uniform(1, 2.5)) > 0.45
    body = _inflate(rng, rounded.astype(np.uint8))
    return _layered(rng, body) if chance(rng, 0.35) else body


def cast(rng: Rng, course: Points, width: float) -> Image:
    """A stone that fills a length of ureter, or coats a stent. `width` is in the units of `course`."""
    zoom = (2 * LARGE_PX - 8) / (np.ptp(course, axis=0).max() + 2 * width)
    along = np.linspace(0, 1, 80)
    centres = np.column_stack([np.interp(along, np.linspace(0, 1, len(course)), axis) for axis in course.T])
    centres = (centres - (course.min(axis=0) + course.max(axis=0)) / 2) * zoom + LARGE_PX
    bulges = np.interp(along, np.linspace(0, 1, 7), np.minimum(rng.normal(1, rng.uniform(0.04, 0.2), 7), 1.4))
    taper = np.interp(along, [0, 0.25, 0.75, 1], [rng.uniform(0.4, 1), 1, 1, rng.uniform(0.4, 1)])
    inside = np.zeros((2 * LARGE_PX,) * 2, np.uint8)
    for centre, radius in zip(centres, bulges * taper * width * zoom / 2, strict=True):
        cv2.circle(inside, centre.astype(int).tolist(), max(2, round(radius)), 1, -1)
    return _inflate(rng, inside)


def traced(rng: Rng, angle: float, outlines: Sequence[Image], length_mm: float) -> Image:
    """One of the real outlines nearest to this size, with the roughness that CT had blurred away."""
    some = [outlines[index] for index in rng.integers(len(outlines), size=6)]
    outline = min(some, key=lambda corners: abs(np.log(np.ptp(corners, axis=0).max() / length_mm)))
    rough = outline * rng.normal(1, rng.uniform(0.02, 0.08), (len(outline), 1))
    return solid(rng, rough, angle, LARGE_PX if length_mm > 20 else SMALL_PX)


def mottled(rng: Rng, thickness: Image) -> Image:
    """Few stones are of one density throughout."""
    shape = thickness.shape[0], thickness.shape[1]
    coarse, fine = (
        texture(rng, shape, shape[0] / count) for count in (rng.uniform(1.5, 4), rng.uniform(6, 14))
    )
    return as_image(thickness * np.exp(rng.uniform(0, 0.3) * coarse + rng.uniform(0, 0.16) * fine))


DRAWN: dict[str, Callable[[Rng, float], Image]] = {
    "round": round_stone,
    "oval": oval,
    "angular": angular,
    "spiculated": spiculated,
    "laminated": laminated,
    "clustered": clustered,
    "staghorn": staghorn,
}


def _depth(inside: np.ndarray) -> Image:
    distance = as_image(cv2.distanceTransform(inside, cv2.DIST_L2, 5))
    return distance / max(float(distance.max()), 1.0)


def _inflate(rng: Rng, inside: np.ndarray) -> Image:
    depth = blur(_depth(inside), 1.0)
    return as_image((depth * (2 - depth)) ** log_uniform(rng, 0.2, 0.75) * inside)


def _layered(rng: Rng, body: Image) -> Image:
    depth = blur(_depth((body > 0).astype(np.uint8)), 2.0)
    layers = np.interp(depth, np.linspace(0, 1, 10), rng.normal(0, rng.uniform(0.08, 0.25), 10))
    return as_image(body * np.exp(layers))
