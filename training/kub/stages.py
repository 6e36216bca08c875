"""The training of each of the two networks."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..feed import Batches
from ..fit import fit
from . import views
from .corpus import TrainingFilm
from .samples import StoneBatches
from .settings import Settings

if TYPE_CHECKING:
    import keras

SPACING_MM = 0.5
CLAHE_LIMIT = 2.0
ANATOMY_RATE = 1e-3
STEPS_PER_EPOCH = 250  # between checkpoints


def train_anatomy(films: Sequence[TrainingFilm], settings: Settings, work: Path) -> Path:
    from . import losses, networks

    def build() -> keras.Model:
        model = networks.anatomy_network(settings.small, imagenet=not settings.small)
        optimiser = _optimiser(ANATOMY_RATE, settings.anatomy_steps)
        model.compile(optimiser, [losses.place_loss, losses.class_loss, losses.class_loss])
        return model

    batches = views.AnatomyBatches(films, 2 * settings.batch_size)
    return _fit(build, batches, films, settings.anatomy_steps, settings, work / "anatomy")


def train_stones(
    films: Sequence[TrainingFilm],
    start: Callable[[], keras.Model],
    clahe_limit: float,
    settings: Settings,
    work: Path,
    parent: str | None = None,
) -> Path:
    """`start` builds the network; `parent` is the digest of the bundle that its weights come from."""
    from . import losses

    def build() -> keras.Model:
        model = start()
        model.compile(
            _optimiser(settings.learning_rate, settings.stone_steps), [losses.outline_loss, losses.score_loss]
        )
        return model

    batches = StoneBatches(films, settings.scene_px, settings.batch_size, clahe_limit)
    return _fit(build, batches, films, settings.stone_steps, settings, work / "stones", parent)


def _optimiser(rate: float, steps: int) -> keras.Optimizer:
    import keras

    warm_up = min(200, steps // 10)
    schedule = keras.optimizers.schedules.CosineDecay(
        rate / 20, steps - warm_up, alpha=0.01, warmup_target=rate, warmup_steps=warm_up
    )
    optimiser = keras.optimizers.AdamW(schedule, weight_decay=0.05, beta_2=0.99, global_clipnorm=10.0)
    optimiser.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return optimiser


def _fit(
    build: Callable[[], keras.Model],
    batches: Batches,
    films: Sequence[TrainingFilm],
    steps: int,
    settings: Settings,
    work: Path,
    parent: str | None = None,
) -> Path:
    epochs = max(1, round(steps / STEPS_PER_EPOCH))
    data = hashlib.sha256(repr([(film.fingerprint, film.shape, film.stones) for film in films]).encode())
    return fit(
        build,
        batches,
        epochs=epochs,
        steps_per_epoch=steps // epochs,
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
