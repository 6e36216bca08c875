"""The films of a simulated site: real backgrounds, with embedded stones and one recurring look-alike.

The look-alike is a radiopaque tablet of one make, which many of the site's patients have swallowed.
"""

from __future__ import annotations

import tempfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from kubnode.filters import Image, as_image, blur, grow
from kubnode.findings import Film, SizeBasis
from kubnode.geometry import Mask
from kubnode.kub.anatomy import ViewClass

from ..data.kub import VALIDATION
from ..kub.corpus import PublicFilm, cache_public
from ..kub.scenes import whole_scene
from ..kub.synthesis import shapes
from ..kub.synthesis.draws import Rng, chance
from ..kub.synthesis.scene import Scene
from ..kub.synthesis.stones import lay_stone, plan_stone, strength_for, with_ring
from ..kub.test_set import REAL_CONTRAST

SPACING_MM = 0.5
WITH_STONES, WITH_TABLETS = 0.6, 0.6  # the shares of films
MAX_STONES, MAX_TABLETS = 3, 2
TABLET_MM = (16.0, 7.0)
CONTRAST = (REAL_CONTRAST[0], 5.0)  # to noise, of both: a scorer must not learn that no stone is dense
APART_MM = 6
TRIES = 8  # to find a place, since a film may show only part of the tract


@dataclass(frozen=True, eq=False)
class SiteFilm:
    patient: str
    film: Film
    stones: Sequence[Mask]
    tablets: Sequence[Mask]


def split_patients(films: Sequence[PublicFilm], seed: int) -> tuple[list[PublicFilm], list[PublicFilm]]:
    """Two halves of the frontal validation films, by patient. No network has learnt from them."""
    frontal = [
        film
        for film in films
        if film.part == VALIDATION
        and film.label.view is ViewClass.FRONTAL
        and not film.name.startswith("lumbar/")
    ]
    patients = np.random.default_rng(seed).permutation(sorted({film.patient for film in frontal})).tolist()
    first = set(patients[::2])
    return [film for film in frontal if film.patient in first], [
        film for film in frontal if film.patient not in first
    ]


def site_films(backgrounds: Sequence[PublicFilm], count: int, seed: int) -> Iterator[SiteFilm]:
    """`count` films, with each background used about equally often."""
    with tempfile.TemporaryDirectory() as cache:
        cached = cache_public(backgrounds[:count], SPACING_MM, Path(cache))
        for number in range(count):
            public, film = backgrounds[number % len(cached)], cached[number % len(cached)]
            rng, scene = (
                np.random.default_rng([seed, zlib.crc32(film.name.encode()), number]),
                whole_scene(film),
            )
            taken = np.zeros(scene.shape, dtype=bool)
            stones, tablets = (
                _embed(rng, scene, taken, int(rng.integers(most) + 1) * chance(rng, share), tablet=tablet)
                for tablet, share, most in (
                    (False, WITH_STONES, MAX_STONES),
                    (True, WITH_TABLETS, MAX_TABLETS),
                )
            )
            # Quantum noise, so that no two films of a patient have the same pixels.
            exposed = scene.image + rng.normal(0, 0.001, scene.shape)
            pixels = np.round(np.clip(exposed, 0, 1.6) * 2500).astype(np.uint16)
            yield SiteFilm(
                public.patient, Film(pixels, (SPACING_MM,) * 2, SizeBasis.DETECTOR), stones, tablets
            )


def _embed(rng: Rng, scene: Scene, taken: np.ndarray, count: int, *, tablet: bool) -> list[Mask]:
    """A tablet is placed as a stone is, so that its place does not give it away."""
    masks: list[Mask] = []
    for _ in range(TRIES * count):
        plan = plan_stone(rng)
        centre, length_mm = scene.locate(plan.place)[0], TABLET_MM[0] if tablet else plan.length_mm
        if len(masks) == count or not scene.holds(centre, (length_mm / 2 + APART_MM) / scene.spacing_mm):
            continue
        patch = scene.lay(_tablet(rng), centre, length_mm) if tablet else lay_stone(rng, scene, plan, centre)
        if patch is None:
            continue
        body = with_ring(scene, plan, patch)
        around = grow(body.inside, APART_MM / scene.spacing_mm)
        if taken[body.box][around].any() or cv2.connectedComponents(body.inside.astype(np.uint8))[0] != 2:
            continue
        taken[body.box] |= around
        scene.add(patch.box, patch.thickness, strength_for(scene, patch, body, rng.uniform(*CONTRAST)))
        masks.append(Mask.of(body.inside, body.box[0].start, body.box[1].start))
    return masks


def _tablet(rng: Rng) -> Image:
    """An oblong with round ends and an even thickness, lying at any angle."""
    size, angle = shapes.SMALL_PX, rng.uniform(0, np.pi)
    length, width = size - 8, round((size - 8) * TABLET_MM[1] / TABLET_MM[0])
    reach = (length - width) / 2 * np.array([np.cos(angle), np.sin(angle)])
    start, end = np.round(size / 2 + np.array([-reach, reach])).astype(int).tolist()
    inside = as_image(cv2.line(np.zeros((size, size), np.uint8), start, end, 1, width))
    return as_image(inside * blur(inside, 2.0))
