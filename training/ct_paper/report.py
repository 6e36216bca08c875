"""The comparison as tables beside the paper's, plots, and JSON with every score."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path
from statistics import mean, stdev

from ..tables import markdown_table, schedule
from . import plots
from .corpus import Unit
from .experiment import Run, Runs
from .metrics import METRICS, paired_p
from .plots import TITLES
from .settings import Strategy
from .trainer import Trainer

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

Figures = dict[Strategy, dict[str, list[float]]]  # each metric in each fold


def write_report(out: Path, trainer: Trainer, runs: Runs) -> str:
    """Returns the tables."""
    figures = {
        strategy: {name: [run.metrics[name] for run in folds] for name in METRICS}
        for strategy, folds in runs.items()
    }
    tables = _tables(trainer, figures)
    (out / "tables.md").write_text(tables, encoding="utf-8")
    results = {
        "unit": trainer.corpus.unit,
        "plan": asdict(trainer.plan),
        "pretraining": asdict(trainer.pretraining),
        "runs": {strategy: list(map(_as_json, folds)) for strategy, folds in runs.items()},
        "p": {
            f"{one} against {other}": {
                name: paired_p(figures[one][name], figures[other][name]) for name in METRICS
            }
            for one, other in PAIRS
        },
    }
    (out / "results.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    plots.roc_curves(runs).savefig(out / "roc.png")
    plots.learning_curves(runs).savefig(out / "learning.png")
    plots.tsne(runs, trainer.plan.seed).savefig(out / "tsne.png")
    return tables


def _tables(trainer: Trainer, figures: Figures) -> str:
    corpus, plan, simclr = trainer.corpus, trainer.plan, trainer.pretraining
    counted = "Each scan counts once." if corpus.unit is Unit.SCAN else "Each patient counts once."
    folds = [f"Fold {number + 1}" for number in range(plan.folds)]
    sections = [
        f"{corpus.describe(corpus.samples)}. {counted}",
        f"{plan.backbone} at {plan.size_px} px, with {plan.frozen_stages} stages frozen if pretrained. "
        f"Fine-tuning: {schedule(plan.epochs, plan.steps, plan.batch, plan.rate)}. "
        f"SimCLR: {schedule(simclr.epochs, simclr.steps, simclr.batch, simclr.rate)}.",
        f"## Mean and SD over {plan.folds} folds, by {corpus.unit}",
        "The paper's means are in brackets. They are from other data, and do not compare with these.",
        markdown_table(["Strategy", *METRICS], [_summary(strategy, figures) for strategy in figures]),
        "## Mean difference, and P by the paired t-test",
        markdown_table(["Comparison", *METRICS], [_comparison(*pair, figures) for pair in PAIRS]),
        "## AUC in each fold",
        markdown_table(
            ["Strategy", *folds],
            [[TITLES[strategy], *(f"{auc:.3f}" for auc in own["AUC"])] for strategy, own in figures.items()],
        ),
    ]
    return "\n\n".join(sections) + "\n"


def _summary(strategy: Strategy, figures: Figures) -> list[str]:
    both = zip(figures[strategy].values(), PUBLISHED[strategy], strict=True)
    return [
        TITLES[strategy],
        *(f"{mean(ours):.2f} ± {stdev(ours):.2f} ({theirs:.2f})" for ours, theirs in both),
    ]


def _comparison(one: Strategy, other: Strategy, figures: Figures) -> list[str]:
    cells = [f"{TITLES[one]} less {TITLES[other]}"]
    for name in METRICS:
        first, second = figures[one][name], figures[other][name]
        p = paired_p(first, second)
        cells.append(f"{mean(first) - mean(second):+.2f}, {'no test' if p is None else f'P = {p:.2g}'}")
    return cells


def _as_json(run: Run) -> dict[str, object]:
    scored = zip(run.fold.validation, run.answers.scores.tolist(), strict=True)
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
