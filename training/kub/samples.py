"""Training samples for the stone network: scenes with embedded stones, and their targets."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import cv2
import numpy as np

from kubnode.filters import Image, as_image, blur, grow
from kubnode.findings import Site
from kubnode.kub.anatomy import ViewClass
from kubnode.kub.measure import contrast_and_noise
from kubnode.kub.preprocess import stone_channels

from .corpus import DOUBTFUL, STONE, TrainingFilm
from .scenes import SceneTransform
from .synthesis import devices, equipment, mimics
from .synthesis.draws import Points, Rng, chance, heading, log_uniform, one_of, pick
from .synthesis.scene import Patch, Scene
from .synthesis.stones import (
    Embedded,
    EmbeddingPlan,
    lay_encrustation,
    lay_stone,
    natural_strength,
    plan_stone,
    strength_for,
    unsharp_stone,
    with_ring,
)

SCORE_STRIDE = 4
OUTLINE_UNIT = 1000  # the weight of one stone's pixels; smaller weights would not fit float16
FAINTEST = 1.5  # contrast-to-noise; no reader could be sure of less
DENSEST_STRENGTH = 0.75
STONES_A_SCENE = 9  # at most
DISPLACED = 0.12  # the chance that a stone whose place is outside the scene lands anywhere in it
OTHER_BODY_PARTS = 0.04  # their share of the backgrounds
AT_A_HARD_NEGATIVE = 0.25  # the share of scenes, once hard negatives are known
AT_ANOTHER_PARTS_NEGATIVE = 0.05
WITH_A_STENT, ENCRUSTED = 0.18, 0.5  # the share of scenes, and of those stents
# Large stones are rare, and seldom find room among the others, so some scenes start with one.
LARGE_FIRST = 0.35
LARGE = {
    (Site.URETER, "long"): 3.0,
    (Site.KIDNEY, "staghorn"): 1.5,
    (Site.BLADDER, "oval"): 1.0,
    (Site.BLADDER, "long"): 1.0,
}
TOUCHING = 0.2  # the chance that a stone is followed by one that touches it
SOFTENED = 0.2  # the share of scenes that are blurred, like a photograph of a film
UNSHARP = 0.45  # the share of stones with a soft edge; without them, the network calls real stones too soft
FLATTENED = 0.4  # the share of scenes whose highlights are compressed, as a film's curve does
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
        others = [film for film in self.films if film.view in (ViewClass.OTHER, ViewClass.LATERAL)]
        with_stones = [film for film in frontal if film.stones]
        negatives = [(film, place) for film in frontal for place in film.hard_negatives]
        elsewhere = [(film, place) for film in others for place in film.hard_negatives]
        inputs, outlines, scores = [], [], []
        for _ in range(self.batch_size):
            centre = None
            if with_stones and chance(rng, 0.5):
                film = one_of(rng, with_stones)
            elif negatives and chance(rng, AT_A_HARD_NEGATIVE):
                film, centre = one_of(rng, negatives)
            elif elsewhere and chance(rng, AT_ANOTHER_PARTS_NEGATIVE):
                film, centre = one_of(rng, elsewhere)
            else:
                film = one_of(rng, others if others and chance(rng, OTHER_BODY_PARTS) else frontal)
            sample = draw_sample(rng, film, frontal, self.size_px, centre, others)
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
    others: Sequence[TrainingFilm] = (),
) -> Sample:
    """A film of another body part uses the atlas places of one of `frontal`. `others` are such films."""
    cut = _cut(rng, film, size_px, around)
    scene = cut.scene(film.spacing_mm, (one_of(rng, frontal) if film.places is None else film).anatomy())
    marks = film.marks()
    real = np.zeros(scene.shape, np.uint8) if marks is None else cut.warp(marks, cv2.INTER_NEAREST)
    _clutter(rng, scene, frontal, others)
    count = rng.integers(3) if film.stones else rng.integers(2, STONES_A_SCENE + 1)
    stones = embed_stones(rng, scene, int(count), real > 0, DISPLACED)
    if chance(rng, AS_EXPOSED):
        image = as_image(np.clip(scene.image, 0, 1))
    else:
        image = equipment.vary(rng, scene.image, scene.spacing_mm, scene.gain)
    if chance(rng, SOFTENED):
        image = blur(image, rng.uniform(0.4, 1.1) / scene.spacing_mm)
    if chance(rng, FLATTENED):
        image = equipment.flatten_highlights(rng, image)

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
    """Up to `count`, where the scene shows the urinary tract. None touches what is `taken`.

    A few touch one another. Their covers are then drawn back, so that each has its own outline.
    """
    taken = taken.copy()
    stones: list[Embedded] = []
    for plan, patch, neighbour in islice(_proposals(rng, scene, stones, displaced), 5 * count):
        if patch is None:
            continue
        if chance(rng, UNSHARP):
            patch = unsharp_stone(rng, scene, patch, plan.length_mm)
        stone = with_ring(scene, plan, patch)
        apart = grow(stone.inside, 1.5 / scene.spacing_mm)
        beside = np.zeros(scene.shape, dtype=bool)
        if neighbour:
            beside[neighbour.box] = neighbour.inside
        own = ~grow(beside[stone.box], 1.5 / scene.spacing_mm + 1) if neighbour else True
        if (taken[stone.box] & apart & own).any() or beside[stone.box][stone.inside].mean() > 0.12:
            continue
        unit = strength_for(scene, patch, stone, 1.0)
        strength = (
            natural_strength(rng, scene, min(plan.length_mm, 35 if plan.shape == "long" else np.inf))
            if chance(rng, 0.4)
            else unit * (log_uniform(rng, 2, 5) if chance(rng, 0.85) else log_uniform(rng, 5, 18))
        )
        scene.add(patch.box, patch.thickness, min(max(strength, FAINTEST * unit), DENSEST_STRENGTH))
        if neighbour:
            _separate(stone, neighbour, scene.shape)
        taken[stone.box] |= apart
        stones.append(stone)
        if len(stones) == count:
            break
    return [stone for stone in stones if stone.inside.any()]


def _proposals(
    rng: Rng, scene: Scene, stones: Sequence[Embedded], displaced: float
) -> Iterator[tuple[EmbeddingPlan, Patch | None, Embedded | None]]:
    """A plan, its patch if that is in the scene, and the one of `stones` that it may touch."""
    stent = devices.stent(rng, scene) if chance(rng, WITH_A_STENT) else None
    if stent is not None and chance(rng, ENCRUSTED):
        yield plan_stone(rng, Site.URETER, "long"), lay_encrustation(rng, scene, stent), None
    elif displaced and chance(rng, LARGE_FIRST):
        plan = plan_stone(rng, *pick(rng, LARGE))
        if plan.site is Site.BLADDER and plan.shape == "long":  # around a stent's curl, seen edge on
            plan = replace(plan, length_mm=rng.uniform(18, 45))
        elif plan.shape == "staghorn":
            plan = replace(plan, length_mm=plan.length_mm * rng.uniform(1, 2))
        centre = scene.locate(plan.place)[0]
        if not scene.holds(centre):
            centre = rng.uniform(0.2, 0.8, 2) * scene.shape[::-1]
        yield plan, lay_stone(rng, scene, plan, centre), None
    while True:
        plan, neighbour = plan_stone(rng), None
        if plan.shape == "staghorn" and chance(rng, 0.35):
            plan = replace(plan, length_mm=plan.length_mm * rng.uniform(1, 1.9))
        centre = scene.locate(plan.place)[0]
        if not scene.holds(centre) and plan.site is Site.KIDNEY and chance(rng, displaced):
            centre = rng.random(2) * scene.shape[::-1]
        if stent is not None and plan.length_mm < 15 and chance(rng, 0.4):
            centre = stent[rng.integers(len(stent))] + rng.normal(0, 3 / scene.spacing_mm, 2)
        elif stones and _is_pebble(stones[-1].plan) and chance(rng, TOUCHING):
            neighbour = stones[-1]
            plan = replace(neighbour.plan, length_mm=neighbour.plan.length_mm * rng.uniform(0.7, 1.3))
            middle = np.argwhere(neighbour.inside).mean(axis=0) + [part.start for part in neighbour.box]
            reach_mm = (plan.length_mm + neighbour.plan.length_mm) * rng.uniform(0.36, 0.48)
            centre = middle[::-1] + heading(rng.uniform(0, 7)) * reach_mm / scene.spacing_mm
        yield plan, lay_stone(rng, scene, plan, centre) if scene.holds(centre) else None, neighbour


def _is_pebble(plan: EmbeddingPlan) -> bool:
    return plan.length_mm > 7 and plan.shape in ("round", "oval", "angular", "laminated")


def _separate(first: Embedded, second: Embedded, shape: tuple[int, int]) -> None:
    """Clears both covers, in place, along the line where the two stones meet."""
    depths = np.zeros((2, *shape), np.float32)
    for depth, stone in zip(depths, (first, second), strict=True):
        depth[stone.box] = stone.inside
        inside = depth.astype(np.uint8)
        depth[:] = cv2.distanceTransform(inside, cv2.DIST_L2, 3) - cv2.distanceTransform(
            1 - inside, cv2.DIST_L2, 3
        )
    first.cover[:] *= ~grow(depths[1] >= depths[0], 1.5)[first.box]
    second.cover[:] *= ~grow(depths[0] > depths[1], 1.5)[second.box]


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


def _clutter(rng: Rng, scene: Scene, frontal: Sequence[TrainingFilm], others: Sequence[TrainingFilm]) -> None:
    if chance(rng, 0.45):
        _superimpose(rng, scene, one_of(rng, others if others and chance(rng, 0.15) else frontal))
    mimics.add_mimics(rng, scene, int(rng.integers(5)), mimics.TRAINING_MIMICS)
    if chance(rng, 0.35):
        mimics.phleboliths_by_the_ureter(rng, scene)
    if (donors := [film for film in frontal if film.mimics]) and chance(rng, 0.5):
        for _ in range(rng.integers(1, 4)):
            _transplant(rng, scene, one_of(rng, donors))


def _transplant(rng: Rng, scene: Scene, donor: TrainingFilm) -> None:
    """A real phlebolith, clip or piece of hardware, cut from its own film and laid on this one."""
    kind, x, y, radius = one_of(rng, donor.mimics)
    size = 2 * round(2 * radius) + 9
    piece = SceneTransform.around(rng, donor, np.array([x, y]), (size, size), 1.0, tilt=2).image()
    square = np.ones((min(2 * round(radius) + 1, 25),) * 2, np.uint8)
    background = blur(as_image(cv2.morphologyEx(blur(piece, 1), cv2.MORPH_OPEN, square)), 2)
    distance = np.hypot(*(np.indices(piece.shape) - size // 2))
    shadow = as_image(np.maximum(piece - background, 0) * np.clip((1.2 * radius + 1 - distance) / 2, 0, 1))
    centre = scene.anywhere(rng) / scene.spacing_mm
    if kind == "phlebolith":  # elsewhere, the same shadow could be a stone
        across = rng.uniform(25, 65)
        centre = scene.locate([across * one_of(rng, (-1, 1)), rng.normal(160 - 0.75 * across, 10)])[0]
    if shadow.any():
        length_mm = (2.4 * radius + 2) * donor.spacing_mm * log_uniform(rng, 0.8, 1.3)
        if patch := scene.lay(shadow, centre, length_mm, softness=0.3):
            scene.add(patch.box, patch.thickness, log_uniform(rng, 0.8, 2))


def _superimpose(rng: Rng, scene: Scene, other: TrainingFilm) -> None:
    """Shadows add, so one patient's bowel, bones or hand can be laid over another's."""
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
