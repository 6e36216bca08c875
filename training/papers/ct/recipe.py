"""The paper's recipe: SimCLR, fine-tuning, a threshold for whole scans, and a bundle that the node serves."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kubnode.filters import Image, as_image
from kubnode.inference.bundle import Bundle, TrainingRecord, update_manifest

from ...common.export import Copied, write_bundle
from .dataset import Fold, ScoreUnit, SliceSample
from .metrics import Predictions
from .settings import Strategy
from .trainer import CtPaperTrainer

RECIPE = "ct-paper"


def train_bundle(trainer: CtPaperTrainer, fold: Fold, base: Bundle, out: Path) -> Bundle:
    """The fold's validation patients choose the threshold. The anatomy network is that of `base`."""
    dataset, tuned = trainer.dataset, trainer.train(Strategy.SSL, fold)
    scores = trainer.score(tuned, fold.validation).scores
    predictions = Predictions.of(fold.validation, scores, dataset.unit)
    threshold = (
        predictions if dataset.unit is ScoreUnit.SCAN else _as_scans(fold.validation, scores)
    ).best_threshold()
    is_fair = not any(sample.only_training for sample in fold.validation)
    auc = f"AUC {predictions.measure(threshold)['AUC']:.3f}, " if is_fair else ""
    print(f"validation: {dataset.describe(fold.validation)}; {auc}threshold {threshold:.3f}", flush=True)
    inherited, trained_on = base.manifest.training, dataset.describe(fold.pretraining)
    fingerprints = {sample.fingerprint for sample in (*fold.pretraining, *fold.validation)}
    bundle = write_bundle(
        out,
        name=RECIPE,
        version="1",
        detector=dataset.settings,
        threshold=threshold,
        training=TrainingRecord(
            recipe=RECIPE,
            seed=trainer.plan.seed,
            data=f"{trained_on}. The anatomy network is that of {base.manifest.name}.",
            terms=f"Those of the training images, and for the anatomy network: {inherited.terms}",
            films=tuple(sorted({*fingerprints, *inherited.films})),
            parent=base.digest,
        ),
        networks={"anatomy": Copied(base, "anatomy"), "classifier": tuned.trained},
    )
    return update_manifest(bundle, gate=base.manifest.gate)


def _as_scans(samples: Sequence[SliceSample], scores: Image) -> Predictions:
    """The node gives a scan its best score. A patient's pictures of one class stand in for a scan."""
    best: dict[tuple[str, bool], float] = {}
    for sample, score in zip(samples, scores.tolist(), strict=True):
        key = sample.group, bool(sample.stone)
        best[key] = max(score, best.get(key, 0))
    return Predictions(
        np.array([stone for _, stone in best]), as_image(np.array([*best.values()])), np.ones(len(best))
    )
