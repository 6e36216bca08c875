"""Patches of a site's unlabelled films, on which SimCLR pretrains the classifier."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kubnode.datasets import Case, KnownFilms
from kubnode.filters import Image, as_image
from kubnode.inference.bundle import Bundle
from kubnode.inference.runtime import load_network
from kubnode.kub.sliding_window import prepare

from ...common.errors import TrainingError
from ...common.options import Pretraining
from ...kub.corpus import cache_cases
from ...kub.scenes import whole_scene
from .crops import Pixels, augmented, random_patches
from .settings import SharedSettings
from .sources import window_settings

PATCHES_PER_FILM = 8
GAMMA = 1.5  # Without a random gamma, two views could be matched by their histograms alone.


@dataclass(frozen=True)
class UnlabelledFilms:
    cases: Sequence[Case]
    plan: Pretraining


@dataclass(frozen=True, eq=False)
class UnlabelledPatches:
    patches: Pixels
    films: tuple[str, ...]  # fingerprints
    plan: Pretraining

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.patches.data).hexdigest()[:12]

    @property
    def probabilities(self) -> NDArray[np.float64]:
        return np.full(len(self.patches), 1 / len(self.patches))

    def view(self, number: int, rng: np.random.Generator) -> Image:
        window = augmented(self.patches[number], rng) / 255
        return as_image(2 * window ** (GAMMA ** rng.uniform(-1, 1)) - 1)


def cut_unlabelled(
    films: UnlabelledFilms,
    anatomy: Bundle,
    shared: SharedSettings,
    patients: Collection[str],
    copies_of: Iterable[str],
) -> UnlabelledPatches:
    """Leaves out the validation data: films of `patients`, and films with a fingerprint in `copies_of`."""
    network, settings = load_network(anatomy, "anatomy", "cpu"), window_settings(shared.spacing_mm)
    rng, known = np.random.default_rng(shared.seed), KnownFilms(copies_of)
    patches: dict[str, Pixels] = {}
    for case in films.cases:
        if case.group in patients or case.fingerprint is None or case.fingerprint in known:
            continue
        with tempfile.TemporaryDirectory(dir=shared.work) as cache:
            for film in cache_cases([case], network, shared.spacing_mm, Path(cache)):
                image = np.clip(whole_scene(film).image, 0, 1)
                regions = prepare(image, film.anatomy().places_on(film.shape), settings)
                if regions.corners:
                    patches[film.fingerprint] = random_patches(regions, PATCHES_PER_FILM, rng)
    if not patches:
        raise TrainingError(
            f"none of the {len(films.cases)} unlabelled films can be used for pretraining: "
            "they must show the kidneys, and be of patients who are not kept for validation"
        )
    print(f"pretraining: {len(patches)} of {len(films.cases)} unlabelled films", flush=True)
    return UnlabelledPatches(np.concatenate(list(patches.values())), tuple(patches), films.plan)
