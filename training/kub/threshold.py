"""A new bundle's threshold, chosen on its validation films."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kubnode.analysis.bundle import Bundle, open_bundle, write_manifest
from kubnode.analysis.model import load_model
from kubnode.datasets import Case, Label
from kubnode.evaluation.froc import LOWEST_THRESHOLD, THRESHOLDS
from kubnode.evaluation.run import score_cases, trained_on, write_results
from kubnode.evaluation.scoring import FilmScore

STRAY_MARKS_A_FILM = 0.5
FEWEST_FILMS = 20  # from fewer, the choice would be luck
LOWEST = 0.2  # a few clean films are no reason to mark what the network doubts


def choose_threshold(scores: Sequence[FilmScore]) -> float | None:
    """The lowest at which stray marks stay rare: false ones, and any on an unread film."""
    films = [film for film in scores if film.analysed and film.label is not Label.NOT_KUB]
    if len(films) < FEWEST_FILMS:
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
    learnt, notes = trained_on(bundle, cases), [about] if about else []
    if threshold := choose_threshold(scores):
        # From now on these films are no fair test of the bundle either.
        training = bundle.manifest.training
        films = tuple(sorted({*training.films, *(case.fingerprint for case in cases if case.fingerprint)}))
        changes = {"threshold": threshold, "training": training.model_copy(update={"films": films})}
        write_manifest(bundle.folder, bundle.manifest.model_copy(update=changes))
        bundle = open_bundle(bundle.folder)
        notes.append("The threshold was chosen on these films, so their figures flatter the model.")
    else:
        print(f"fewer than {FEWEST_FILMS} validation films were analysed, so the threshold is left as it was")
    if not any(score.stones for score in scores):
        print("no validation film has a stone, so nothing here shows how many stones the model finds")
    identity = replace(model.identity, digest=bundle.digest, threshold=bundle.manifest.threshold)
    write_results(identity, cases, scores, report, about=" ".join(notes) or None, trained_on=learnt)
    return bundle
