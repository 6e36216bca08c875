"""Things in the body that are bright on a KUB and are not stones."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import cv2
import numpy as np

from kubnode.filters import Image, as_image, blur

from . import devices, shapes
from .draws import Rng, chance, heading, log_uniform, pick, smooth, texture, wander
from .scene import Scene

Mimics = Mapping[Callable[[Rng, Scene], object], float]  # how often each is drawn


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
    centre = scene.anywhere(rng) / scene.spacing_mm
    if chance(rng, 0.5):
        body = shapes.solid(
            rng, shapes.lump(rng, rng.uniform(1, 2), 0.15), rng.uniform(0, 3), shapes.LARGE_PX
        )
        speckle = texture(rng, (shapes.LARGE_PX,) * 2, rng.uniform(3, 8))
        scene.put(
            body * np.exp(0.5 * speckle),
            centre,
            rng.uniform(35, 85),
            -scene.gain * rng.uniform(1.5, 4),
        )
        return
    for _ in range(rng.integers(2, 7)):
        bubble = shapes.solid(rng, shapes.lump(rng, rng.uniform(1, 2.2), 0.15), rng.uniform(0, 3))
        at = centre + rng.normal(0, 12 / scene.spacing_mm, 2)
        scene.put(bubble, at, rng.uniform(8, 32), -scene.gain * rng.uniform(2, 6))


def gallstones(rng: Rng, scene: Scene) -> None:
    """Calcified at the rim and lucent within; often several, and faceted."""
    centre = scene.locate([rng.normal(92, 14) * _side(rng), rng.normal(-165, 28)])[0]
    count = int(rng.integers(1, 8))
    length, strength = rng.uniform(8, 28 if count < 3 else 13), scene.gain * log_uniform(rng, 2.5, 8)
    for _ in range(count):
        body = as_image((shapes.angular if count > 2 else shapes.round_stone)(rng, rng.uniform(0, 7)) > 0)
        rim = body * (1 - rng.uniform(0.7, 0.95) * np.clip(blur(body, rng.uniform(3, 6)) * 2 - 1, 0, 1) ** 2)
        scene.put(as_image(rim), centre + rng.normal(0, 0.7 * length / scene.spacing_mm, 2), length, strength)


def phleboliths(rng: Rng, scene: Scene) -> None:
    """Small, smooth and round, often with a lucent centre; below and lateral to the ureter."""
    for _ in range(rng.integers(1, 7)):
        body = shapes.solid(rng, shapes.lump(rng, rng.uniform(1, 1.15), 0.015), rng.uniform(0, 3))
        length = log_uniform(rng, 2.2, 8.5)
        if length > 6.5 or (length > 3.5 and chance(rng, 0.6)):
            core = cv2.circle(np.zeros_like(body), (28, 28), int(rng.integers(6, 12)), 1.0, -1)
            body = body * (1 - rng.uniform(0.3, 0.7) * blur(as_image(core), 2.5))
        across = rng.uniform(22, 62)
        place = across * _side(rng), rng.normal(162 - 0.75 * across, 8)
        scene.put(body, scene.locate(place)[0], length, scene.gain * log_uniform(rng, 3, 11))


def full_bladder(rng: Rng, scene: Scene) -> None:
    """A large, soft shadow. Gas in the rectum or the sigmoid colon often sharpens a part of its edge."""
    centre, length_mm = scene.locate([rng.normal(0, 8), rng.uniform(100, 130)])[0], rng.uniform(55, 125)
    outline = shapes.lump(rng, rng.uniform(1, 1.9), 0.04)
    body = shapes.solid(rng, outline, rng.normal(0, 0.15), shapes.LARGE_PX)
    if patch := scene.lay(body, centre, length_mm, softness=rng.uniform(2, 7)):
        scene.add(patch.box, patch.thickness, scene.gain * log_uniform(rng, 1.5, 6))
    for _ in range(rng.integers(3)):
        gas = shapes.solid(rng, shapes.lump(rng, rng.uniform(1, 2.2), 0.15), rng.uniform(0, 3))
        at = centre + heading(rng.uniform(0, 7)) * rng.uniform(0.2, 0.6) * length_mm / scene.spacing_mm
        scene.put(gas, at, rng.uniform(25, 60), -scene.gain * rng.uniform(2, 6))


def haustra(rng: Rng, scene: Scene) -> None:
    """A loop of bowel full of gas. Its folds, seen edge on, are short bright lines and wedges."""
    width_mm, gap_mm, angle = rng.uniform(22, 60), rng.uniform(5, 22), rng.uniform(0, 7)
    gas, zoom = np.zeros((192, 192), np.uint8), 1.3  # pixels to a millimetre
    cv2.ellipse(gas, ((96, 96), (rng.uniform(110, 185), width_mm * zoom), np.degrees(angle)), 255, -1)
    for along in np.arange(-70, 70, gap_mm):
        for side in (-1, 1):
            root = 96 + zoom * (along * heading(angle) + side * width_mm / 2 * heading(angle + np.pi / 2))
            inwards = angle - side * np.pi / 2 + rng.normal(0, 0.15)
            fold = wander(rng, root, inwards, width_mm * zoom * rng.uniform(0.15, 0.6), 0.15, steps=2)
            cv2.polylines(gas, [fold.astype(np.int32)], False, 0, int(rng.integers(1, 5)))
    rounded = np.clip(2 * blur(as_image(gas / 255), rng.uniform(0.8, 2.5)) - 0.8, 0, 1)
    if rounded.any():
        centre = scene.anywhere(rng) / scene.spacing_mm
        scene.put(as_image(rounded), centre, rng.uniform(90, 140), -scene.gain * log_uniform(rng, 2.5, 10))


def stool_in_gas(rng: Rng, scene: Scene) -> None:
    """Lumps with gas all round them. They look bright, but are no denser than the tissue beyond the gas."""
    gas = shapes.solid(rng, shapes.lump(rng, rng.uniform(1, 1.6), 0.1), rng.uniform(0, 3), shapes.LARGE_PX)
    for _ in range(rng.integers(1, 5)):
        size = int(rng.integers(16, 56))
        top, left = rng.integers(16, shapes.LARGE_PX - 12 - size, 2)
        lump = shapes.solid(rng, shapes.lump(rng, rng.uniform(1, 1.6), 0.08), rng.uniform(0, 3), size)
        gas[top : top + size, left : left + size] *= 1 - rng.uniform(0.5, 1) * np.minimum(lump, 1)
    centre = scene.anywhere(rng) / scene.spacing_mm
    scene.put(gas, centre, rng.uniform(28, 80), -scene.gain * log_uniform(rng, 2.5, 10))


# The frozen test set draws from these, so they must not change.
MIMICS: Mimics = {
    **devices.DEVICES, rib_cartilage: 1.5, plaque: 1, bowel_content: 3, gallstones: 1, phleboliths: 2,
    full_bladder: 1.5,
}  # fmt: skip
TRAINING_MIMICS: Mimics = {
    **MIMICS, devices.lead: 1.5, devices.folded_tube: 1, devices.staples: 0.8, devices.nail: 0.8,
    haustra: 1.2, stool_in_gas: 1.2,
}  # fmt: skip


def add_mimics(rng: Rng, scene: Scene, count: int, kinds: Mimics = MIMICS) -> None:
    for _ in range(count):
        pick(rng, kinds)(rng, scene)


def _side(rng: Rng) -> int:
    return 1 if chance(rng, 0.5) else -1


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
        strength = scene.gain * log_uniform(rng, 1.8, 8)
        scene.put(body, scene.locate(place)[0], log_uniform(rng, 2.2, 5.5), strength)
