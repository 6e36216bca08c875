"""Devices, metal and burned-in marks: bright, made by people, and never a stone."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np

from kubnode.filters import as_image, blur

from . import shapes
from .draws import Points, Rng, chance, heading, log_uniform, one_of, smooth, turned, wander
from .scene import Scene
from .stones import kidney_centre, ureter_course

WORDS = ("R", "L", "D", "E", "AP", "KUB", "SUPINE", "ERECT", "PORTABLE", "0 min", "12", "o", "8.", "Rt", "Lt")
CANVAS_PX = 96


def stent(rng: Rng, scene: Scene) -> Points:
    """A double-J stent. Returns its course, in pixels, for stones to lie beside."""
    side = one_of(rng, (-1, 1))
    course = ureter_course(rng)
    top = _curl(rng, kidney_centre(rng, side) - (12, 0))
    bottom = _curl(rng, np.array([rng.uniform(-15, 12), rng.uniform(118, 138)]))
    curve = smooth(scene.locate(np.vstack([top, course[1:], bottom[::-1]]) * (side, 1)))
    scene.stroke(curve, rng.uniform(1.6, 2.8), scene.gain * log_uniform(rng, 4, 18), wall=rng.uniform(0, 0.4))
    return curve


def tube(rng: Rng, scene: Scene) -> None:
    """A drain, a nephrostomy tube, a catheter or a lead. It may end in a curl, or carry marker bands."""
    course = wander(rng, scene.anywhere(rng), rng.uniform(0, 7), rng.uniform(100, 320), 0.45)
    if chance(rng, 0.4):
        course = np.vstack([smooth(_curl(rng, course[0], smallest_mm=3)), course[12:]])
    curve, width_mm = course / scene.spacing_mm, log_uniform(rng, 0.8, 7)
    strength = scene.gain * log_uniform(rng, 2, 20)
    scene.stroke(curve, width_mm, strength, wall=rng.uniform(0, 0.7))
    for _ in range(rng.integers(3)):
        at = 0 if chance(rng, 0.5) else int(rng.integers(len(curve) // 3))
        along = curve[at + 2] - curve[at]
        band = curve[at] + np.outer([0, 1], along / np.hypot(*along)) * rng.uniform(1, 12) / scene.spacing_mm
        scene.stroke(band, width_mm * rng.uniform(0.9, 1.4), strength * log_uniform(rng, 0.7, 3))


def clips(rng: Rng, scene: Scene) -> None:
    centre = scene.anywhere(rng)
    strength, length = scene.gain * log_uniform(rng, 10, 35), rng.uniform(5, 12)
    for _ in range(rng.integers(1, 7)):
        start = centre + rng.normal(0, 10, 2)
        ends = np.array([start, start + length * heading(rng.uniform(0, 7))])
        scene.stroke(ends / scene.spacing_mm, rng.uniform(0.7, 1.3), strength)


def lettering(rng: Rng, scene: Scene) -> None:
    """A lead marker, which adds to the film, or text burned in over it."""
    canvas = np.zeros((64, 420), np.uint8)
    cv2.putText(
        canvas, str(rng.choice(WORDS)), (8, 50), int(rng.integers(5)), 1.6, 255, int(rng.integers(2, 8))
    )
    width = int(np.flatnonzero(canvas.any(axis=0))[-1]) + 8
    centre, length_mm = scene.anywhere(rng) / scene.spacing_mm, width * log_uniform(rng, 0.12, 0.45)
    scene.put(as_image(canvas[:, :width] > 127), centre, length_mm, rng.uniform(0.2, 0.9))


def fastener(rng: Rng, scene: Scene) -> None:
    """A button, an electrode's stud or a ring: truly round, and most often metal."""
    canvas = cv2.circle(np.zeros((56, 56), np.float32), (28, 28), 25, 1.0, -1)
    if chance(rng, 0.7):
        cv2.circle(canvas, (28, 28), int(rng.integers(9, 21)), rng.uniform(0.01, 0.45), -1)
    else:
        for x, y in ((21, 21), (21, 35), (35, 21), (35, 35)):
            cv2.circle(canvas, (x, y), 4, 0.01, -1)
    centre = scene.anywhere(rng) / scene.spacing_mm
    scene.put(as_image(canvas), centre, rng.uniform(8, 20), scene.gain * log_uniform(rng, 5, 35))


