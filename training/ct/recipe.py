"""The default CT bundle, from the public data: the training of its two networks, and their export."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kubnode.datasets import fingerprint, series_fingerprint
from kubnode.findings import Film, Volume
from kubnode.inference.bundle import Bundle, SliceNetworkSettings, TrainingRecord

from ..common.export import Trained, write_bundle
from ..common.feed import Batches
from ..common.fit import fit, in_epochs
from ..common.layers import optimiser
from ..data import ct
from . import corpus, networks
from .corpus import PublicSlice
from .samples import CtAnatomyBatches, OutlineBatches
from .settings import CtRecipeSettings

RECIPE = "ct"
THRESHOLD = 0.5
TERMS = (
    "Research use. The axial slices (Islam et al. 2022) and their masks (KSSD2025) state no licence, and ask "
    "to be cited; the rest is CC BY. MODEL_CARD.md of kubnode's shipped CT model credits all sources."
)

RATE = 4e-3
PHANTOMS = 4


def train_public(
    data: Path,
    public: list[corpus.PublicSlice],
    settings: CtRecipeSettings,
    out: Path,
    work: Path,
    *,
    name: str,
    version: str,
) -> Bundle:
    slices = [item for item in public if item.part == ct.TRAINING]
    series = corpus.public_series(data, corpus.SERIES)
    print(f"preparing {len(slices)} slices and one series", flush=True)
    outline = train_outline(slices, settings, work)
    anatomy = train_anatomy(slices, series, settings, work)
    axial = [item for item in slices if not item.coronal]
    known = {fingerprint(Film(item.pixels().astype(np.uint16) * 257)) for item in axial}
    return write_bundle(
        out,
        name=name,
        version=version,
        detector=SliceNetworkSettings(spacing_mm=corpus.AXIAL_MM[0]),
        threshold=THRESHOLD,
        training=TrainingRecord(
            recipe=RECIPE,
            seed=settings.seed,
            data=f"{len(axial)} public axial slices with stone masks, {len(slices) - len(axial)} coronal "
            "slices with boxes, one series and phantoms; with model-labelled anatomy, and embedded stones "
            "and mimics.",
            terms=TERMS,
            films=tuple(sorted({*known, series_fingerprint(series)})),
        ),
        networks={
            "anatomy": Trained(networks.anatomy_network, {}, anatomy, half_precision=True),
            "outline": Trained(networks.outline_network, {}, outline),
        },
    )


def train_anatomy(slices: list[PublicSlice], series: Volume, settings: CtRecipeSettings, work: Path) -> Path:
    phantoms = map(corpus.phantom_stack, np.random.default_rng((settings.seed, PHANTOMS)).spawn(PHANTOMS))
    batches = CtAnatomyBatches(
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


def train_outline(slices: list[PublicSlice], settings: CtRecipeSettings, work: Path) -> Path:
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
    settings: CtRecipeSettings,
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
