"""A bundle and a dataset in; evaluation.json and report.html out."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kubnode import __version__
from kubnode.datasets import Case, DatasetError, KnownFilms, SeriesCase, SliceCase, Use, patients_known
from kubnode.datasets.read import progress
from kubnode.evaluation.comparison import Pair, Tally, compare
from kubnode.evaluation.gallery import make_gallery
from kubnode.evaluation.report import render_report
from kubnode.evaluation.scoring import (
    CaseScore,
    CaseUnit,
    Mark,
    ReferenceStone,
    score_film,
    score_series,
    score_slice,
)
from kubnode.evaluation.statistics import RESAMPLES
from kubnode.evaluation.summary import LOWEST_THRESHOLD, THRESHOLDS, froc, summarise
from kubnode.findings import Film, ModelIdentity
from kubnode.inference.bundle import Bundle, BundleError, open_bundle, shipped_folder
from kubnode.inference.model import Model
from kubnode.pipeline import examine_film
from kubnode.pipeline.models import load_ct_model, load_kub_model
from kubnode.report.text import model_entry

if TYPE_CHECKING:
    from kubnode.ct.model import CtModel

FORMAT_VERSION = 1
FIGURES = "evaluation.json"
REPORT = "report.html"


@dataclass(frozen=True)
class ModelRun:
    model: ModelIdentity
    scores: Sequence[CaseScore]  # one for each case
    trained_on: Sequence[str]


def evaluate(
    bundle_folder: Path | None,
    cases: Sequence[Case | SeriesCase],
    out: Path,
    *,
    threshold: float | None = None,
    min_contrast: float | None = None,
    about: str | None = None,
    device: str = "auto",
    against: Path | None = None,
) -> dict[str, Any]:
    """Without a folder, the shipped model for these cases; without a threshold, the bundle's own.

    `against` is a bundle to compare it with, at that bundle's own threshold.
    """
    is_ct = any(isinstance(case, SeriesCase | SliceCase) for case in cases)
    bundle = open_bundle(bundle_folder or shipped_folder("ct" if is_ct else "kub"))
    if not (counted := [case for case in cases if case.use is not Use.TRAINING]):
        raise DatasetError.at(
            "the dataset", "every case is for training, and those enter no figure; label a random sample"
        )
    out.mkdir(parents=True, exist_ok=True)
    own = _run(bundle, counted, threshold, device, is_ct)
    return write_results(
        own.model,
        counted,
        own.scores,
        out,
        min_contrast=min_contrast,
        about=about,
        trained_on=own.trained_on,
        for_training=len(cases) - len(counted),
        against=_run(open_bundle(against), counted, None, device, is_ct) if against else None,
    )


def _run(
    bundle: Bundle, cases: Sequence[Case | SeriesCase], threshold: float | None, device: str, is_ct: bool
) -> ModelRun:
    threshold = bundle.manifest.threshold if threshold is None else threshold
    lowest = min(threshold, LOWEST_THRESHOLD)
    if is_ct:
        ct_model = load_ct_model(bundle.folder, threshold=lowest, device=device)
        identity, scores = ct_model.identity, score_ct_cases(ct_model, cases)
    else:
        model = load_kub_model(bundle.folder, threshold=lowest, device=device)
        films = [one for one in cases if isinstance(one, Case)]
        identity, scores = model.identity, score_kub_cases(model, films)
    return ModelRun(replace(identity, threshold=threshold), scores, trained_on(bundle, cases))


def score_kub_cases(model: Model[Film], cases: Sequence[Case]) -> list[CaseScore]:
    """Through the pipeline that the node serves, with one film in memory at a time."""
    return [_score(model, case) for case in progress(cases, "Analysing films")]


def score_ct_cases(model: CtModel, cases: Sequence[Case | SeriesCase]) -> list[CaseScore]:
    """A series goes through the node's pipeline, and a slice through its search and scorers."""

    def score(case: Case | SeriesCase) -> CaseScore:
        if isinstance(case, SeriesCase):
            return score_series(case, model)
        assert isinstance(case, SliceCase)
        if model.slices is None:
            raise BundleError(
                f"{model.identity.name} classifies whole series in HU, and cannot score pictures"
            )
        return score_slice(case, model.candidates_on_slice(case.pixels(), case.spacing_mm))

    return [score(case) for case in progress(cases, "Analysing CT")]


