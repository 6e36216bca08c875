"""The paper's comparisons: two classifiers with and without augmentation, and two U-Nets by four losses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from kubnode.evaluation.statistics import Confusion
from kubnode.filters import Image
from kubnode.kub.sliding_window import POSITIVE

from ...common.export import Trained
from .report import ExperimentRun, write_report
from .settings import ClassifierPlan, Loss, SegmenterPlan, Setup
from .sources import CropSource, cut_sets
from .stages import Stages


def compare(
    sources: Sequence[Sequence[CropSource]],
    setup: Setup,
    classifiers: Sequence[ClassifierPlan],
    segmenters: Sequence[SegmenterPlan],
    out: Path,
) -> str:
    """Train each plan's variants on the first two sets of films, score them on the third, and report."""
    training, validation, test = cut_sets(sources, setup)
    stages = Stages(training.crops, validation.crops, setup.seed)
    classified: list[ExperimentRun[ClassifierPlan]] = []
    for classifier, augment in product(classifiers, (True, False)):
        plan = replace(classifier, augment=augment)
        folder = f"classifier-{plan.backbone}-{'augmented' if augment else 'plain'}"
        trained, history = stages.classifier(plan, setup.work / folder)
        classified.append(ExperimentRun(plan, history, _score(trained, *test.crops.to_classify())))
    segmented: list[ExperimentRun[SegmenterPlan]] = []
    for segmenter, loss in product(segmenters, Loss):
        variant = replace(segmenter, loss=loss)
        trained, history = stages.segmenter(variant, setup.work / f"segmenter-{variant.backbone}-{loss}")
        segmented.append(ExperimentRun(variant, history, _score(trained, *test.crops.to_segment())))
    data = f"Training: {training}. Validation: {validation}. Test: {test}. {setup.spacing_mm:g} mm/px."
    return write_report(out, data, classified, segmented)


def _score(trained: Trained, windows: Image, truth: Image) -> Confusion:
    model = trained.builder(**trained.arguments)
    model.load_weights(trained.weights)
    return Confusion.of(truth >= 0.5, model.predict(windows, verbose=0) >= POSITIVE)
