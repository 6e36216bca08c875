"""Contrast studies, which the anatomy network must learn to reject."""

from __future__ import annotations

import numpy as np

from kubnode.filters import as_image

from . import shapes
from .draws import Rng, chance, log_uniform, smooth, texture, wander
from .scene import Scene
from .stones import kidney_centre, ureter_course

COLON = (
    (-105, 20),
    (-125, -60),
    (-105, -140),
    (-40, -90),
    (40, -110),
    (115, -200),
    (135, -80),
    (115, 30),
    (30, 70),
    (0, 135),
)


def add_contrast(rng: Rng, scene: Scene) -> None:
    (_urogram if chance(rng, 0.6) else _barium)(rng, scene)


def _urogram(rng: Rng, scene: Scene) -> None:
    """Unlike a staghorn stone, it runs on down the ureters and pools in the bladder."""
    strength = scene.gain * log_uniform(rng, 5, 14)
    for side in (-1, 1) if chance(rng, 0.85) else (int(rng.choice([-1, 1])),):
        pelvis = kidney_centre(rng, side) - (16, 0)
        for angle in np.linspace(-1.6, 1.1, rng.integers(3, 6)):
            arm = scene.locate(wander(rng, pelvis, angle, rng.uniform(25, 50), 0.15)[::12] * (side, 1))
            scene.stroke(smooth(arm), rng.uniform(2.5, 7), 0.6 * strength)
            if cup := scene.lay(shapes.angular(rng, angle), arm[-1], rng.uniform(9, 17)):
                scene.add(cup.box, cup.thickness, 0.8 * strength)
        course = smooth(scene.locate(np.vstack([pelvis, ureter_course(rng)[1:]]) * (side, 1)))
        peristalsis = as_image(
            np.clip(0.9 + 0.4 * texture(rng, scene.shape, 30 / scene.spacing_mm), 0.2, 1.2)
        )
        scene.stroke(course, rng.uniform(3, 8), strength, texture=peristalsis)
    bladder = shapes.solid(rng, shapes.lump(rng, rng.uniform(1.1, 2), 0.04), rng.normal(0, 0.1))
    if filled := scene.lay(bladder, scene.locate([0, rng.uniform(105, 128)])[0], rng.uniform(80, 125)):
        scene.add(filled.box, filled.thickness, strength * rng.uniform(0.7, 2))


def _barium(rng: Rng, scene: Scene) -> None:
    folds = as_image(
        np.clip(1 + 0.6 * texture(rng, scene.shape, rng.uniform(6, 14) / scene.spacing_mm), 0.1, 1.3)
    )
    strength = rng.uniform(0.3, 0.8)
    if chance(rng, 0.5):
        colon = np.array(COLON) + rng.normal(0, 12, (len(COLON), 2))
        scene.stroke(smooth(scene.locate(colon)), rng.uniform(22, 45), strength, rng.uniform(0, 0.6), folds)
        return
    for _ in range(rng.integers(3, 8)):
        loop = wander(rng, rng.normal((10, -40), (50, 70)), rng.uniform(0, 7), rng.uniform(120, 260), 1.0)
        scene.stroke(smooth(scene.locate(loop[::6])), rng.uniform(12, 26), 0.7 * strength, texture=folds)
