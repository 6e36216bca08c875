"""Stones and mimics embedded in a site's series, so that a refit needs no real stone."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.ct.anatomy import CtAnatomy, Floats
from kubnode.ct.course import cell_mm, find_course
from kubnode.ct.gate import SkipReason
from kubnode.ct.preprocess import Map, voxel_mm
from kubnode.ct.scoring import by_name, score_candidate
from kubnode.datasets import Case, Label, SeriesCase, Use
from kubnode.inference.bundle import Bundle
from kubnode.pipeline.models import load_ct_model

from ..refit.candidates import CaseCandidates, LabelledCandidate
from .bundles import slice_network
from .embedding import STONE, Places
from .examples import embedded_examples

EMBEDDED_WEIGHT = 0.5  # against a real candidate's


def embedded_cases(
    parent: Bundle, cases: Sequence[Case | SeriesCase], *, copies: int, seed: int
) -> list[CaseCandidates]:
    """One for each series that the model would analyse. They never enter a figure."""
    model, network, made = load_ct_model(parent.folder), slice_network(parent), list[CaseCandidates]()
    for case in cases:
        if not (isinstance(case, SeriesCase) and case.located and case.fingerprint):
            continue
        volume = case.volume()
        if isinstance(anatomy := model.anatomy_or_skip(volume), SkipReason):
            continue
        print(f"embedding stones in {case.name}", flush=True)
        places, stones, candidates = _expected_places(anatomy), 0, []
        for one in embedded_examples(case.group, volume, places, (), network, copies, (len(made) + 1, seed)):
            if one.features:
                logit = score_candidate(one.mask, one.features, network.settings.scoring).logit
                finds = (stones,) if one.kind == STONE else ()
                candidates.append(LabelledCandidate(by_name(one.features), logit, finds))
                stones += len(finds)
        made.append(
            CaseCandidates(
                case.name,
                case.group,
                Label.STONE,
                stones,
                tuple(candidates),
                use=Use.TRAINING,
                weight=EMBEDDED_WEIGHT,
            )
        )
    return made


def _expected_places(anatomy: CtAnatomy) -> Places:
    """A site labels no anatomy, so the model's own stands in for it."""

    def places(cells: Floats | NDArray[np.intp]) -> Floats:
        return np.asarray(((cells + 0.5) * anatomy.voxels_per_cell - 0.5) * voxel_mm(anatomy.volume))

    course = find_course(anatomy)
    inside = np.argwhere(ndimage.binary_erosion(anatomy.bladder, np.ones((1, 3, 3))))
    low = inside[np.abs(inside[:, 0] * anatomy.slab_mm - course.junction_mm + 5) < 10]
    return Places(
        ureters=[places(ureter / cell_mm(anatomy)) for ureter in course.ureters.values()],
        bladder=places(low[low[:, 1] >= low[:, 1].max(initial=0) - 1]),
        kidneys=np.empty((0, 3)),
        arteries=places(np.argwhere(anatomy.probabilities[..., Map.ARTERY] > 0.6)),
    )
