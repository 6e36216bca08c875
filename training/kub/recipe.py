"""The default KUB bundle: trained on the public films, or fine-tuned on a site's own."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kubnode.datasets import Case, Label, read_dataset, split_by_patient
from kubnode.evaluation.run import score_kub_cases, trained_on, write_results
from kubnode.evaluation.scoring import CaseScore
from kubnode.evaluation.summary import LOWEST_THRESHOLD, THRESHOLDS
from kubnode.inference.bundle import (
    Bundle,
    BundleError,
    DenseSettings,
    TrainingRecord,
    update_manifest,
)
from kubnode.inference.kub_parameters import KubGate
from kubnode.inference.runtime import load_network as load_served_network
from kubnode.kub.candidates import DenseDetector
from kubnode.pipeline.models import load_kub_model

from ..common.errors import TrainingError
from ..common.export import Copied, Trained, load_network, write_bundle
from ..data import kub
from . import anatomy_samples, corpus, networks, stages, test_set
from .corpus import PublicFilm
from .hard_negatives import with_hard_negatives
from .settings import KubRecipeSettings

RECIPE = "kub"
SMALL_WIDTHS = [8, 8, 16, 16, 16]
VALIDATION_SHARE = 0.2
PUBLIC_TERMS = (
    "Non-commercial research use only (CC BY-NC-SA 4.0, from the UNIFESP X-Ray Body Part dataset). "
    "MODEL_CARD.md of kubnode's shipped model credits all sources."
)

FALSE_POSITIVES_PER_FILM = 0.5
FEWEST_FILMS = 20  # fewer give an unreliable threshold
LOWEST = 0.2  # so that a few clean films cannot lower it to where marks are mostly false


def train_public(
    films: Sequence[PublicFilm],
    settings: KubRecipeSettings,
    out: Path,
    work: Path,
    *,
    name: str,
    version: str,
) -> Bundle:
    bundle = train_networks(corpus.trained_on(films), settings, out, work, name=name, version=version)
    print("choosing the threshold on the validation patients", flush=True)
    folder = work / "validation-films"
    shutil.rmtree(folder, ignore_errors=True)
    test_set.write_test_set([film for film in films if film.part == kub.VALIDATION], folder, for_test=False)
    return calibrate(bundle, read_dataset(folder), work / "validation", test_set.ABOUT)


def train_networks(
    films: Sequence[PublicFilm],
    settings: KubRecipeSettings,
    out: Path,
    work: Path,
    *,
    name: str,
    version: str,
) -> Bundle:
    """Both networks from the start, with no threshold chosen."""
    print(f"preparing {len(films)} films", flush=True)
    anatomy = stages.train_anatomy(
        corpus.cache_public(films, anatomy_samples.SPACING_MM, work / "films"), settings, work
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
    settings: KubRecipeSettings,
    out: Path,
    work: Path,
    *,
    name: str,
    version: str,
) -> Bundle:
    """The stone network learns the site's films and masks. Everything else is the parent's."""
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
    films = with_hard_negatives(films, DenseDetector(detector, load_served_network(parent, "stones")))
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
    bundle = update_manifest(bundle, gate=parent.manifest.gate)
    print("choosing the threshold on the validation films", flush=True)
    return calibrate(bundle, validation, work / "validation")


def choose_threshold(scores: Sequence[CaseScore]) -> float | None:
    """The lowest at which false positives stay rare. Any mark on an unlabelled film counts as one."""
    films = [film for film in scores if film.analysed and film.label is not Label.NOT_KUB]
    if len(films) < FEWEST_FILMS:
        return None
    false_positives = [mark.score for film in films for mark in film.marks if not mark.finds]
    allowed = FALSE_POSITIVES_PER_FILM * len(films)
    enough = (
        each
        for each in THRESHOLDS
        if each >= LOWEST and sum(score >= each for score in false_positives) <= allowed
    )
    return next(enough, THRESHOLDS[-1])


def calibrate(bundle: Bundle, cases: Sequence[Case], report: Path, about: str | None = None) -> Bundle:
    """Set the bundle's threshold, and write the report of the validation films at it."""
    model = load_kub_model(bundle.folder, threshold=LOWEST_THRESHOLD)
    scores = score_kub_cases(model, cases)
    learnt, notes = trained_on(bundle, cases), [about] if about else []
    if threshold := choose_threshold(scores):
        # From now on these films are no fair test of the bundle either.
        training = bundle.manifest.training
        films = tuple(sorted({*training.films, *(case.fingerprint for case in cases if case.fingerprint)}))
        bundle = update_manifest(
            bundle, threshold=threshold, training=training.model_copy(update={"films": films})
        )
        notes.append("The threshold was chosen on these films, so their figures flatter the model.")
    else:
        print(f"fewer than {FEWEST_FILMS} validation films were analysed, so the threshold is left as it was")
    if not any(score.stones for score in scores):
        print("no validation film has a stone, so nothing here shows how many stones the model finds")
    identity = replace(model.identity, digest=bundle.digest, threshold=bundle.manifest.threshold)
    write_results(identity, cases, scores, report, about=" ".join(notes) or None, trained_on=learnt)
    return bundle
