"""A new bundle's threshold, chosen on its validation films."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kubnode.analysis.bundle import MANIFEST, Bundle, open_bundle
from kubnode.analysis.model import load_model
from kubnode.datasets import Case, Label
from kubnode.evaluation.froc import LOWEST_THRESHOLD, THRESHOLDS
from kubnode.evaluation.run import score_cases, write_results
from kubnode.evaluation.scoring import FilmScore

from ..checkpoint import replacing

STRAY_MARKS_A_FILM = 0.75
LOWEST = 0.2  # a few clean films are no reason to mark what the network doubts


def choose_threshold(scores: Sequence[FilmScore]) -> float | None:
    """The lowest at which stray marks stay rare: false ones, and any on an unread film. None with no film."""
    films = [film for film in scores if film.analysed and film.label is not Label.NOT_KUB]
    if not films:
        return None
    stray = [mark.score for film in films for mark in film.marks if not mark.finds]
    allowed = STRAY_MARKS_A_FILM * len(films)
    enough = (
        each for each in THRESHOLDS if each >= LOWEST and sum(score >= each for score in stray) <= allowed
    )
    return next(enough, THRESHOLDS[-1])


def calibrate(bundle: Bundle, cases: Sequence[Case], report: Path, about: str | None = None) -> Bundle:
    """Set the bundle's threshold, and write the report of the validation films at it."""
    model = load_model(bundle.folder, threshold=LOWEST_THRESHOLD)
    scores = score_cases(model, cases)
    threshold = choose_threshold(scores)
    if threshold is None:
        print(f"no validation film could be analysed, so the threshold stays at {bundle.manifest.threshold}")
        return bundle
    manifest = bundle.manifest.model_copy(update={"threshold": threshold})
    with replacing(bundle.folder / MANIFEST) as draft:
        draft.write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
    bundle = open_bundle(bundle.folder)
    caveat = "The threshold was chosen on these films, so their figures flatter the model."
    identity = replace(model.identity, digest=bundle.digest, threshold=threshold)
    write_results(identity, cases, scores, report, about=" ".join(filter(None, (about, caveat))))
    return bundle
