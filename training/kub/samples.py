"""Training samples for the stone network: scenes with embedded stones, and their targets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from kubnode.filters import Image, as_image, blur, grow
from kubnode.findings import Site
from kubnode.kub.anatomy import ViewClass
from kubnode.kub.measure import contrast_and_noise
from kubnode.kub.preprocess import stone_channels

from .corpus import DOUBTFUL, STONE, TrainingFilm
from .scenes import SceneTransform
from .synthesis import equipment, mimics
from .synthesis.draws import Points, Rng, chance, log_uniform, one_of
from .synthesis.mimics import phleboliths_by_the_ureter, screw
from .synthesis.scene import Scene
from .synthesis.stones import Embedded, lay_stone, natural_strength, plan_stone, strength_for, with_ring

SCORE_STRIDE = 4
OUTLINE_UNIT = 1000  # the weight of one stone's pixels; smaller weights would not fit float16
FAINTEST = 1.5  # contrast-to-noise; no reader could be sure of less
DENSEST_STRENGTH = 0.6
STONES_A_SCENE = 9  # at most
DISPLACED = 0.12  # the chance that a stone whose place is outside the scene lands anywhere in it
OTHER_BODY_PARTS = 0.1  # their share of the backgrounds
AT_A_HARD_NEGATIVE = 0.35  # the share of scenes, once hard negatives are known
AS_EXPOSED = 0.25  # the share of scenes with no change of exposure or processing


@dataclass(frozen=True, eq=False)
class Sample:
    image: Image
    cover: Image  # by stones, real and embedded
    unsure: np.ndarray  # pixels that the loss ignores


@dataclass(frozen=True)
class StoneBatches:
    films: Sequence[TrainingFilm]
    size_px: int
    batch_size: int
    clahe_limit: float

    def __call__(self, rng: Rng) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
        frontal = [film for film in self.films if film.view is ViewClass.FRONTAL]
        others = [film for film in self.films if film.view is ViewClass.OTHER]
        with_stones = [film for film in frontal if film.stones]
        negatives = [(film, place) for film in frontal for place in film.hard_negatives]
        inputs, outlines, scores = [], [], []
        for _ in range(self.batch_size):
            centre = None
            if with_stones and chance(rng, 0.5):
                film = one_of(rng, with_stones)
            elif negatives and chance(rng, AT_A_HARD_NEGATIVE):
                film, centre = one_of(rng, negatives)
            else:
                film = one_of(rng, others if others and chance(rng, OTHER_BODY_PARTS) else frontal)
            sample = draw_sample(rng, film, frontal, self.size_px, centre)
            inputs.append(stone_channels(sample.image, film.spacing_mm, self.clahe_limit))
            outline, score = targets(sample)
            outlines.append(outline)
            scores.append(score)
        return _halved(inputs), (_halved(outlines), _halved(scores))


def draw_sample(
    rng: Rng,
    film: TrainingFilm,
    frontal: Sequence[TrainingFilm],
    size_px: int,
    around: tuple[float, float] | None = None,
) -> Sample:
    """A film of another body part uses the atlas places of one of `frontal`."""
    cut = _cut(rng, film, size_px, around)
    scene = cut.scene(film.spacing_mm, (one_of(rng, frontal) if film.places is None else film).anatomy())
    marks = film.marks()
    real = np.zeros(scene.shape, np.uint8) if marks is None else cut.warp(marks, cv2.INTER_NEAREST)
    _clutter(rng, scene, frontal)
    count = rng.integers(3) if film.stones else rng.integers(2, STONES_A_SCENE + 1)
    stones = embed_stones(rng, scene, int(count), real > 0, DISPLACED)
    if chance(rng, AS_EXPOSED):
        image = as_image(np.clip(scene.image, 0, 1))
    else:
        image = equipment.vary(rng, scene.image, scene.spacing_mm, scene.gain)

    unsure = real == DOUBTFUL
    cover = as_image(np.where(unsure, 0, real)) / np.float32(STONE)
    if chance(rng, 0.08):
        cover[equipment.collimate(rng, image, 0.25)] = 0
    for stone in stones:
        contrast, noise = contrast_and_noise(image[stone.box], stone.inside, scene.spacing_mm)
        if contrast > 0.7 * FAINTEST * noise and contrast > 0.004:
            cover[stone.box] = np.maximum(cover[stone.box], stone.cover)
        else:
            unsure[stone.box] |= grow(stone.inside, 4)
    return Sample(image, cover, unsure)


def embed_stones(
    rng: Rng, scene: Scene, count: int, taken: np.ndarray, displaced: float = 0
) -> list[Embedded]:
    """Up to `count`, where the scene shows the urinary tract. None touches another, or what is `taken`."""
    taken, stones = taken.copy(), []
    stent = mimics.stent(rng, scene) if chance(rng, 0.06) else None
    for _ in range(5 * count):
        plan = plan_stone(rng)
        if plan.shape == "staghorn" and chance(rng, 0.35):
            plan = replace(plan, length_mm=plan.length_mm * rng.uniform(1, 1.9))
        centre = scene.locate(plan.place)[0]
        if not scene.holds(centre) and plan.site is Site.KIDNEY and chance(rng, displaced):
            centre = rng.random(2) * scene.shape[::-1]
        if stent is not None and plan.length_mm < 15 and chance(rng, 0.4):
            centre = stent[rng.integers(len(stent))] + rng.normal(0, 2 / scene.spacing_mm, 2)
        if not scene.holds(centre) or not (patch := lay_stone(rng, scene, plan, centre)):
            continue
        stone = with_ring(scene, plan, patch)
        apart = grow(stone.inside, 1.5 / scene.spacing_mm)
        if taken[stone.box][apart].any():
            continue
        unit = strength_for(scene, patch, stone, 1.0)
        strength = (
            natural_strength(rng, scene, plan.length_mm)
            if chance(rng, 0.55)
            else unit * log_uniform(rng, 1.8, 5)
        )
        scene.add(patch.box, patch.thickness, min(max(strength, FAINTEST * unit), DENSEST_STRENGTH))
        taken[stone.box] |= apart
        stones.append(stone)
        if len(stones) == count:
            break
    return stones


def targets(sample: Sample) -> tuple[Image, Image]:
    """For each of the network's two maps, the truth and its weight, which grows slowly with size."""
    inside = (sample.cover >= 0.5).astype(np.uint8)
    count, pieces = cv2.connectedComponents(inside)
    areas = np.maximum(np.bincount(pieces[inside > 0], minlength=count), 25)
    shares = as_image(np.concatenate([[0], (areas[1:] / 150) ** 0.4 / areas[1:]])).take(
        pieces.astype(np.intp)
    )
    near = as_image(cv2.dilate(shares, np.ones((11, 11), np.uint8)))
    outline_weight = np.maximum(near * OUTLINE_UNIT, 0.02) * ~sample.unsure

    def coarse(pixels: np.ndarray) -> Image:
        return as_image(
            cv2.resize(
                as_image(pixels), None, fx=1 / SCORE_STRIDE, fy=1 / SCORE_STRIDE, interpolation=cv2.INTER_AREA
            )
        )

    stone_weight = coarse(shares) * SCORE_STRIDE**2
    clear = coarse(cv2.dilate(inside | sample.unsure, np.ones((7, 7), np.uint8))) == 0
    return as_image(cv2.merge([sample.cover, as_image(outline_weight)])), as_image(
        np.dstack([stone_weight, clear])
    )


