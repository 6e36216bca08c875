"""The paper's comparisons and their report: classifiers with and without augmentation, U-Nets by loss."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Any, Generic, TypeVar

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kubnode.evaluation.statistics import Confusion
from kubnode.filters import Image
from kubnode.kub.sliding_window import POSITIVE

from ...common.checkpoint import History
from ...common.export import Trained
from ...common.tables import markdown_table, schedule
from .settings import ClassifierTraining, Loss, SegmenterTraining, SharedSettings
from .sources import CropSource, cut_sets
from .trainer import KubPaperTrainer

Plan = TypeVar("Plan", ClassifierTraining, SegmenterTraining)

CLASSIFIER_COLUMNS = {
    "Accuracy": "accuracy",
    "Sensitivity": "sensitivity",
    "Specificity": "specificity",
    "Precision": "precision",
    "F1": "f1",
}
SEGMENTER_COLUMNS = {
    "Stone Dice": "f1",
    "Stone IoU": "iou",
    "Background IoU": "background.iou",
    "MIoU": "mean_iou",
    "FWIoU": "frequency_weighted_iou",
}
# As printed in the paper's Tables 7, 11 and 12, in the order of the columns above.
PUBLISHED = {
    ("inception_resnet_v2", "on"): (0.997, 1.000, 0.995, 0.995, 0.997),
    ("resnet50", "on"): (0.989, 0.995, 0.984, 0.984, 0.989),
    ("resnet34", "bce_dice"): (0.845, 0.732, 0.937, 0.834, 0.904),
    ("resnet34", "bce_jaccard"): (0.840, 0.724, 0.935, 0.830, 0.902),
    ("resnet34", "focal_dice"): (0.827, 0.706, 0.932, 0.819, 0.897),
    ("resnet34", "focal_jaccard"): (0.844, 0.730, 0.937, 0.834, 0.905),
    ("resnet50", "bce_dice"): (0.840, 0.724, 0.935, 0.830, 0.901),
    ("resnet50", "bce_jaccard"): (0.836, 0.717, 0.932, 0.825, 0.897),
    ("resnet50", "focal_dice"): (0.829, 0.708, 0.934, 0.821, 0.900),
    ("resnet50", "focal_jaccard"): (0.839, 0.722, 0.935, 0.829, 0.902),
}


@dataclass(frozen=True)
class ExperimentRun(Generic[Plan]):
    plan: Plan
    history: History
    test: Confusion

    @property
    def key(self) -> tuple[str, str]:
        """The backbone, and what was varied."""
        if isinstance(self.plan, SegmenterTraining):
            return self.plan.backbone, self.plan.loss
        return self.plan.backbone, "on" if self.plan.augment else "off"


def compare(
    sources: Sequence[Sequence[CropSource]],
    shared: SharedSettings,
    classifiers: Sequence[ClassifierTraining],
    segmenters: Sequence[SegmenterTraining],
    out: Path,
) -> str:
    """Train each plan's variants on the first two sets of films, score them on the third, and report."""
    training, validation, test = cut_sets(sources, shared)
    trainer = KubPaperTrainer(training.crops, validation.crops, shared.seed)
    classified: list[ExperimentRun[ClassifierTraining]] = []
    for classifier, augment in product(classifiers, (True, False)):
        plan = replace(classifier, augment=augment)
        folder = f"classifier-{plan.backbone}-{'augmented' if augment else 'plain'}"
        trained, history = trainer.classifier(plan, shared.work / folder)
        classified.append(ExperimentRun(plan, history, _score(trained, *test.crops.classifier_data())))
    segmented: list[ExperimentRun[SegmenterTraining]] = []
    for segmenter, loss in product(segmenters, Loss):
        variant = replace(segmenter, loss=loss)
        trained, history = trainer.segmenter(variant, shared.work / f"segmenter-{variant.backbone}-{loss}")
        segmented.append(ExperimentRun(variant, history, _score(trained, *test.crops.segmenter_data())))
    data = f"Training: {training}. Validation: {validation}. Test: {test}. {shared.spacing_mm:g} mm/px."
    return write_report(out, data, classified, segmented)


def _score(trained: Trained, windows: Image, truth: Image) -> Confusion:
    model = trained.builder(**trained.arguments)
    model.load_weights(trained.weights)
    return Confusion.of(truth >= 0.5, model.predict(windows, verbose=0) >= POSITIVE)


def write_report(
    out: Path,
    data: str,
    classifiers: Sequence[ExperimentRun[ClassifierTraining]],
    segmenters: Sequence[ExperimentRun[SegmenterTraining]],
) -> str:
    """Returns the tables."""
    out.mkdir(parents=True, exist_ok=True)
    runs = {"classifiers": list(map(asdict, classifiers)), "segmenters": list(map(asdict, segmenters))}
    (out / "results.json").write_text(json.dumps({"data": data, **runs}, indent=1), encoding="utf-8")
    _curves(classifiers, "Augmentation", "accuracy").savefig(out / "classifiers.png")
    _curves(segmenters, "Loss", "stone_iou").savefig(out / "segmenters.png")
    sections = [
        data,
        "The paper's figures are in brackets. They are from other data, and do not compare with these.",
        f"## Classifiers\n\n{_schedule(classifiers[0].plan)}",
        _table(classifiers, "Augmentation", CLASSIFIER_COLUMNS),
        f"## U-Nets\n\n{_schedule(segmenters[0].plan)}",
        _table(segmenters, "Loss", SEGMENTER_COLUMNS),
    ]
    tables = "\n\n".join(sections) + "\n"
    (out / "tables.md").write_text(tables, encoding="utf-8")
    return tables


def _schedule(plan: ClassifierTraining | SegmenterTraining) -> str:
    return f"{schedule(plan.epochs, plan.steps, plan.batch, plan.rate)}."


def _table(runs: Sequence[ExperimentRun[Any]], varied: str, columns: Mapping[str, str]) -> str:
    rows = []
    for run in runs:
        cells = [f"{attrgetter(metric)(run.test):.3f}" for metric in columns.values()]
        if published := PUBLISHED.get(run.key):
            cells = [f"{ours} ({theirs:.3f})" for ours, theirs in zip(cells, published, strict=True)]
        rows.append([*run.key, *cells])
    return markdown_table(["Backbone", varied, *columns], rows)


def _curves(runs: Sequence[ExperimentRun[Any]], varied: str, metric: str) -> Figure:
    """A column for each backbone: its metric above and its loss below."""
    backbones = list(dict.fromkeys(run.key[0] for run in runs))
    figure = Figure(figsize=(1 + 4.5 * len(backbones), 6), layout="constrained")
    figure.suptitle("Validation solid, training dashed", fontsize="medium")
    grid = figure.subplots(2, len(backbones), sharex=True, sharey="row", squeeze=False)
    for backbone, column in zip(backbones, grid.T, strict=True):
        for axes, name in zip(column, (metric, "loss"), strict=True):
            for run in (run for run in runs if run.key[0] == backbone):
                epochs = range(1, len(run.history[name]) + 1)
                (line,) = axes.plot(epochs, run.history[f"val_{name}"], marker=".", label=run.key[1])
                axes.plot(epochs, run.history[name], "--", color=line.get_color(), linewidth=1)
            axes.set_ylabel(name.replace("_iou", " IoU"))
            axes.grid(alpha=0.3)
        column[0].set_title(backbone)
        column[0].legend(title=varied, fontsize="small")
        column[1].set(xlabel="epoch", yscale="log")
        column[1].xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