def screw(rng: Rng, scene: Scene) -> None:
    """Its head is as round and dense as a stone."""
    head, along = scene.anywhere(rng) / scene.spacing_mm, heading(rng.uniform(0, 7)) / scene.spacing_mm
    width_mm, strength = rng.uniform(2.5, 6), scene.gain * log_uniform(rng, 5, 30)
    scene.stroke(np.array([head, head + along * rng.uniform(20, 70)]), width_mm, strength)
    body = shapes.oval(rng, rng.uniform(0, 3))
    scene.put(body, head, width_mm * rng.uniform(1.7, 2.6), strength * rng.uniform(0.4, 1))


def metal(rng: Rng, scene: Scene) -> None:
    """A coin, a bullet, a buckle or a plate. It stops the whole beam, so nothing shows through it."""
    canvas, middle = np.zeros((CANVAS_PX, CANVAS_PX), np.uint8), CANVAS_PX // 2
    angle, half = rng.uniform(0, 7), np.array([30, rng.uniform(7, 26)])
    if chance(rng, 0.25):
        cv2.ellipse(canvas, ((middle, middle), (84, 84 * min(1, rng.uniform(0.4, 2))), 57 * angle), 1, -1)
    else:
        corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * half
        cv2.fillPoly(canvas, [_whole(turned(corners, angle) + middle)], 1)
        if half[1] < 16 and chance(rng, 0.6):
            cv2.circle(canvas, _whole(30 * heading(angle) + middle).tolist(), int(half[1]), 1, -1)
        elif chance(rng, 0.6):
            cv2.fillPoly(canvas, [_whole(turned(corners * rng.uniform(0.3, 0.8, 2), angle) + middle)], 0)
    if patch := scene.lay(as_image(canvas), scene.anywhere(rng) / scene.spacing_mm, log_uniform(rng, 6, 55)):
        under = scene.image[patch.box]
        level = max(rng.uniform(0.75, 1), float(under.max()) + 0.05)
        under += patch.thickness * rng.uniform(0.8, 1) * (level - under)


def arrow(rng: Rng, scene: Scene) -> None:
    """Burned in by a reader: one grey throughout, sharper than the film, and sometimes with a black edge."""
    shaft, head = rng.uniform(0.08, 0.6), rng.uniform(0.8, 2.2)
    tail = head + (0 if chance(rng, 0.25) else log_uniform(rng, 1, 9))
    half = np.array([(0, 0), (head, 1), (head, shaft), (tail, shaft)])
    corners = turned(np.vstack([half, half[::-1] * (1, -1)]), rng.uniform(0, 7)) * log_uniform(rng, 2, 11)
    points = [_whole((corners + scene.anywhere(rng)) / scene.spacing_mm * 16)]
    blank = np.zeros(scene.shape, np.uint8)
    layers = [
        (
            cv2.fillPoly(blank.copy(), points, 255, cv2.LINE_AA, 4),
            1.0 if chance(rng, 0.7) else rng.uniform(0.4, 1),
        )
    ]
    if chance(rng, 0.25):
        layers.append((cv2.polylines(blank, points, True, 255, 1, cv2.LINE_AA, 4), 0.0))
    for drawn, grey in layers:
        scene.image[:] += blur(as_image(drawn) / np.float32(255), rng.uniform(0.3, 1)) * (grey - scene.image)


def lead(rng: Rng, scene: Scene) -> None:
    """A wire or a faint catheter that ends in electrodes, marker bands or a weight."""
    course = wander(rng, scene.anywhere(rng), rng.uniform(0, 7), rng.uniform(90, 260), 0.35)
    along = np.concatenate([[0], np.cumsum(np.hypot(*np.diff(course, axis=0).T))])
    width_mm, strength = log_uniform(rng, 0.7, 3), scene.gain * log_uniform(rng, 1.5, 9)
    scene.stroke(course / scene.spacing_mm, width_mm, strength, wall=rng.uniform(0, 0.6))
    length_mm, gap_mm = log_uniform(rng, 1.5, 7), rng.uniform(2, 9)
    bead = width_mm + rng.uniform(0.3, 1.5), strength + scene.gain * log_uniform(rng, 4, 20)
    for start in np.arange(1 if chance(rng, 0.4) else rng.integers(2, 7)) * (length_mm + gap_mm):
        ends = np.column_stack([np.interp([start, start + length_mm], along, axis) for axis in course.T])
        scene.stroke(ends / scene.spacing_mm, *bead)


