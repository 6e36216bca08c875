"""A refit as a new bundle, with its figures before and after."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kubnode.datasets import Case, Label, Use, without_tests
from kubnode.evaluation.changes import change_lines
from kubnode.evaluation.comparison import compare
from kubnode.evaluation.run import evaluate
from kubnode.evaluation.scoring import CaseUnit
from kubnode.inference.bundle import (
    Bundle,
    BundleError,
    DetectorSettings,
    SliceClassifierSettings,
    SliceNetworkSettings,
)
from kubnode.inference.scorer import Scorer

from ..common.bundles import with_scoring
from .candidates import CaseCandidates, labelled_candidates
from .correction import NONE
from .fit import MIN_STONES, Refit, fit, has_enough_stones, held_out

TOO_FEW_STONES = (
    f"fewer than {MIN_STONES} labelled stones are among the model's candidates, "
    "so there are too few labels to tell what a refit would cost in sensitivity"
)


def refit_bundle(
    source: Bundle,
    learnt: Sequence[CaseCandidates],
    tests: Sequence[CaseCandidates],
    out: Path,
    **changes: object,
) -> Bundle:
    """Writes `source` to `out` with a refitted scorer and these changes, and prints before and after."""
    manifest = source.manifest
    unit = CaseUnit.SERIES if manifest.kind == "ct" else CaseUnit.FILM
    base = Refit(NONE, manifest.threshold, manifest.probable_threshold)
    final = fit(learnt, base)
    if final is base:
        worse = "no refit was better at the same sensitivity"
        print(f"The scorer is unchanged: {worse if has_enough_stones(learnt) else TOO_FEW_STONES}.")
    # From now on these cases are no fair test of the bundle.
    seen = {case.fingerprint for case in learnt if case.analysed and case.fingerprint}
    record = manifest.training.model_copy(update={"films": tuple(sorted({*manifest.training.films, *seen}))})
    bundle = with_scoring(
        source,
        out,
        detector=_corrected(manifest.detector, final.correction),
        threshold=final.threshold,
        probable_threshold=final.probable_threshold,
        training=record,
        **changes,
    )
    if pairs := held_out(learnt, tests, base, final):
        folded = len(pairs) > sum(not case.model_labelled for case in tests)
        print(
            f"\nBefore and after, on {len(pairs)} {unit.plural} of held-out patients"
            f"{', by cross-validation' if folded else ''}. Intervals are 95%."
        )
        print("\n".join(change_lines(compare(pairs), unit, "Before", "After")), end="\n\n")
    else:
        print(f"No {unit} is for testing, so nothing shows whether it is better. Label a random sample too.")
    return bundle


def refit_fine_tuned(
    bundle: Bundle, parent: Bundle, cases: Sequence[Case], trained: Sequence[Case], report: Path
) -> Bundle:
    """Refits a fine-tuned bundle in place, on patients that its network has not seen. Writes a report."""
    seen = {case.group for case in trained}
    unseen = [case for case in cases if case.group not in seen and case.label in (Label.STONE, Label.NORMAL)]
    pairs = zip(labelled_candidates(bundle, unseen), labelled_candidates(parent, unseen), strict=True)
    found, groups = (
        [replace(own, before=before) for own, before in pairs],
        {case.group for case in without_tests(cases)},
    )
    learnt = [case for case in found if case.group in groups]
    fitted = refit_bundle(bundle, learnt, [case for case in found if case.group not in groups], bundle.folder)
    if any(case.use is not Use.TRAINING for case in unseen):
        evaluate(fitted.folder, unseen, report, against=parent.folder)
    return fitted


def _corrected(detector: DetectorSettings, correction: Scorer) -> DetectorSettings:
    if isinstance(detector, SliceClassifierSettings):
        raise BundleError("a model that classifies whole slices has no scorers")
    key = "any_site" if isinstance(detector, SliceNetworkSettings) else "scorer"
    old: Scorer = getattr(detector.scoring, key)
    new = Scorer(bias=round(old.bias + correction.bias, 4), terms=(*old.terms, *correction.terms))
    return detector.model_copy(update={"scoring": detector.scoring.model_copy(update={key: new})})
