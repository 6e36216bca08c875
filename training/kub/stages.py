"""The training of each of the two networks."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.feed import Batches
from ..common.fit import fit, in_epochs
from . import anatomy_samples
from .corpus import TrainingFilm
from .hard_negatives import first_pass, with_hard_negatives
from .parameters import DETECTOR
from .samples import StoneBatches
from .settings import KubRecipeSettings

if TYPE_CHECKING:
    import keras

ANATOMY_RATE = 1e-3


def train_anatomy(films: Sequence[TrainingFilm], settings: KubRecipeSettings, work: Path) -> Path:
    from ..common.layers import optimiser
    from . import networks
    from .networks import class_loss, place_loss

    def build() -> keras.Model:
        model = networks.anatomy_network(settings.small, imagenet=not settings.small)
        model.compile(
            optimiser(ANATOMY_RATE, settings.anatomy_steps),
            [place_loss, class_loss, class_loss],
        )
        return model

    batches = anatomy_samples.KubAnatomyBatches(films, 2 * settings.batch_size)
    return _fit(build, batches, films, settings.anatomy_steps, settings, work / "anatomy")


def train_stones_twice(
    films: Sequence[TrainingFilm], build: Callable[[], keras.Model], settings: KubRecipeSettings, work: Path
) -> Path:
    """Two thirds of the steps from the start; the rest at a lower rate, with hard negatives."""
    later = max(1, settings.stone_steps // 3)
    first = replace(settings, stone_steps=max(1, settings.stone_steps - later))
    weights = train_stones(films, build, DETECTOR.clahe_limit, first, work)

    def trained() -> keras.Model:
        model = build()
        model.load_weights(weights)
        return model

    print("mining hard negatives", flush=True)
    films = with_hard_negatives(films, first_pass(DETECTOR, trained().predict_on_batch))
    second = replace(
        settings, stone_steps=later, learning_rate=settings.learning_rate * 2 / 3, seed=settings.seed + 1
    )
    return train_stones(films, trained, DETECTOR.clahe_limit, second, work / "second-pass")


def train_stones(
    films: Sequence[TrainingFilm],
    start: Callable[[], keras.Model],
    clahe_limit: float,
    settings: KubRecipeSettings,
    work: Path,
    parent: str | None = None,
) -> Path:
    """`start` builds the network; `parent` is the digest of the bundle that its weights come from."""
    build = partial(compile_stones, start, settings, trained=parent is not None)
    batches = StoneBatches(films, settings.scene_px, settings.batch_size, clahe_limit)
    return _fit(build, batches, films, settings.stone_steps, settings, work / "stones", parent)


def compile_stones(
    start: Callable[[], keras.Model], settings: KubRecipeSettings, *, trained: bool = False
) -> keras.Model:
    from ..common.layers import freeze_batch_norm, optimiser
    from .networks import outline_loss, score_loss

    model = start()
    if trained:
        freeze_batch_norm(model)
    model.compile(
        optimiser(settings.learning_rate, settings.stone_steps, muon=True),
        [outline_loss, score_loss],
    )
    return model


def _fit(
    build: Callable[[], keras.Model],
    batches: Batches,
    films: Sequence[TrainingFilm],
    steps: int,
    settings: KubRecipeSettings,
    work: Path,
    parent: str | None = None,
) -> Path:
    epochs, steps_per_epoch = in_epochs(steps)
    data = hashlib.sha256(repr([(film.fingerprint, film.shape, film.stones) for film in films]).encode())
    return fit(
        build,
        batches,
        epochs=epochs,
        steps_per_epoch=steps_per_epoch,
        seed=settings.seed,
        work=work,
        workers=settings.workers,
        settings={
            "the films": data.hexdigest()[:12],
            "batch_size": settings.batch_size,
            "scene_px": settings.scene_px,
            "small": settings.small,
            "the parent bundle": parent,
        },
    ).weights
