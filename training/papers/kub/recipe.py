"""The paper's recipe: crops, the classifier, the U-Net, and a bundle that the node serves."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kubnode.inference.bundle import Bundle, TrainingRecord, update_manifest
from kubnode.kub.sliding_window import POSITIVE

from ...common.export import Copied, write_bundle
from .pretraining import UnlabelledFilms, cut_unlabelled
from .settings import ClassifierTraining, SegmenterTraining, SharedSettings
from .sources import CropSource, cut_sets, window_settings
from .trainer import KubPaperTrainer

RECIPE = "kub-paper"


def train_bundle(
    sources: Sequence[Sequence[CropSource]],
    base: Bundle,
    shared: SharedSettings,
    classifier: ClassifierTraining,
    segmenter: SegmenterTraining,
    out: Path,
    films: UnlabelledFilms | None = None,
) -> Bundle:
    """`sources` are the training and validation films. The anatomy network is that of `base`.

    With `films`, the classifier is first pretrained on those.
    """
    training, validation = cut_sets(sources, shared)
    held_out = {source.group for source in sources[1]}
    unlabelled = cut_unlabelled(films, base, shared, held_out, validation.films) if films else None
    trainer = KubPaperTrainer(training.crops, validation.crops, shared.seed)
    trained = {
        "classifier": trainer.classifier(classifier, shared.work / "classifier", unlabelled)[0],
        "segmenter": trainer.segmenter(segmenter, shared.work / "segmenter")[0],
    }
    print("exporting to ONNX, which takes a few minutes for the paper's networks", flush=True)
    inherited = base.manifest.training
    pretrained_on = unlabelled.films if unlabelled else ()
    pretraining = f", after SimCLR on {len(pretrained_on)} unlabelled films" if unlabelled else ""
    bundle = write_bundle(
        out,
        name=RECIPE,
        version="1",
        detector=window_settings(shared.spacing_mm),
        threshold=POSITIVE,
        training=TrainingRecord(
            recipe=RECIPE,
            seed=shared.seed,
            data=f"Crops of {training}{pretraining}. The anatomy network is that of {base.manifest.name}.",
            terms=f"Those of the training films, and for the anatomy network: {inherited.terms}",
            films=tuple(sorted({*training.films, *validation.films, *pretrained_on, *inherited.films})),
            parent=base.digest,
        ),
        networks={"anatomy": Copied(base, "anatomy"), **trained},
    )
    return update_manifest(bundle, gate=base.manifest.gate)
