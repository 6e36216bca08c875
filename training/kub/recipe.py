"""The default KUB bundle: trained on the public films, or fine-tuned on a site's own."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from kubnode.analysis.bundle import Bundle, BundleError, DenseSettings, TrainingRecord
from kubnode.analysis.dense import Dense
from kubnode.analysis.model import load_network as load_served_network
from kubnode.datasets import Case, read_dataset, split_by_patient

from .. import labels
from ..errors import TrainingError
from ..export import Copied, Trained, load_network, write_bundle
from . import corpus, exam, networks, stages, views
from .corpus import PublicFilm
from .decoys import with_decoys
from .settings import Settings
from .threshold import LOWEST, calibrate

RECIPE = "kub"
SMALL_WIDTHS = [8, 8, 16, 16, 16]
VALIDATION_SHARE = 0.2
PUBLIC_TERMS = (
    "Non-commercial research use only (CC BY-NC-SA 4.0, from the UNIFESP X-Ray Body Part dataset). "
    "MODEL_CARD.md of kubnode's shipped model credits all sources."
)


def train_public(
    films: Sequence[PublicFilm], settings: Settings, out: Path, work: Path, *, name: str, version: str
) -> Bundle:
    bundle = train_networks(corpus.trained_on(films), settings, out, work, name=name, version=version)
    print("choosing the threshold on the validation patients", flush=True)
    folder = work / "validation-films"
    shutil.rmtree(folder, ignore_errors=True)
    exam.write_public_exam([film for film in films if film.part == labels.VALIDATION], folder, for_test=False)
    return calibrate(bundle, read_dataset(folder), work / "validation", exam.ABOUT)


def train_networks(
    films: Sequence[PublicFilm], settings: Settings, out: Path, work: Path, *, name: str, version: str
) -> Bundle:
    """Both networks from the start, with no threshold chosen."""
    print(f"preparing {len(films)} films", flush=True)
    anatomy = stages.train_anatomy(
        corpus.cache_public(films, views.SPACING_MM, work / "films"), settings, work
    )
    cached = corpus.cache_public(films, stages.DETECTOR.spacing_mm, work / "films")
    shape = {"widths": SMALL_WIDTHS} if settings.small else {}
    stones = stages.train_stones_twice(cached, partial(networks.stone_network, **shape), settings, work)
    return write_bundle(
        out,
        name=name,
        version=version,
        detector=stages.DETECTOR,
        threshold=LOWEST,
        training=TrainingRecord(
            recipe=RECIPE,
            seed=settings.seed,
            data=f"Simulated stones embedded in {len(films)} public films, with model-labelled anatomy.",
            terms=PUBLIC_TERMS,
            films=tuple(sorted(film.fingerprint for film in cached)),
        ),
        networks={
            "anatomy": Trained(
                networks.anatomy_network, {"small": settings.small}, anatomy, half_precision=True
            ),
            "stones": Trained(networks.stone_network, shape, stones, half_precision=True),
        },
    )


def fine_tune(
    cases: Sequence[Case],
    parent: Bundle,
    settings: Settings,
    out: Path,
    work: Path,
    *,
    name: str,
    version: str,
) -> Bundle:
    """The stone network learns the site's films and masks. The anatomy network stays as it is."""
    detector, inherited = parent.manifest.detector, parent.manifest.training
    if not isinstance(detector, DenseSettings):
        raise BundleError(f"{parent.folder} was made by the recipe {inherited.recipe}, not by {RECIPE}")
    cases = corpus.declared(cases)
    training, validation = split_by_patient(cases, VALIDATION_SHARE, settings.seed)
    split = "patient" if any(case.patient for case in cases) else "film, since no film names its patient"
    print(
        f"{len(training)} films to train on and {len(validation)} to validate on, split by {split}",
        flush=True,
    )
    films = corpus.cache_cases(
        training, load_served_network(parent, "anatomy"), detector.spacing_mm, work / "films"
    )
    if not films:
        raise TrainingError("none of the training films is a frontal abdomen that the model would analyse")
    films = with_decoys(films, Dense(detector, load_served_network(parent, "stones")))
    start = partial(load_network, parent, "stones", networks.stone_network)
    stones = stages.train_stones(films, start, detector.clahe_limit, settings, work, parent=parent.digest)
    real_stones = sum(len(film.stones) for film in films)
    bundle = write_bundle(
        out,
        name=name,
        version=version,
        detector=detector,
        threshold=parent.manifest.threshold,
        training=TrainingRecord(
            recipe=RECIPE,
            seed=settings.seed,
            data=f"{parent.manifest.name} {parent.manifest.version}, fine-tuned on {len(films)} films "
            f"with {real_stones} outlined stones, and on simulated stones embedded in them.",
            terms=inherited.terms,
            films=tuple(sorted({*inherited.films, *(film.fingerprint for film in films)})),
            parent=parent.digest,
        ),
        networks={
            "anatomy": Copied(parent, "anatomy"),
            "stones": Trained(networks.stone_network, parent.manifest.networks["stones"].arguments, stones),
        },
    )
    print("choosing the threshold on the validation films", flush=True)
    return calibrate(bundle, validation, work / "validation")
