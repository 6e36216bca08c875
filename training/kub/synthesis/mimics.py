"""Things on a KUB that are bright and are not stones."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np

from kubnode.filters import Image, as_image, blur

from . import shapes
from .draws import Points, Rng, chance, heading, log_uniform, pick, smooth, texture, wander
from .scene import Scene
from .stones import kidney_centre, ureter_course

WORDS = ("R", "L", "D", "E", "AP", "KUB", "SUPINE", "ERECT", "PORTABLE", "0 min", "12", "o", "8.", "Rt", "Lt")


def stent(rng: Rng, scene: Scene) -> Points:
    """A double-J stent. Returns its course, in pixels, for stones to lie beside."""
    side = _side(rng)
    course = ureter_course(rng)
    top = _curl(rng, kidney_centre(rng, side) - (12, 0))
    bottom = _curl(rng, np.array([rng.uniform(-15, 12), rng.uniform(118, 138)]))
    curve = smooth(scene.locate(np.vstack([top, course[1:], bottom[::-1]]) * (side, 1)))
    scene.stroke(curve, rng.uniform(1.6, 2.8), scene.gain * log_uniform(rng, 4, 18), wall=rng.uniform(0, 0.4))
    return curve


def tube(rng: Rng, scene: Scene) -> None:
    """A drain, a catheter or a lead, which may end in a curl."""
    curve = (
        wander(rng, _anywhere(rng, scene), rng.uniform(0, 7), rng.uniform(100, 320), 0.45) / scene.spacing_mm
    )
    if chance(rng, 0.3):
        curve = np.vstack([smooth(_curl(rng, curve[0] * scene.spacing_mm)) / scene.spacing_mm, curve[12:]])
    scene.stroke(
        curve, log_uniform(rng, 0.6, 6), scene.gain * log_uniform(rng, 3, 20), wall=rng.uniform(0, 0.7)
    )


def clips(rng: Rng, scene: Scene) -> None:
    centre = _anywhere(rng, scene)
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
    _put(
        scene,
        as_image(canvas[:, :width] > 127),
        _anywhere(rng, scene) / scene.spacing_mm,
        width * log_uniform(rng, 0.12, 0.45),
        rng.uniform(0.2, 0.9),
    )


def fastener(rng: Rng, scene: Scene) -> None:
    """A button, an electrode's stud or a ring: truly round, and most often metal."""
    canvas = cv2.circle(np.zeros((56, 56), np.float32), (28, 28), 25, 1.0, -1)
    if chance(rng, 0.7):
        cv2.circle(canvas, (28, 28), int(rng.integers(9, 21)), rng.uniform(0.01, 0.45), -1)
    else:
        for x, y in ((21, 21), (21, 35), (35, 21), (35, 35)):
            cv2.circle(canvas, (x, y), 4, 0.01, -1)
    _put(
        scene,
        as_image(canvas),
        _anywhere(rng, scene) / scene.spacing_mm,
        rng.uniform(8, 20),
        scene.gain * log_uniform(rng, 5, 35),
    )


def rib_cartilage(rng: Rng, scene: Scene) -> None:
    """Broken streaks that carry on from the lower ribs, up and inwards."""
    side, patchy = _side(rng), _patchy(rng, scene, 3.5)
    for _ in range(rng.integers(1, 4)):
        start = np.array([rng.uniform(105, 150), rng.uniform(-220, -130)])
        course = wander(rng, start, rng.uniform(3.3, 4.1), rng.uniform(40, 90), 0.15)[::8]
        for offset in (0, rng.uniform(4, 10)):
            curve = smooth(scene.locate((course + np.array([0, offset])) * (side, 1)))
            scene.stroke(curve, rng.uniform(1.2, 3), scene.gain * log_uniform(rng, 1.5, 4.5), texture=patchy)


def plaque(rng: Rng, scene: Scene) -> None:
    """The two walls of a calcified iliac or splenic artery."""
    if chance(rng, 0.6):
        places = np.array([[8, -55], [22, -5], [40, 35], [58, 85], [72, 130]]) + rng.normal(0, 6, (5, 2))
    else:
        places = np.column_stack([np.linspace(25, 115, 7), rng.normal(-195, 12, 7)])
    curve = smooth(scene.locate(places * (_side(rng), 1)))
    patchy = _patchy(rng, scene, 5)
    scene.stroke(curve, rng.uniform(5, 10), scene.gain * log_uniform(rng, 1.2, 3), wall=0.9, texture=patchy)


def bowel_content(rng: Rng, scene: Scene) -> None:
    """Stool is speckled with gas; between bubbles of gas lie islands of plain tissue."""
    centre = _anywhere(rng, scene) / scene.spacing_mm
    if chance(rng, 0.5):
        body = shapes.solid(
            rng, shapes.lump(rng, rng.uniform(1, 2), 0.15), rng.uniform(0, 3), shapes.LARGE_PX
        )
        speckle = texture(rng, (shapes.LARGE_PX,) * 2, rng.uniform(3, 8))
        _put(
            scene,
            body * np.exp(0.5 * speckle),
            centre,
            rng.uniform(35, 85),
            -scene.gain * rng.uniform(1.5, 4),
        )
        return
    for _ in range(rng.integers(2, 7)):
        bubble = shapes.solid(rng, shapes.lump(rng, rng.uniform(1, 2.2), 0.15), rng.uniform(0, 3))
        at = centre + rng.normal(0, 12 / scene.spacing_mm, 2)
        _put(scene, bubble, at, rng.uniform(8, 32), -scene.gain * rng.uniform(2, 6))


