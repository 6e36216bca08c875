"""The default CT bundle, from the public data."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from kubnode.analysis.bundle import Bundle, SliceNetworkSettings, TrainingRecord
from kubnode.datasets import fingerprint, series_fingerprint
from kubnode.findings import Film

from ..export import Trained, write_bundle
from . import corpus, labels, networks, stages
from .settings import Settings

RECIPE = "ct"
THRESHOLD = 0.5
TERMS = (
    "Research use. The axial slices (Islam et al. 2022) and their masks (KSSD2025) state no licence, and ask "
    "to be cited; the rest is CC BY. MODEL_CARD.md of kubnode's shipped CT model credits all sources."
)


def train_public(
    data: Path,
    public: list[corpus.PublicSlice],
    settings: Settings,
    out: Path,
    work: Path,
    *,
    name: str,
    version: str,
) -> Bundle:
    slices = [item for item in public if item.part == labels.TRAINING]
    series = corpus.public_series(data, corpus.SERIES)
    print(f"preparing {len(slices)} slices and one series", flush=True)
    outline = stages.train_outline(slices, settings, work)
    anatomy = stages.train_anatomy(slices, series, settings, work)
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
