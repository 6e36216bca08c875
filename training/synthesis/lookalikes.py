"""Mimics that the stone network's errors called for. They are for training alone: the test set is frozen."""

from __future__ import annotations

import numpy as np

from . import shapes
from .draws import Rng, heading, log_uniform
from .scene import Scene


def phleboliths_by_the_ureter(rng: Rng, scene: Scene) -> None:
    """Real ones often lie on the lower ureter's very course, where only their roundness tells."""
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
