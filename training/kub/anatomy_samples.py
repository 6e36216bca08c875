"""Training samples for the anatomy network: whole and partial fields, in any orientation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from kubnode.filters import Image, as_image, blur, resize
from kubnode.kub import atlas
from kubnode.kub.anatomy import INPUT_PX, PLACE_UNIT_MM, AnatomyMap, ViewClass, anatomy_channels

from .corpus import TrainingFilm
from .scenes import PLACES_GRID, SceneTransform
from .synthesis import equipment, mimics
from .synthesis.contrast_media import add_contrast
from .synthesis.draws import Rng, chance, log_uniform, one_of, pick, texture
from .synthesis.scene import Scene
from .synthesis.stones import lay_stone, natural_strength, plan_stone

SPACING_MM = 1.3  # of the films that it is given
VIEWS = {
    ViewClass.FRONTAL: 0.58,
    ViewClass.OTHER: 0.26,
    ViewClass.LATERAL: 0.07,
    ViewClass.CONTRAST: 0.04,
    ViewClass.INFANT: 0.05,
}
_NOWHERE = AnatomyMap(ViewClass.OTHER, 0, as_image(np.dstack(np.meshgrid(*[np.linspace(-200, 200, 32)] * 2))))


@dataclass(frozen=True)
class KubAnatomyBatches:
    films: Sequence[TrainingFilm]
    batch_size: int

    def __call__(self, rng: Rng) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        groups = {view: [film for film in self.films if film.view is view] for view in VIEWS}
        weights = {view: weight for view, weight in VIEWS.items() if groups[view]}
        chosen = [groups[pick(rng, weights)] for _ in range(self.batch_size)]
        inputs, *outputs = zip(*(draw_view(rng, one_of(rng, group)) for group in chosen), strict=True)
        return np.stack(inputs).astype(np.float16), tuple(np.stack(output) for output in outputs)


def draw_view(rng: Rng, film: TrainingFilm) -> tuple[Image, Image, Image, Image]:
    """The input; places with their weights; the view; and the turn. A target of all zeros is ignored."""
    view, anatomy = film.view, _NOWHERE if film.places is None else film.anatomy()
    cut = _field(rng, film, anatomy)
    scene = cut.scene(
        film.spacing_mm * cut.zoom, anatomy, cv2.BORDER_CONSTANT if chance(rng, 0.5) else cv2.BORDER_REPLICATE
    )
    mimics.add_mimics(rng, scene, int(rng.integers(3)))
    if view is ViewClass.FRONTAL and chance(rng, 0.13):
        add_contrast(rng, scene)
        view = ViewClass.CONTRAST
    elif view is ViewClass.FRONTAL and chance(rng, 0.6):
        _add_large_stones(rng, scene)
    image = equipment.vary(rng, scene.image, scene.spacing_mm, scene.gain)
    if chance(rng, 0.15):
        equipment.collimate(rng, image, 0.12)
    if view is ViewClass.FRONTAL and chance(rng, 0.05):
        image, view = 1 - image, ViewClass.INVERTED
    elif view is ViewClass.OTHER and chance(rng, 0.05):
        image = 1 - image

    on_film = np.all((cut.cells() > 0) & (cut.cells() < 1), axis=2)
    weight = on_film * (0.25 + blur(as_image(atlas.in_urinary_zones(scene.places)), 1.5))
    image, places = _bend(
        rng, resize(image, (INPUT_PX, INPUT_PX)), as_image(np.dstack([scene.places / PLACE_UNIT_MM, weight]))
    )
    turn = int(rng.integers(1, 4)) if chance(rng, 0.25) else 0
    places[..., 2] *= film.places is not None and turn == 0
    knows_up = film.view in (ViewClass.FRONTAL, ViewClass.INFANT) or film.places is not None
    views, turns = np.eye(len(ViewClass))[list(ViewClass).index(view)], np.eye(4)[turn] * knows_up
    return np.rot90(anatomy_channels(image), -turn), places, as_image(views), as_image(turns)


def _field(rng: Rng, film: TrainingFilm, anatomy: AnatomyMap) -> SceneTransform:
    """A frontal film may be cropped hard, as long as a good part of the urinary tract is left."""
    size = np.array(film.shape[::-1])
    hard = film.view is ViewClass.FRONTAL and chance(rng, 0.45)
    while True:
        extent = size * rng.uniform(0.45 if hard else 0.8, 1.08, 2)
        centre = size / 2 + rng.uniform(-0.5, 0.5, 2) * np.abs(size - extent)
        zoom = max(1.0, float(extent.max()) / 360)
        width, height = np.maximum(extent / zoom, 16).astype(int)
        cut = SceneTransform.around(rng, film, centre, (height, width), zoom, tilt=0.08)
        places = cut.places(anatomy)
        (left, top), (right, bottom) = places.min(axis=(0, 1)), places.max(axis=(0, 1))
        if not hard or (bottom - top > 190 and left < -25 and right > 25 and bottom > -70 and top < 60):
            return cut
        hard = chance(rng, 0.8)


def _add_large_stones(rng: Rng, scene: Scene) -> None:
    """So that a staghorn or a bladder stone is never taken for contrast."""
    for plan in sorted((plan_stone(rng) for _ in range(8)), key=lambda plan: -plan.length_mm)[
        : rng.integers(1, 4)
    ]:
        plan = replace(
            plan, length_mm=plan.length_mm * log_uniform(rng, 1, 1.9 if plan.shape == "staghorn" else 1.2)
        )
        if patch := lay_stone(rng, scene, plan, scene.locate(plan.place)[0]):
            scene.add(patch.box, patch.thickness, min(natural_strength(rng, scene, plan.length_mm), 0.7))


def _bend(rng: Rng, image: Image, places: Image) -> tuple[Image, Image]:
    """Scoliosis, and other builds."""
    sway = texture(rng, (PLACES_GRID, 1), 12) * log_uniform(rng, 0.005, 0.05)
    shifts = [
        sway + 0.012 * texture(rng, (PLACES_GRID,) * 2, 12),
        0.015 * texture(rng, (PLACES_GRID,) * 2, 12),
    ]

    def bent(pixels: Image) -> Image:
        size = len(pixels)
        rows, columns = np.indices((size, size), dtype=np.float32)
        across, down = (resize(shift * size, (size, size)) for shift in shifts)
        return as_image(
            cv2.remap(
                pixels, columns + across, rows + down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
            )
        )

    return bent(image), bent(places)
