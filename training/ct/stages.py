"""The training of each of the two networks."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kubnode.findings import Volume

from ..feed import Batches
from ..fit import fit, in_epochs
from ..layers import optimiser
from . import corpus, networks
from .corpus import PublicSlice
from .samples import AnatomyBatches, OutlineBatches
from .settings import Settings

RATE = 4e-3
PHANTOMS = 4


def train_anatomy(slices: list[PublicSlice], series: Volume, settings: Settings, work: Path) -> Path:
    phantoms = map(corpus.phantom_stack, np.random.default_rng((settings.seed, PHANTOMS)).spawn(PHANTOMS))
    batches = AnatomyBatches(
        corpus.examples(slices), [corpus.real_stack(series), *phantoms], settings.batch_size
    )
    return _fit(
        networks.anatomy_network,
        networks.anatomy_loss,
        batches,
        slices,
        settings.anatomy_steps,
        settings,
        work / "anatomy",
    )


def train_outline(slices: list[PublicSlice], settings: Settings, work: Path) -> Path:
    axial = [item for item in slices if not item.coronal]
    batches = OutlineBatches(axial, 4 * settings.batch_size)
    return _fit(
        networks.outline_network,
        networks.outline_loss,
        batches,
        axial,
        settings.outline_steps,
        settings,
        work / "outline",
    )


def _fit(
    network: Callable[[], keras.Model],
    loss: Callable[..., Any],
    batches: Batches,
    slices: Sequence[PublicSlice],
    steps: int,
    settings: Settings,
    work: Path,
) -> Path:
    def build() -> keras.Model:
        model = network()
        model.compile(optimiser(RATE, steps, muon=True), loss)
        return model

    epochs, steps_per_epoch = in_epochs(steps)
    names = hashlib.sha256(repr([item.name for item in slices]).encode()).hexdigest()[:12]
    return fit(
        build,
        batches,
        epochs=epochs,
        steps_per_epoch=steps_per_epoch,
        seed=settings.seed,
        work=work,
        workers=settings.workers,
        settings={"the slices": names, "batch_size": settings.batch_size},
    ).weights
