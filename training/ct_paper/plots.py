"""The paper's figures: ROC curves, t-SNE, and learning curves."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.manifold import TSNE

from .experiment import Runs
from .settings import Strategy

TITLES = {
    Strategy.RANDOM: "Random initialisation",
    Strategy.TRANSFER: "ImageNet transfer",
    Strategy.SSL: "SSL + transfer",
}
COLOURS = {Strategy.RANDOM: "tab:gray", Strategy.TRANSFER: "tab:blue", Strategy.SSL: "tab:orange"}
PERPLEXITY = 30


def roc_curves(runs: Runs) -> Figure:
    figure = Figure(figsize=(5.5, 5.5), layout="constrained")
    axes, grid = figure.subplots(), np.linspace(0, 1, 201)
    for strategy, folds in runs.items():
        curves = [run.answers.roc()[:2] for run in folds]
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
                axes.scatter(*points[run.marked == stone].T, s=8, color=colour, alpha=0.7, label=label)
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
