"""Pairs of films: one real film, with embedded stones, in two poses and exposures and with other gas."""

from __future__ import annotations

import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from kubnode.compare.changes import Change
from kubnode.filters import Image, as_image
from kubnode.findings import Film, Site, SizeBasis
from kubnode.kub.anatomy import ViewClass

from ..kub.corpus import PublicFilm, cache_public
from ..kub.scenes import whole_scene
from ..kub.synthesis import equipment, mimics
from ..kub.synthesis.draws import Points, Rng, chance, pick, texture
from ..kub.synthesis.scene import Patch, Scene
from ..kub.synthesis.stones import EmbeddingPlan, lay_stone, plan_stone, strength_for, with_ring
from ..kub.test_set import REAL_CONTRAST
from .pairs import FATES, FOLLOW_UPS, MIN_MOVE_MM, FollowUp, PairedCase, TrueStone, grown_mm

SPACING_MM = 0.5
CASES_A_FILM = 2
MAX_STONES = 3
LENGTHS_MM = (4.0, 20.0)
APART_MM = 30.0
TILT_DEGREES, ZOOM, SHIFT_MM, BEND_MM = 4.0, 0.04, 15.0, 2.0
# How far a stone that stays is carried against the bones, across and down: by breath, or by rolling.
DRIFT_MM = {Site.KIDNEY: (4.0, 15.0), Site.URETER: (3.0, 4.0), Site.BLADDER: (10.0, 5.0)}


@dataclass(frozen=True, eq=False)
class _FilmEmbedding:
    plan: EmbeddingPlan
    seed: int  # of its shape
    strength: float = 0.0

    def centre(self, scene: Scene) -> Points:
        return np.asarray(scene.locate(self.plan.place)[0])

    def lay(self, scene: Scene, for_test: bool) -> Patch | None:
        rng = np.random.default_rng(self.seed)
        return lay_stone(rng, scene, self.plan, self.centre(scene), for_test=for_test)


def film_cases(films: Sequence[PublicFilm], seed: int, *, for_test: bool) -> Iterator[PairedCase]:
    for public in films:
        if (
            public.label.view is not ViewClass.FRONTAL
            or not public.label.landmarks
            or "lumbar/" in public.name
        ):
            continue
        with tempfile.TemporaryDirectory() as cache:
            scene = whole_scene(cache_public([public], SPACING_MM, Path(cache))[0])
        for case in range(CASES_A_FILM):
            rng, stones = (
                np.random.default_rng([zlib.crc32(public.name.encode()), case, seed]),
                list[_FilmEmbedding](),
            )
            for _ in range(rng.integers(1, MAX_STONES + 1)):
                stones += filter(None, [_new_stone(rng, scene, stones, for_test)])
            follow_ups = [_follow_up(rng, scene, stones, at % 2 == 1, for_test) for at in range(FOLLOW_UPS)]
            yield PairedCase(public.patient, _film(_embed(scene, stones, for_test).image), follow_ups)


def _follow_up(
    rng: Rng, scene: Scene, stones: Sequence[_FilmEmbedding], changed: bool, for_test: bool
) -> FollowUp:
    fates: list[tuple[Change, _FilmEmbedding | None, _FilmEmbedding | None]] = []
    breath, taken = rng.uniform(-1, 1, 2), list(stones)
    for stone in stones:
        change, plan = pick(rng, FATES) if changed else Change.UNCHANGED, stone.plan
        drift = (breath if plan.site is Site.KIDNEY else rng.uniform(-1, 1, 2)) * DRIFT_MM[plan.site]
        later = replace(
            stone, plan=replace(plan, place=plan.place + drift, angle=plan.angle + rng.normal(0, 0.15))
        )
        if change is Change.LARGER:
            later = replace(later, plan=replace(later.plan, length_mm=grown_mm(rng, plan.length_mm)))
        elif change is Change.MOVED:
            moved = _moved(rng, scene, stone, taken)
            change, later = (change, moved) if moved else (Change.UNCHANGED, later)
            taken.append(later)
        fates.append((change, stone, None if change is Change.NOT_SEEN else later))
    adds = changed and (all(change is Change.UNCHANGED for change, _, _ in fates) or chance(rng, 0.3))
    if adds and (added := _new_stone(rng, scene, taken, for_test)):
        fates.append((Change.NEW, None, added))

    exposed = _embed(scene, [later for _, _, later in fates if later], for_test)
    for _ in range(rng.integers(3, 7)):
        mimics.bowel_content(rng, exposed)
    sources = _pose(rng, scene)
    image = as_image(cv2.remap(exposed.image, sources[..., 0], sources[..., 1], cv2.INTER_CUBIC))
    image = equipment.vary(rng, image, SPACING_MM, scene.gain)

    def in_new_pose(stone: _FilmEmbedding) -> Points | None:
        distances = np.linalg.norm(sources - stone.centre(scene), axis=2)
        pixel = np.array(np.unravel_index(distances.argmin(), scene.shape), dtype=float)
        return pixel if distances.min() < 1.5 else None

    truths = []
    for change, earlier, now in fates:
        shown = now or earlier
        assert shown
        pixel, start = in_new_pose(shown), earlier.centre(scene)[::-1] if earlier else None
        truths.append(
            TrueStone(Change.NOT_ASSESSED if pixel is None else change, start, pixel if now else None)
        )
    return FollowUp(_film(image), truths)


