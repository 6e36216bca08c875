"""From a folder of films to sets of crops, split by patient. One film is in memory at a time."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from kubnode.datasets import Case, Extent, Use, split_by_patient
from kubnode.datasets.case import Label, patient_group
from kubnode.inference.bundle import Bundle, SlidingWindowSettings
from kubnode.inference.runtime import load_network
from kubnode.kub import atlas
from kubnode.kub.anatomy import ViewClass
from kubnode.kub.sliding_window import prepare, searched_area

from ...common.errors import TrainingError
from ...data import kub
from ...kub.corpus import (
    DOUBTFUL,
    STONE,
    TrainingFilm,
    cache_cases,
    cache_public,
    declared,
    public_films,
    trained_on,
)
from ...kub.samples import embed_stones
from ...kub.scenes import whole_scene
from .crops import Crops
from .settings import (
    CLAHE_LIMIT,
    STRIDE_PX,
    TEST_STONES,
    VALIDATION_SHARE,
    VALIDATION_STONES,
    WINDOW_PX,
    SharedSettings,
)

STONES_PER_IMAGE = 5  # More would leave no room between them for crops without one.
MIN_KIDNEY_ZONE_MM2 = 12_000  # A pelvis film shows less, and its stones would all lie along its edge.
PUBLIC_HELD_OUT = (kub.VALIDATION, "fold1")  # The test split is kept for evaluating whole films.


@dataclass(frozen=True)
class CropSource:
    load: Callable[[float, Path], list[TrainingFilm]]  # (spacing, cache folder); empty if skipped
    has_stones: bool
    group: str  # its patient, as in `Case.group`


@dataclass(frozen=True)
class CropSet:
    crops: Crops
    films: tuple[str, ...]  # fingerprints
    embedded: int  # of its stones

    def __str__(self) -> str:
        real = len(self.crops.stones) - self.embedded
        return f"{real} real and {self.embedded} embedded stones on {len(self.films)} films"


def window_settings(spacing_mm: float) -> SlidingWindowSettings:
    return SlidingWindowSettings(
        spacing_mm=spacing_mm, clahe_limit=CLAHE_LIMIT, window_px=WINDOW_PX, stride_px=STRIDE_PX
    )


def public_sources(data: Path, held_out: int) -> list[list[CropSource]]:
    """The training films, then `held_out` other sets."""
    films = [
        film for film in public_films(data) if film.label.view is ViewClass.FRONTAL and film.label.landmarks
    ]
    parts = PUBLIC_HELD_OUT[:held_out][::-1]
    training = [film for film in trained_on(films) if film.part not in parts]
    sets = [training, *([film for film in films if film.part == part] for part in parts)]
    return [
        [
            CropSource(
                partial(cache_public, [film]),
                bool(film.label.stones),
                patient_group(film.patient or None, film.name),
            )
            for film in each
        ]
        for each in sets
    ]


def case_sources(cases: Sequence[Case], anatomy: Bundle, held_out: int, seed: int) -> list[list[CropSource]]:
    """The training and validation films. If `held_out` is 2, then the test films, which give the figures."""
    network = load_network(anatomy, "anatomy", "cpu")
    located = declared(cases)
    sets = [list(filter(_is_outlined, located))]
    if len(sets[0]) < len(located):
        print(f"{len(sets[0])} films are used; the segmenter cannot learn from a box or a point", flush=True)
    if held_out == 2:
        tests = [case for case in cases if case.use is Use.TEST and _is_outlined(case)]
        sets = (
            [*sets, tests]
            if tests
            else [*split_by_patient(sets[0], VALIDATION_SHARE, seed, for_figures=True)]
        )
    sets[:1] = split_by_patient(sets[0], VALIDATION_SHARE, seed)
    return [
        [
            CropSource(partial(cache_cases, [case], network), case.label is Label.STONE, case.group)
            for case in each
        ]
        for each in sets
    ]


def _is_outlined(case: Case) -> bool:
    is_read = case.located and case.label in (Label.STONE, Label.NORMAL)
    return is_read and all(one.extent is Extent.OUTLINE for one in case.stones())


def cut_sets(sources: Sequence[Sequence[CropSource]], shared: SharedSettings) -> list[CropSet]:
    """The training and validation crops, and the test crops if there is a third set of films."""
    shared.work.mkdir(parents=True, exist_ok=True)
    embedded = {
        "training": shared.embedded,
        "validation": shared.to_embed(VALIDATION_STONES),
        "test": shared.to_embed(TEST_STONES),
    }
    return [
        _cut_set(name, films, embedded[name], shared) for name, films in zip(embedded, sources, strict=False)
    ]


def _cut_set(name: str, sources: Sequence[CropSource], embedded: int, shared: SharedSettings) -> CropSet:
    """Every real stone, and about `embedded` more, spread over the films that have none."""
    rng = np.random.default_rng([shared.seed, *name.encode()])
    settings = window_settings(shared.spacing_mm)
    backgrounds = sum(not source.has_stones for source in sources)
    parts: list[Crops] = []
    films, made = [], 0
    for number, index in enumerate(rng.permutation(len(sources)), start=1):
        source, share = sources[index], 0
        if not source.has_stones:
            share, backgrounds = math.ceil((embedded - made) / backgrounds), backgrounds - 1
        with tempfile.TemporaryDirectory(dir=shared.work) as cache:
            for film in source.load(shared.spacing_mm, Path(cache)):
                cut = list(_cut_film(film, share, settings, rng))
                made += sum(len(crops.stones) for crops in cut) if share > 0 else 0
                parts += cut
                films += (
                    [film.fingerprint]
                    if any(len(crops.negatives) + len(crops.stones) for crops in cut)
                    else []
                )
        if number % 50 == 0:
            print(f"{name}: cropped {number} of {len(sources)} films", flush=True)
    if not any(len(crops.stones) for crops in parts) or not any(len(crops.negatives) for crops in parts):
        raise TrainingError(
            f"the {len(sources)} {name} films do not give crops both with a stone and without. This method "
            "uses only what lies above the pelvis and off the spine: add films that show the kidneys."
        )
    found = CropSet(Crops.joined(parts), tuple(films), made)
    print(f"{name}: {found}", flush=True)
    return found


def _cut_film(
    film: TrainingFilm, to_embed: int, settings: SlidingWindowSettings, rng: np.random.Generator
) -> Iterator[Crops]:
    places, marks = film.anatomy().places_on(film.shape), film.marks()
    marks = np.zeros(film.shape, np.uint8) if marks is None else marks
    doubtful = marks == DOUBTFUL
    real = (marks >= STONE / 2) & ~doubtful
    taken = (marks > 0) | ~searched_area(places)
    if np.count_nonzero(atlas.in_zone("kidney", places)) * film.spacing_mm**2 < MIN_KIDNEY_ZONE_MM2:
        to_embed = 0
    counts = [min(STONES_PER_IMAGE, left) for left in range(to_embed, 0, -STONES_PER_IMAGE)]
    for count in counts or [0]:
        scene, mask = whole_scene(film), real.copy()
        for stone in embed_stones(rng, scene, count, taken):
            mask[stone.box] |= stone.inside
        yield Crops.of(prepare(np.clip(scene.image, 0, 1), places, settings), mask, doubtful, rng)