def trained_on(bundle: Bundle, cases: Sequence[Case | SeriesCase]) -> list[str]:
    """The names of the cases that the bundle was trained on."""
    known = KnownFilms(bundle.manifest.training.films)
    return [case.name for case in cases if case.fingerprint and case.fingerprint in known]


def write_results(
    model: ModelIdentity,
    cases: Sequence[Case | SeriesCase],
    scores: Sequence[CaseScore],
    out: Path,
    *,
    min_contrast: float | None = None,
    about: str | None = None,
    trained_on: Sequence[str] = (),
    for_training: int = 0,
    against: ModelRun | None = None,
) -> dict[str, Any]:
    """The figures at `model.threshold`. There is one score for each case, from one model or from folds.

    Model-labelled cases are counted apart, and are in no other figure.
    """
    unit = scores[0].unit if scores else CaseUnit.FILM
    classifier = any(score.score is not None for score in scores)
    apart = [score for case, score in zip(cases, scores, strict=True) if case.model_labelled]
    checked = [not case.model_labelled for case in cases]
    cases, scores = list(compress(cases, checked)), list(compress(scores, checked))
    names = {case.name for case in cases}
    at_threshold = [score.at(model.threshold) for score in scores]
    results = {
        "format_version": FORMAT_VERSION,
        "kubnode_version": __version__,
        "model": model_entry(model),
        "unit": unit,
        "classifier": classifier,
        "about": about,
        "min_contrast": min_contrast,
        "patients": len({case.group for case in cases}) if patients_known(cases) else None,
        "films_without_patient": sum(case.patient is None for case in cases),
        "resamples": RESAMPLES,
        "trained_on": [name for name in trained_on if name in names],
        "for_training": for_training,
        **summarise(scores, model.threshold, min_contrast),
        "froc": froc(scores, min_contrast, sorted({*THRESHOLDS, model.threshold})),
        "films": [_case_entry(case) for case in at_threshold],
        "model_labelled": summarise(apart, model.threshold, min_contrast) if apart else None,
        "against": None,
    }
    others = (
        [score.at(against.model.threshold) for score in compress(against.scores, checked)] if against else []
    )
    if against:
        results["against"] = {
            "model": model_entry(against.model),
            "trained_on": [name for name in against.trained_on if name in names],
            **compare([Pair(*map(Tally.of, pair)) for pair in zip(others, at_threshold, strict=True)]),
        }
    out.mkdir(parents=True, exist_ok=True)
    (out / FIGURES).write_text(json.dumps(results, indent=1, allow_nan=False) + "\n", encoding="utf-8")
    gallery = make_gallery(cases, scores, model.threshold, others)
    (out / REPORT).write_text(render_report(results, gallery), encoding="utf-8")
    return results


def _score(model: Model[Film], case: Case) -> CaseScore:
    examination = examine_film(case.dataset(), model)
    return score_film(case, examination.film, examination.analysis)


def _case_entry(case: CaseScore) -> dict[str, Any]:
    return {
        "file": case.name,
        "label": case.label,
        "not_analysed": case.not_analysed,
        "reason": case.reason,
        "score": case.score,
        "stones": [
            {
                **_place(stone),
                "contrast": stone.contrast,
                "shape": stone.shape,
                "marks": len(case.marks_on(number)),
            }
            for number, stone in enumerate(case.stones)
        ],
        "marks": [
            {
                **_place(mark),
                "score": mark.score,
                "certainty": mark.certainty,
                "true": bool(mark.finds) if case.has_reference else None,
            }
            for mark in case.marks
        ],
    }


def _place(each: ReferenceStone | Mark) -> dict[str, Any]:
    column, row = ((each.outline.min(axis=0) + each.outline.max(axis=0)) // 2).tolist()
    place = {"row": row, "column": column, "site": each.site, "long_axis_mm": each.long_axis_mm}
    if each.in_series:
        place |= {"slice": each.in_series.widest_slice, "volume_mm3": each.in_series.volume_mm3}
    return place
