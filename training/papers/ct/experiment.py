"""The paper's comparison of three initialisations on the same folds, and its tables, plots and JSON."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean, stdev

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from sklearn.manifold import TSNE

from kubnode.filters import Image

from ...common.tables import markdown_table, schedule
from .dataset import Fold, ScoreUnit
from .metrics import METRICS, Predictions, paired_p
from .settings import Strategy
from .trainer import CtPaperTrainer, FineTuned

MAX_PLOTTED = 300  # of a fold's views, in its t-SNE


# The means in the paper's Table 1, in the order of METRICS.
PUBLISHED = {
    Strategy.RANDOM: (0.74, 0.70, 0.68, 0.68, 0.72),
    Strategy.TRANSFER: (0.86, 0.84, 0.87, 0.81, 0.85),
    Strategy.SSL: (0.93, 0.90, 0.92, 0.91, 0.95),
}
PAIRS = (
    (Strategy.SSL, Strategy.TRANSFER),
    (Strategy.SSL, Strategy.RANDOM),
    (Strategy.TRANSFER, Strategy.RANDOM),
)

FoldMetrics = dict[Strategy, dict[str, list[float]]]  # each metric in each fold

TITLES = {
    Strategy.RANDOM: "Random initialisation",
    Strategy.TRANSFER: "ImageNet transfer",
    Strategy.SSL: "SSL + transfer",
}
COLOURS = {Strategy.RANDOM: "tab:gray", Strategy.TRANSFER: "tab:blue", Strategy.SSL: "tab:orange"}
PERPLEXITY = 30


@dataclass(frozen=True, eq=False)
class FoldRun:
    fold: Fold
    tuned: FineTuned
    predictions: Predictions
    threshold: float
    features: Image  # of some of the validation views
    positive: NDArray[np.bool_]  # of the same views

    @property
    def metrics(self) -> dict[str, float]:
        return self.predictions.measure(self.threshold)


Runs = dict[Strategy, list[FoldRun]]


def compare(trainer: CtPaperTrainer, folds: Sequence[Fold]) -> Runs:
    runs: Runs = {strategy: [] for strategy in Strategy}
    for fold in folds:
        for strategy in Strategy:
            runs[strategy].append(run := _run(trainer, strategy, fold))
            print(f"fold {fold.number}, {strategy}: AUC {run.metrics['AUC']:.3f}", flush=True)
    return runs


def _run(trainer: CtPaperTrainer, strategy: Strategy, fold: Fold) -> FoldRun:
    tuned, unit = trainer.train(strategy, fold), trainer.dataset.unit
    threshold = 0.5  # Training batches are balanced.
    if unit is ScoreUnit.SCAN:
        # A scan's score is the maximum over its slices, so it is higher, with a stone or without.
        threshold = Predictions.of(
            fold.training, trainer.score(tuned, fold.training).scores, unit
        ).best_threshold()
    scored = trainer.score(tuned, fold.validation)
    positive = np.concatenate([sample.positive for sample in fold.validation])
    plotted = np.random.default_rng(trainer.plan.seed).permutation(len(positive))[:MAX_PLOTTED]
    predictions = Predictions.of(fold.validation, scored.scores, unit)
    return FoldRun(fold, tuned, predictions, threshold, scored.features[plotted], positive[plotted])


def write_report(out: Path, trainer: CtPaperTrainer, runs: Runs) -> str:
    """Returns the tables."""
    by_fold = {
        strategy: {name: [run.metrics[name] for run in folds] for name in METRICS}
        for strategy, folds in runs.items()
    }
    tables = _tables(trainer, by_fold)
    (out / "tables.md").write_text(tables, encoding="utf-8")
    results = {
        "unit": trainer.dataset.unit,
        "plan": asdict(trainer.plan),
        "pretraining": asdict(trainer.pretraining),
        "runs": {strategy: list(map(_as_json, folds)) for strategy, folds in runs.items()},
        "p": {
            f"{one} against {other}": {
                name: paired_p(by_fold[one][name], by_fold[other][name]) for name in METRICS
            }
            for one, other in PAIRS
        },
    }
    (out / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    roc_curves(runs).savefig(out / "roc.png")
    learning_curves(runs).savefig(out / "learning.png")
    tsne(runs, trainer.plan.seed).savefig(out / "tsne.png")
    return tables


def _tables(trainer: CtPaperTrainer, by_fold: FoldMetrics) -> str:
    dataset, plan, simclr = trainer.dataset, trainer.plan, trainer.pretraining
    counted = "Each scan counts once." if dataset.unit is ScoreUnit.SCAN else "Each patient counts once."
    folds = [f"Fold {number + 1}" for number in range(plan.folds)]
    sections = [
        f"{dataset.describe(dataset.samples)}. {counted}",
        f"{plan.backbone} at {plan.size_px} px, with {plan.frozen_stages} stages frozen if pretrained. "
        f"Fine-tuning: {schedule(plan.epochs, plan.steps, plan.batch, plan.rate)}. "
        f"SimCLR: {schedule(simclr.epochs, simclr.steps, simclr.batch, simclr.rate)}.",
        f"## Mean and SD over {plan.folds} folds, by {dataset.unit}",
        "The paper's means are in brackets. They are from other data, and do not compare with these.",
        markdown_table(["Strategy", *METRICS], [_summary(strategy, by_fold) for strategy in by_fold]),
        "## Mean difference, and P by the paired t-test",
        markdown_table(["Comparison", *METRICS], [_comparison(*pair, by_fold) for pair in PAIRS]),
        "## AUC in each fold",
        markdown_table(
            ["Strategy", *folds],
            [[TITLES[strategy], *(f"{auc:.3f}" for auc in own["AUC"])] for strategy, own in by_fold.items()],
        ),
    ]
    return "\n\n".join(sections) + "\n"


def _summary(strategy: Strategy, by_fold: FoldMetrics) -> list[str]:
    both = zip(by_fold[strategy].values(), PUBLISHED[strategy], strict=True)
    return [
        TITLES[strategy],
        *(f"{mean(ours):.2f} ± {stdev(ours):.2f} ({theirs:.2f})" for ours, theirs in both),
    ]


def _comparison(one: Strategy, other: Strategy, by_fold: FoldMetrics) -> list[str]:
    cells = [f"{TITLES[one]} less {TITLES[other]}"]
    for name in METRICS:
        first, second = by_fold[one][name], by_fold[other][name]
        p = paired_p(first, second)
        cells.append(f"{mean(first) - mean(second):+.2f}, {'no test' if p is None else f'P = {p:.2g}'}")
    return cells


def _as_json(run: FoldRun) -> dict[str, object]:
    scored = zip(run.fold.validation, run.predictions.scores.tolist(), strict=True)
    return {
        "fold": run.fold.number,
        "threshold": run.threshold,
        "metrics": run.metrics,
        "history": run.tuned.history,
        "pretraining_history": run.tuned.pretraining,
        "validation": [
            {"name": sample.name, "group": sample.group, "stone": sample.stone, "score": score}
            for sample, score in scored
        ],
    }


def roc_curves(runs: Runs) -> Figure:
    figure = Figure(figsize=(5.5, 5.5), layout="constrained")
    axes, grid = figure.subplots(), np.linspace(0, 1, 201)
    for strategy, folds in runs.items():
        curves = [run.predictions.roc()[:2] for run in folds]
        for false, true in curves:
            axes.plot(false, true, color=COLOURS[strategy], alpha=0.25, linewidth=0.8)
        mean = np.mean([np.interp(grid, false, true) for false, true in curves], axis=0)
        label = f"{TITLES[strategy]}, AUC {np.mean([run.metrics['AUC'] for run in folds]):.2f}"
        axes.plot([0, *grid], [0, *mean], color=COLOURS[strategy], linewidth=2, label=label)
    axes.plot([0, 1], [0, 1], ":", color="black", linewidth=1)
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity", title="Each fold, and their mean", aspect=1)
    axes.legend(loc="lower right")
    return figure


def tsne(runs: Runs, seed: int) -> Figure:
    """A panel for each run: the features of two networks do not lie in one space."""
    count = len(runs[Strategy.SSL])
    figure = Figure(figsize=(0.5 + 2.4 * count, 7.5), layout="constrained")
    grid = figure.subplots(len(runs), count, subplot_kw={"xticks": [], "yticks": []})
    for (strategy, folds), row in zip(runs.items(), grid, strict=True):
        row[0].set_ylabel(TITLES[strategy])
        for run, axes in zip(folds, row, strict=True):
            perplexity = min(PERPLEXITY, (len(run.features) - 1) / 3)
            points = TSNE(perplexity=perplexity, init="random", random_state=seed).fit_transform(run.features)
            for stone, colour, label in ((False, "tab:blue", "No stone"), (True, "tab:red", "Stone")):
                axes.scatter(*points[run.positive == stone].T, s=8, color=colour, alpha=0.7, label=label)
    for number, axes in enumerate(grid[0], start=1):
        axes.set_title(f"Fold {number}")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def learning_curves(runs: Runs) -> Figure:
    figure = Figure(figsize=(13, 3.5), layout="constrained")
    figure.suptitle("A colour for each fold. Validation solid, training dashed", fontsize="medium")
    first, *others = figure.subplots(1, 1 + len(runs))
    first.set(title="SimCLR", ylabel="Loss")
    for run in runs[Strategy.SSL]:
        losses = run.tuned.pretraining["loss"]
        first.plot(range(1, len(losses) + 1), losses, ".--", linewidth=1)
    for (strategy, folds), axes in zip(runs.items(), others, strict=True):
        axes.set_title(TITLES[strategy])
        axes.sharey(others[0])
        for run in folds:
            history = run.tuned.history
            epochs = range(1, len(history["loss"]) + 1)
            (line,) = axes.plot(epochs, history["val_loss"], marker=".")
            axes.plot(epochs, history["loss"], "--", color=line.get_color(), linewidth=1)
    for axes in (first, *others):
        axes.set_xlabel("Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    return figure