def _new_stone(
    rng: Rng, scene: Scene, taken: Sequence[_FilmEmbedding], for_test: bool
) -> _FilmEmbedding | None:
    for _ in range(30):
        stone = _FilmEmbedding(plan_stone(rng), int(rng.integers(2**31)))
        fits = LENGTHS_MM[0] <= stone.plan.length_mm <= LENGTHS_MM[1] and _has_room(scene, stone, taken)
        if fits and (patch := stone.lay(scene, for_test)):
            wanted = rng.uniform(*REAL_CONTRAST)
            return replace(
                stone, strength=strength_for(scene, patch, with_ring(scene, stone.plan, patch), wanted)
            )
    return None


def _moved(
    rng: Rng, scene: Scene, stone: _FilmEmbedding, taken: Sequence[_FilmEmbedding]
) -> _FilmEmbedding | None:
    """Further down its own ureter, if the film shows such a place."""
    start = stone.plan.place
    for _ in range(0 if stone.plan.site is Site.BLADDER else 20):
        target = plan_stone(rng, Site.URETER)
        place = np.array([np.copysign(target.place[0], start[0]), target.place[1]])
        moved = replace(stone, plan=replace(stone.plan, site=Site.URETER, place=place, angle=target.angle))
        if place[1] - start[1] >= MIN_MOVE_MM and _has_room(scene, moved, taken):
            return moved
    return None


def _has_room(scene: Scene, stone: _FilmEmbedding, taken: Sequence[_FilmEmbedding]) -> bool:
    apart = all(np.linalg.norm(stone.plan.place - other.plan.place) >= APART_MM for other in taken)
    return apart and scene.holds(stone.centre(scene), (stone.plan.length_mm / 2 + 8) / SPACING_MM)


def _embed(scene: Scene, stones: Sequence[_FilmEmbedding], for_test: bool) -> Scene:
    embedded = replace(scene, image=scene.image.copy())
    for stone in stones:
        if patch := stone.lay(scene, for_test):
            embedded.add(patch.box, patch.thickness, stone.strength)
    return embedded


def _pose(rng: Rng, scene: Scene) -> Image:
    """For each pixel of the second film, the x and y on the first: turned, magnified, shifted and bent."""
    rows, columns = scene.shape
    tilt, zoom = rng.uniform(-TILT_DEGREES, TILT_DEGREES), 1 + rng.uniform(-ZOOM, ZOOM)
    matrix = np.asarray(cv2.getRotationMatrix2D((columns / 2, rows / 2), tilt, zoom), dtype=np.float64)
    matrix[:, 2] += rng.uniform(-SHIFT_MM, SHIFT_MM, 2) / SPACING_MM
    bend = np.dstack([texture(rng, scene.shape, 100 / SPACING_MM) for _ in "xy"]) * (BEND_MM / SPACING_MM)
    return as_image(cv2.transform(as_image(np.dstack([*np.indices(scene.shape)[::-1]])), matrix) + bend)


def _film(image: Image) -> Film:
    return Film(
        np.round(np.clip(image, 0, 1.6) * 2500).astype(np.uint16), (SPACING_MM,) * 2, SizeBasis.DETECTOR
    )
