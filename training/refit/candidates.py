"""A bundle's candidates on labelled cases: their features and scores, and the stones that they lie on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from kubnode.ct.anatomy import CtAnatomy
from kubnode.ct.candidates import find_candidates
from kubnode.ct.course import find_course
from kubnode.ct.features import extract_features
from kubnode.ct.gate import SkipReason
from kubnode.ct.model import CtModel
from kubnode.ct.networks import SliceNetwork
from kubnode.ct.scoring import by_name, rank, score_candidate
from kubnode.datasets import Case, Extent, Label, SeriesCase, Use
from kubnode.datasets.read import progress
from kubnode.evaluation.comparison import Tally
from kubnode.evaluation.scoring import match, match_2d
from kubnode.geometry import Mask, VoxelMask
from kubnode.inference.bundle import Bundle, BundleError
from kubnode.kub.anatomy import find_anatomy
from kubnode.kub.gate import reason_to_skip
from kubnode.kub.model import KubModel
from kubnode.parallel import map_shared
from kubnode.pipeline.models import load_ct_model, load_kub_model

MODEL_LABELLED_WEIGHT = 0.5
BESIDE_MM = 15.0

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class LabelledCandidate:
    features: Mapping[str, float]
    logit: float  # by the bundle's scorer
    finds: tuple[int, ...]  # the stones that it lies on, by their place in the case's list
    doubtful: bool = False  # beside a box or a point, so it may be more of that stone


@dataclass(frozen=True, eq=False)
class CaseCandidates:
    name: str
    group: str
    label: Label
    stones: int = 0
    candidates: tuple[LabelledCandidate, ...] = ()
    analysed: bool = True
    located: bool = True  # False for a stone case that does not say where: any candidate may be the stone
    fingerprint: str | None = None
    use: Use | None = None
    model_labelled: bool = False
    weight: float = 1.0  # of each candidate, in a fit
    before: CaseCandidates | None = None  # the parent's, if its networks are others

    @property
    def logits(self) -> Floats:
        return np.array([one.logit for one in self.candidates])

    def tally(self, logits: Floats, threshold: float) -> Tally:
        """What an evaluation would count, if the candidates had these logits."""
        marks = [self.candidates[at] for at in np.flatnonzero(expit(logits) >= threshold)]
        return Tally(
            self.name,
            self.group,
            self.label,
            self.analysed,
            flagged=bool(marks),
            found=tuple(any(stone in one.finds for one in marks) for stone in range(self.stones)),
            true_marks=len({one.finds[0] for one in marks if one.finds}),
            false_marks=sum(not one.finds for one in marks) if self.located else None,
        )

    def tally_before(self, threshold: float) -> Tally:
        source = self.before or self
        return source.tally(source.logits, threshold)


def labelled_candidates(bundle: Bundle, cases: Sequence[Case | SeriesCase]) -> list[CaseCandidates]:
    """One entry for each case, in their order."""
    try:
        found = map_shared(partial(_of_case, bundle.folder), cases)
        return [each for _, each in zip(progress(cases, "Finding candidates"), found, strict=True)]
    finally:
        _models.clear()


_models: dict[Path, KubModel | CtModel] = {}  # each process loads its own


def _of_case(folder: Path, case: Case | SeriesCase) -> CaseCandidates:
    if folder not in _models:
        _models[folder] = load_ct_model(folder) if isinstance(case, SeriesCase) else load_kub_model(folder)
    model = _models[folder]
    if isinstance(case, SeriesCase):
        assert isinstance(model, CtModel)
        stones, candidates = _of_series(case, model)
    else:
        assert isinstance(model, KubModel)
        stones, candidates = _of_film(case, model)
    described = CaseCandidates(
        case.name,
        case.group,
        case.label,
        stones,
        located=case.located,
        fingerprint=case.fingerprint,
        use=case.use,
        model_labelled=case.model_labelled,
        weight=MODEL_LABELLED_WEIGHT if case.model_labelled else 1.0,
    )
    return replace(described, candidates=tuple(candidates or ()), analysed=candidates is not None)


def _of_film(case: Case, model: KubModel) -> tuple[int, list[LabelledCandidate] | None]:
    """The number of stones, and the candidates unless the film is skipped."""
    stones = case.stones()
    if case.fingerprint is None:
        return len(stones), None
    film_anatomy = find_anatomy(case.film(), model.anatomy_network, model.gate)
    if reason_to_skip(film_anatomy, model.gate):
        return len(stones), None
    working = film_anatomy.working(model.detector.spacing_mm)
    unoutlined = [stone.mask for stone in stones if stone.extent is not Extent.OUTLINE]
    candidates = []
    for one, features in model.candidates(working, film_anatomy.anatomy):
        mask = working.to_source(one.top, one.left, one.probability)
        finds = match_2d(mask, stones)[1]
        is_beside = any(_gap_px(mask, stone) * case.pixel_mm < BESIDE_MM for stone in unoutlined)
        logit = model.scoring.scorer.logit(features)
        candidates.append(LabelledCandidate(features, logit, finds, is_beside and not finds))
    return len(stones), candidates


def _gap_px(one: Mask, other: Mask) -> int:
    return max(one.top - other.bottom, other.top - one.bottom, one.left - other.right, other.left - one.right)


def _of_series(case: SeriesCase, model: CtModel) -> tuple[int, list[LabelledCandidate] | None]:
    if model.slices is None:
        raise BundleError(f"{model.identity.name} classifies whole slices, and has no scorers")
    if case.fingerprint is None:
        return 0, None
    volume = case.volume()
    stones = [stone.mask for stone in case.stones(volume)]
    if isinstance(anatomy := model.anatomy_or_skip(volume), SkipReason):
        return len(stones), None
    return len(stones), _in_series(anatomy, model.slices, stones)


def _in_series(anatomy: CtAnatomy, network: SliceNetwork, stones: list[VoxelMask]) -> list[LabelledCandidate]:
    """A second candidate in one ureter keeps the penalty that its rank gives it now."""
    course, scoring = find_course(anatomy), network.settings.scoring
    features = {
        one.mask: extract_features(one, anatomy, course, network)
        for one in find_candidates(anatomy, course, network.settings.candidates)[0]
    }
    ranked = rank([score_candidate(mask, own, scoring) for mask, own in features.items()], scoring)
    return [
        LabelledCandidate(by_name(features[one.mask]), one.logit, match(one.mask, stones)[1])
        for one in ranked
    ]