def folded_tube(rng: Rng, scene: Scene) -> None:
    """Where a tube doubles back, or runs along the beam, its shadow is short and dense."""
    fold, angle = scene.anywhere(rng), rng.uniform(0, 7)
    width_mm, strength = log_uniform(rng, 1.6, 4), scene.gain * log_uniform(rng, 2.5, 12)
    wall, apart = rng.uniform(0, 0.6), heading(angle + np.pi / 2) * width_mm * rng.uniform(0, 1.1)
    back_mm = rng.uniform(4, 16) if chance(rng, 0.5) else rng.uniform(40, 120)
    for start, length_mm in ((fold, rng.uniform(90, 220)), (fold + apart, back_mm)):
        limb = wander(rng, start, angle + rng.normal(0, 0.15), length_mm, 0.3)
        scene.stroke(limb / scene.spacing_mm, width_mm, strength, wall=wall)


def staples(rng: Rng, scene: Scene) -> None:
    """Staples, seeds, rivets or a zip's teeth: small, square-cut, and all alike."""
    start, step = scene.anywhere(rng), heading(rng.uniform(0, 7))
    length_mm, angle = rng.uniform(3, 8), rng.uniform(0, 7)
    half = np.array([40, np.clip(40 * rng.uniform(0.9, 2.4) / length_mm, 5, 22)])
    corners = turned(np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * half, angle) + CANVAS_PX // 2
    body = as_image(cv2.fillPoly(np.zeros((CANVAS_PX, CANVAS_PX), np.uint8), [_whole(corners)], 1))
    gap_mm, strength = rng.uniform(1.2, 3.5) * length_mm, scene.gain * log_uniform(rng, 5, 25)
    for index in range(rng.integers(2, 7)):
        centre = start + step * gap_mm * index + rng.normal(0, 0.5, 2)
        scene.put(body, centre / scene.spacing_mm, length_mm, strength)


def nail(rng: Rng, scene: Scene) -> None:
    """A nail, a pin or a rod. Unlike a long stone, it is quite straight and of one width."""
    width_mm, length_mm = log_uniform(rng, 1.5, 6), rng.uniform(25, 90)
    width = 100 * width_mm / length_mm  # on the canvas, where it is 200 long
    head, point = width * one_of(rng, (1, rng.uniform(1.4, 2.4))), width * one_of(rng, (0.1, 1))
    neck = -100 + width * rng.uniform(0.8, 2)
    half = np.array([(-100, head), (neck, head), (neck, width), (100 - 2 * width, width), (100, point)])
    corners = turned(np.vstack([half, half[::-1] * (1, -1)]), rng.uniform(0, 7)) + 120
    body = as_image(cv2.fillPoly(np.zeros((240, 240), np.uint8), [_whole(corners)], 1))
    if patch := scene.lay(body, scene.anywhere(rng) / scene.spacing_mm, length_mm):
        scene.add(patch.box, patch.thickness, min(scene.gain * log_uniform(rng, 6, 30), 0.8))


DEVICES: dict[Callable[[Rng, Scene], object], float] = {
    stent: 1, tube: 1.6, clips: 1, lettering: 0.8, fastener: 0.5, screw: 0.3, metal: 0.9, arrow: 0.8,
}  # fmt: skip


def _curl(rng: Rng, centre: Points, smallest_mm: float = 6) -> Points:
    angles = rng.uniform(0, 7) + np.linspace(0, rng.uniform(4, 7), 8) * one_of(rng, (-1, 1))
    radii = rng.uniform(smallest_mm, 12, 2)
    return np.asarray(centre + np.column_stack([np.cos(angles), np.sin(angles)]) * radii)


def _whole(points: Points) -> np.ndarray:
    return points.astype(np.int32)
