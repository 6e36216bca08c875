"""A CT bundle's networks with new scorers. Imports no TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kubnode.ct.networks import SliceNetwork
from kubnode.datasets import series_fingerprint
from kubnode.findings import ComparisonLimits, Volume
from kubnode.inference.bundle import Bundle, BundleError
from kubnode.inference.ct_parameters import CtCandidates, CtGate, CtSpacing
from kubnode.pipeline.models import load_ct_model

from ..common.bundles import with_scoring
from . import pelvises
from .examples import Focus
from .scorers import fit_alternatives, fit_scoring, unfitted

PROBABLE_THRESHOLD = 0.8
GATE = CtGate(min_bladder_mm=20, sacrum_behind_bladder_mm=40, spacing=CtSpacing())
CANDIDATES = CtCandidates(corridor_mm=20)
COMPARISON = ComparisonLimits(second_look_threshold=0.05, repeatability_mm=2.5)
SCORERS_DATA = " Scorers:"


def slice_network(bundle: Bundle) -> SliceNetwork:
    if (network := load_ct_model(bundle.folder).slices) is None:
        raise BundleError(f"{bundle.folder} classifies whole slices, and has no scorers")
    return network


def fit_public(
    data: Path, networks: Bundle, out: Path, *, name: str, version: str, copies: int, seed: int
) -> Bundle:
    """Fits the scorers to the public pelvises."""
    network = slice_network(networks)
    network = replace(network, settings=network.settings.model_copy(update={"candidates": CANDIDATES}))
    labelled = pelvises.read_pelvises(data, network)
    examples = pelvises.all_examples(labelled, network, copies, seed)
    return fitted_bundle(examples, [pelvis.volume for pelvis in labelled], networks, out, name, version)


def fitted_bundle(
    examples: Sequence[Focus],
    volumes: Sequence[Volume],
    networks: Bundle,
    out: Path,
    name: str,
    version: str,
) -> Bundle:
    scoring = fit_scoring(examples, unfitted()).model_copy(
        update={"alternatives": fit_alternatives(examples)}
    )
    record = networks.manifest.training
    changes = {
        "data": f"{record.data.partition(SCORERS_DATA)[0]}{SCORERS_DATA} the model-labelled foci of "
        f"{len(volumes)} public pelvises, and stones and mimics embedded in them.",
        "films": tuple(sorted({*record.films, *map(series_fingerprint, volumes)})),
    }
    return with_scoring(
        networks,
        out,
        name=name,
        version=version,
        gate=GATE,
        comparison=COMPARISON,
        detector=networks.manifest.detector.model_copy(update={"candidates": CANDIDATES, "scoring": scoring}),
        probable_threshold=PROBABLE_THRESHOLD,
        training=record.model_copy(update=changes),
    )
