"""The default KUB bundle: trained on the public films, or fine-tuned on a site's own."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kubnode.datasets import Case, read_dataset, split_by_patient
from kubnode.evaluation.run import score_kub_cases, trained_on, write_results
from kubnode.evaluation.summary import LOWEST_THRESHOLD
from kubnode.inference.bundle import (
    Bundle,
    BundleError,
    DenseSettings,
    TrainingRecord,
    update_manifest,
)
from kubnode.inference.kub_parameters import KubGate
from kubnode.inference.runtime import load_network as load_served_network
from kubnode.pipeline.models import load_kub_model

from ..common.errors import TrainingError
from ..common.export import Copied, Trained, load_network, write_bundle
from ..data import kub
from ..refit.bundles import refit_fine_tuned
from . import anatomy_samples, corpus, networks, stages, test_set
from .corpus import PublicFilm, TrainingFilm
from .hard_negatives import first_pass, with_hard_negatives
from .parameters import COMPARISON, DETECTOR, GATE
from .scorer import LOWEST, LOWEST_PROBABLE, find_candidates, refit
from .settings import KubRecipeSettings

RECIPE = "kub"
SMALL_WIDTHS = [8, 8, 16, 16, 16]
VALIDATION_SHARE = 0.2
PUBLIC_TERMS = (
    "Non-commercial research use only (CC BY-NC-SA 4.0, from the UNIFESP X-Ray Body Part dataset). "
    "MODEL_CARD.md of kubnode's shipped model credits all sources."
)


def train_public(
    films: Sequence[PublicFilm],
    settings: KubRecipeSettings,
    out: Path,
    work: Path,
    *,
    name: str,
    version: str,
    parent: Bundle | None = None,
) -> Bundle:
    """From the start; or with a `parent`, its stone network is trained further and its anatomy is kept."""
    training = corpus.trained_on(films)
    print(f"preparing {len(training)} films", flush=True)
    cached = corpus.cache_public(training, DETECTOR.spacing_mm, work / "films")
    anatomy: Trained | Copied
    if parent:
        anatomy = Copied(parent, "anatomy")
        stones = _train_further(cached, parent, settings, work)
    else:
        coarse = corpus.cache_public(training, anatomy_samples.SPACING_MM, work / "films")
        weights = stages.train_anatomy(coarse, settings, work)
        anatomy = Trained(networks.anatomy_network, {"small": settings.small}, weights, half_precision=True)
        shape = {"widths": SMALL_WIDTHS} if settings.small else {}
        weights = stages.train_stones_twice(cached, partial(networks.stone_network, **shape), settings, work)
        stones = Trained(networks.stone_network, shape, weights, half_precision=True)
    bundle = write_public_bundle(
        out, cached, anatomy, stones, settings.seed, parent, name=name, version=version
    )

    print("fitting the scorer and the thresholds on the validation patients", flush=True)
    folder = work / "validation-films"
    shutil.rmtree(folder, ignore_errors=True)
    test_set.write_test_set([film for film in films if film.part == kub.VALIDATION], folder, for_test=False)
    return calibrate(bundle, read_dataset(folder), work / "validation", test_set.ABOUT)


def write_public_bundle(
    out: Path,
    films: Sequence[TrainingFilm],
    anatomy: Trained | Copied,
    stones: Trained,
    seed: int,
    parent: Bundle | None,
    *,
    name: str,
    version: str,
) -> Bundle:
    """With no scorer fitted yet."""
    inherited = parent.manifest.training.films if parent else ()
    bundle = write_bundle(
        out,
        name=name,
        version=version,
        detector=DETECTOR,
        threshold=LOWEST,
        training=TrainingRecord(
            recipe=RECIPE,
            seed=seed,
            data=f"Simulated stones embedded in {len(films)} public films, with model-labelled anatomy.",
            terms=PUBLIC_TERMS,
            films=tuple(sorted({*inherited, *(film.fingerprint for film in films)})),
            parent=parent.digest if parent else None,
        ),
        networks={"anatomy": anatomy, "stones": stones},
    )
    return update_manifest(bundle, gate=GATE, comparison=COMPARISON, probable_threshold=LOWEST_PROBABLE)


def fine_tune(
    cases: Sequence[Case],
    parent: Bundle,
    settings: KubRecipeSettings,
    out: Path,
    work: Path,
    *,
    name: str,
    version: str,
) -> Bundle:
    """The stone network learns the site's films, and the scorer is fitted anew. The rest is the parent's."""
    detector, inherited = _detector_of(parent), parent.manifest.training
    training, validation = split_by_patient(corpus.declared(cases), VALIDATION_SHARE, settings.seed)
    split = "patient" if any(case.patient for case in cases) else "film, since no film names its patient"
    print(
        f"{len(training)} films to train on and {len(validation)} to validate on, split by {split}",
        flush=True,
    )
    assert isinstance(parent.manifest.gate, KubGate)
    films = corpus.cache_cases(
        training,
        load_served_network(parent, "anatomy"),
        detector.spacing_mm,
        work / "films",
        parent.manifest.gate,
    )
    if not films:
        raise TrainingError("none of the training films is a frontal abdomen that the model would analyse")
    stones = _train_further(films, parent, settings, work)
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
            f"with {real_stones} labelled stones, and on simulated stones embedded in them.",
            terms=inherited.terms,
            films=tuple(sorted({*inherited.films, *(film.fingerprint for film in films)})),
            parent=parent.digest,
        ),
        networks={"anatomy": Copied(parent, "anatomy"), "stones": stones},
    )
    bundle = update_manifest(
        bundle,
        gate=parent.manifest.gate,
        comparison=parent.manifest.comparison,
        probable_threshold=parent.manifest.probable_threshold,
    )
    print("fitting the scorer and the thresholds on the validation films", flush=True)
    return refit_fine_tuned(bundle, parent, cases, training, work / "validation")


def calibrate(bundle: Bundle, cases: Sequence[Case], report: Path, about: str | None = None) -> Bundle:
    """Fit the bundle's scorer and thresholds to the validation films, and write their report."""
    learnt, notes = trained_on(bundle, cases), [about] if about else []
    fitted = refit(bundle, find_candidates(load_kub_model(bundle.folder), cases))
    if fitted is not bundle:
        notes.append("The thresholds were chosen on these films, so their figures flatter the model.")
    model = load_kub_model(fitted.folder, threshold=LOWEST_THRESHOLD)
    scores = score_kub_cases(model, cases)
    if not any(score.stones for score in scores):
        print("no validation film has a stone, so nothing here shows how many stones the model finds")
    identity = replace(model.identity, threshold=fitted.manifest.threshold)
    write_results(identity, cases, scores, report, about=" ".join(notes) or None, trained_on=learnt)
    return fitted


def _train_further(
    films: Sequence[TrainingFilm], parent: Bundle, settings: KubRecipeSettings, work: Path
) -> Trained:
    detector = _detector_of(parent)
    print("mining hard negatives", flush=True)
    films = with_hard_negatives(films, first_pass(detector, load_served_network(parent, "stones")))
    start = partial(load_network, parent, "stones", networks.stone_network)
    weights = stages.train_stones(films, start, detector.clahe_limit, settings, work, parent=parent.digest)
    return Trained(
        networks.stone_network, parent.manifest.networks["stones"].arguments, weights, half_precision=True
    )


def _detector_of(parent: Bundle) -> DenseSettings:
    manifest = parent.manifest
    if not isinstance(manifest.detector, DenseSettings):
        raise BundleError(
            f"{parent.folder} was made by the recipe {manifest.training.recipe}, not by {RECIPE}"
        )
    return manifest.detector
