"""The paper's recipe: crops, the classifier, the U-Net, and a bundle that the node serves."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kubnode.analysis.bundle import Bundle, TrainingRecord
from kubnode.analysis.sliding_window import POSITIVE

from ..export import Copied, write_bundle
from .settings import ClassifierPlan, SegmenterPlan, Setup
from .sources import Source, cut_sets, window_settings
from .stages import Stages

RECIPE = "kub-paper"


def train_paper(
    sources: Sequence[Sequence[Source]],
    base: Bundle,
    setup: Setup,
    classifier: ClassifierPlan,
    segmenter: SegmenterPlan,
    out: Path,
) -> Bundle:
    """`sources` are the training and validation films. The anatomy network is that of `base`."""
    training, validation = cut_sets(sources, setup)
    stages = Stages(training.crops, validation.crops, setup.seed)
    trained = {
        "classifier": stages.classifier(classifier, setup.work / "classifier")[0],
        "segmenter": stages.segmenter(segmenter, setup.work / "segmenter")[0],
    }
    print("exporting to ONNX, which takes a few minutes for the paper's networks", flush=True)
    inherited = base.manifest.training
    return write_bundle(
        out,
        name=RECIPE,
        version="1",
        detector=window_settings(setup.spacing_mm),
        threshold=POSITIVE,
        training=TrainingRecord(
            recipe=RECIPE,
            seed=setup.seed,
            data=f"Crops of {training}. The anatomy network is that of {base.manifest.name}.",
            terms=f"Those of the training films, and for the anatomy network: {inherited.terms}",
            films=tuple(sorted({*training.films, *validation.films, *inherited.films})),
            parent=base.digest,
        ),
        networks={"anatomy": Copied(base, "anatomy"), **trained},
    )
