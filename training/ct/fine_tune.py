"""Refits a CT bundle's scorers to a site's series. The networks stay, so it needs no TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from kubnode.ct.anatomy import CtAnatomy, Floats
from kubnode.ct.course import cell_mm, find_course
from kubnode.ct.gate import SkipReason
from kubnode.ct.preprocess import Map, voxel_mm
from kubnode.datasets import series_fingerprint
from kubnode.datasets.ct.case import SeriesCase
from kubnode.inference.bundle import Bundle, BundleError
from kubnode.inference.ct_parameters import CtScoring
from kubnode.inference.scorer import Scorer
from kubnode.pipeline.models import load_ct_model

from ..common.errors import TrainingError
from .bundles import slice_network, with_scoring
from .embedding import STONE, Places
from .examples import MIMIC, Focus, embedded_examples, own_examples
from .folds import score_series
from .scorers import fit_scoring

PARENT_PATIENTS = 8  # the parent's weights count as much as this many of the site's patients


def fine_tune(
    cases: Sequence[SeriesCase], parent: Bundle, out: Path, *, name: str, version: str, copies: int, seed: int
) -> Bundle:
    """From series with masks or points, and stone-free series. Stones are embedded in all of them."""
    model, network = load_ct_model(parent.folder), slice_network(parent)
    before, inherited = network.settings.scoring, parent.manifest.training
    if not before.alternatives:
        raise BundleError(f"{parent.folder} has scorers that were set by hand; start from the shipped bundle")
    real, embedded, known = list[list[Focus]](), list[Focus](), set[str]()
    for case in (case for case in cases if case.outlined and case.fingerprint):
        volume = case.volume()
        if isinstance(anatomy := model.anatomy_or_skip(volume), SkipReason):
            print(f"{case.name} is left out. {anatomy.reason}", flush=True)
            continue
        print(f"reading {case.name}", flush=True)
        labels = [(stone.mask, STONE) for stone in case.stones(volume)]
        real.append(own_examples(case.group, anatomy, labels, network, unlabelled=MIMIC))
        embedded += embedded_examples(
            case.group, volume, _expected_places(anatomy), (), network, copies, (len(real), seed)
        )
        known.add(series_fingerprint(volume))
    if not known:
        raise TrainingError("no series that the model would analyse has a mask, points or the label normal")
    examples = [*(one for series in real for one in series), *embedded]
    fitted, patients = fit_scoring(examples, before), len({one.patient for one in examples})
    share = patients / (patients + PARENT_PATIENTS)
    after = before.model_copy(
        update={
            "ureter": _between(before.ureter, fitted.ureter, share),
            "bladder": _between(before.bladder, fitted.bladder, share),
        }
    )
    for when, scoring in (("before", before), ("after", after)):
        print(f"{when}, on these same series: {_marks(real, scoring, parent.manifest.threshold)}")
    record = {
        "seed": seed,
        "data": f"{parent.manifest.name} {parent.manifest.version}, with its scorers refitted to "
        f"{len(real)} series, and to simulated stones and mimics embedded in them.",
        "films": tuple(sorted({*inherited.films, *known})),
        "parent": parent.digest,
    }
    detector = network.settings.model_copy(update={"scoring": after})
    training = inherited.model_copy(update=record)
    return with_scoring(parent, out, name=name, version=version, detector=detector, training=training)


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


def _between(parent: Scorer, fitted: Scorer, share: float) -> Scorer:
    def blend(old: float, new: float) -> float:
        return round(old + share * (new - old), 4)

    pairs = zip(parent.terms, fitted.terms, strict=True)
    terms = tuple(old.model_copy(update={"weight": blend(old.weight, new.weight)}) for old, new in pairs)
    return Scorer(bias=blend(parent.bias, fitted.bias), terms=terms)


def _marks(series: Sequence[Sequence[Focus]], scoring: CtScoring, threshold: float) -> str:
    kinds = [
        one.example.kind for each in series for one in score_series(each, scoring) if one.reaches(threshold)
    ]
    return f"{kinds.count(STONE)} marks on stones, and {kinds.count(MIMIC)} elsewhere"