def gallstones(rng: Rng, scene: Scene) -> None:
    """Calcified at the rim and lucent within; often several, and faceted."""
    centre = scene.locate([rng.normal(92, 14) * _side(rng), rng.normal(-165, 28)])[0]
    count = int(rng.integers(1, 8))
    length, strength = rng.uniform(8, 28 if count < 3 else 13), scene.gain * log_uniform(rng, 2.5, 8)
    for _ in range(count):
        body = as_image((shapes.angular if count > 2 else shapes.round_stone)(rng, rng.uniform(0, 7)) > 0)
        rim = body * (1 - rng.uniform(0.7, 0.95) * np.clip(blur(body, rng.uniform(3, 6)) * 2 - 1, 0, 1) ** 2)
        _put(
            scene, as_image(rim), centre + rng.normal(0, 0.7 * length / scene.spacing_mm, 2), length, strength
        )


def phleboliths(rng: Rng, scene: Scene) -> None:
    """Small, smooth and round, often with a lucent centre; below and lateral to the ureter."""
    for _ in range(rng.integers(1, 7)):
        body = shapes.solid(rng, shapes.lump(rng, rng.uniform(1, 1.15), 0.015), rng.uniform(0, 3))
        length = log_uniform(rng, 2.2, 6.5)
        if length > 3.5 and chance(rng, 0.6):
            core = cv2.circle(np.zeros_like(body), (28, 28), int(rng.integers(6, 12)), 1.0, -1)
            body = body * (1 - rng.uniform(0.3, 0.7) * blur(as_image(core), 2.5))
        across = rng.uniform(22, 62)
        place = across * _side(rng), rng.normal(162 - 0.75 * across, 8)
        _put(scene, body, scene.locate(place)[0], length, scene.gain * log_uniform(rng, 3, 11))


MIMICS: dict[Callable[[Rng, Scene], object], float] = {
    stent: 1, tube: 1, clips: 1, lettering: 0.8, fastener: 0.5, rib_cartilage: 1.5, plaque: 1,
    bowel_content: 3, gallstones: 1, phleboliths: 2,
}  # fmt: skip


def add_mimics(rng: Rng, scene: Scene, count: int) -> None:
    for _ in range(count):
        pick(rng, MIMICS)(rng, scene)


def _put(scene: Scene, thickness: Image, centre: Points, length_mm: float, strength: float) -> None:
    if patch := scene.lay(thickness, centre, length_mm):
        scene.add(patch.box, patch.thickness, strength)


def _side(rng: Rng) -> int:
    return 1 if chance(rng, 0.5) else -1


def _anywhere(rng: Rng, scene: Scene) -> Points:
    """In millimetres from the scene's corner."""
    return rng.random(2) * scene.shape[::-1] * scene.spacing_mm


def _curl(rng: Rng, centre: Points) -> Points:
    angles = rng.uniform(0, 7) + np.linspace(0, rng.uniform(4, 7), 8) * _side(rng)
    return np.asarray(centre + np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(6, 12, 2))


def _patchy(rng: Rng, scene: Scene, grain_mm: float) -> Image:
    return as_image(
        np.clip(0.7 + 0.6 * texture(rng, scene.shape, max(1, grain_mm / scene.spacing_mm)), 0, 1.5)
    )


def phleboliths_by_the_ureter(rng: Rng, scene: Scene) -> None:
    """Real ones often project over the lower ureter, and differ from stones only in shape."""
    for _ in range(rng.integers(1, 4)):
        body = shapes.solid(rng, shapes.lump(rng, rng.uniform(1, 1.15), 0.015), rng.uniform(0, 3))
        across = rng.uniform(25, 60)
        place = across * rng.choice([-1, 1]), rng.normal(150 - 0.85 * across, 9)
        if patch := scene.lay(body, scene.locate(place)[0], log_uniform(rng, 2.2, 5.5)):
            scene.add(patch.box, patch.thickness, scene.gain * log_uniform(rng, 1.8, 8))


def screw(rng: Rng, scene: Scene) -> None:
    """Its head is as round and dense as a stone."""
    head, along = rng.random(2) * scene.shape[::-1], heading(rng.uniform(0, 7)) / scene.spacing_mm
    width_mm, strength = rng.uniform(2.5, 6), scene.gain * log_uniform(rng, 5, 30)
    scene.stroke(np.array([head, head + along * rng.uniform(20, 70)]), width_mm, strength)
    if patch := scene.lay(shapes.oval(rng, rng.uniform(0, 3)), head, width_mm * rng.uniform(1.7, 2.6)):
        scene.add(patch.box, patch.thickness, strength * rng.uniform(0.4, 1))