def _cut(rng: Rng, film: TrainingFilm, size_px: int, around: tuple[float, float] | None) -> SceneTransform:
    # Shrinking a coarse film makes it as sharp as the films that the node will see.
    zoom = log_uniform(rng, 0.85, 1.45 if film.source_spacing_mm > film.spacing_mm else 1.2)
    size = np.array(film.shape[::-1])
    centre: Points = rng.uniform(0.2, 0.8, 2) * size
    if around:
        centre = np.array(around)
    elif film.stones and chance(rng, 0.7):
        centre = np.array(one_of(rng, film.stones))
    elif film.places is not None:
        cell = np.argmin(((film.places - plan_stone(rng).place) ** 2).sum(axis=2))
        centre = (
            (np.array(divmod(int(cell), film.places.shape[1])[::-1]) + 0.5) / film.places.shape[1::-1] * size
        )
    reach = np.minimum(0.42 * size_px * zoom, size / 2)
    centre = np.clip(centre + rng.uniform(-0.3, 0.3, 2) * size_px, reach, size - reach)
    return SceneTransform.around(rng, film, centre, (size_px, size_px), zoom, tilt=0.12)


def _clutter(rng: Rng, scene: Scene, frontal: Sequence[TrainingFilm]) -> None:
    if chance(rng, 0.4):
        _superimpose(rng, scene, one_of(rng, frontal))
    mimics.add_mimics(rng, scene, int(rng.integers(4)))
    if chance(rng, 0.5):
        phleboliths_by_the_ureter(rng, scene)
    if chance(rng, 0.04):
        screw(rng, scene)


def _superimpose(rng: Rng, scene: Scene, other: TrainingFilm) -> None:
    """Shadows add, so one patient's bowel and bones can be laid over another's."""
    if other.marks() is not None:
        return
    centre = rng.uniform(0.3, 0.7, 2) * other.shape[::-1]
    image = SceneTransform.around(
        rng, other, centre, scene.shape, log_uniform(rng, 0.8, 1.8), tilt=1.5
    ).image()
    structure = image - blur(image, log_uniform(rng, 1.5, 12) / scene.spacing_mm)
    strength = (
        rng.uniform(0.2, 0.8) * scene.gain / max(float(np.abs(structure[::4, ::4]).mean()) * 1.5, 0.004)
    )
    scene.image[:] += np.tanh(structure * (strength / (4 * scene.gain))) * (4 * scene.gain)


def _halved(arrays: list[Image]) -> np.ndarray:
    return np.stack([array.astype(np.float16) for array in arrays])
