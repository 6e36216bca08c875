"""Training the paper's two subsystems, for its recipe and its comparisons alike."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras

from ..checkpoint import History
from ..export import Builder, Trained
from ..feed import Batch, Batches
from ..fit import fit
from ..imagenet import load_imagenet
from ..ranger import Ranger
from . import networks
from .crops import ClassifierBatches, Crops, SegmenterBatches
from .losses import segmentation_loss
from .settings import IMAGENET, WINDOW_PX, ClassifierPlan, SegmenterPlan


@dataclass(frozen=True)
class Stages:
    training: Crops
    validation: Crops
    seed: int

    def classifier(self, plan: ClassifierPlan, work: Path) -> tuple[Trained, History]:
        return self._train(
            networks.classifier,
            plan,
            work,
            loss="binary_crossentropy",
            metric=lambda: keras.metrics.BinaryAccuracy(name="accuracy"),
            batches=ClassifierBatches(self.training, plan.batch, plan.augment),
            crops=2 * len(self.training.stones),
            validation=self.validation.to_classify(),
            schedule=plan.rate_after,
        )

    def segmenter(self, plan: SegmenterPlan, work: Path) -> tuple[Trained, History]:
        return self._train(
            networks.segmenter,
            plan,
            work,
            loss=segmentation_loss(plan.loss),
            metric=lambda: keras.metrics.BinaryIoU([1], name="stone_iou"),
            batches=SegmenterBatches(self.training, plan.batch),
            crops=len(self.training.windows),
            validation=self.validation.to_segment(),
        )

    def _train(
        self,
        builder: Builder,
        plan: ClassifierPlan | SegmenterPlan,
        work: Path,
        *,
        loss: Any,
        metric: Callable[[], keras.Metric],
        batches: Batches,
        crops: int,
        validation: Batch,
        schedule: Callable[[History], float] | None = None,
    ) -> tuple[Trained, History]:
        arguments = {"backbone": plan.backbone.value, "window_px": WINDOW_PX}

        def build() -> keras.Model:
            model = builder(**arguments, start=_start(plan))
            model.compile(Ranger(plan.rate), loss, metrics=[metric()])
            return model

        fitted = fit(
            build,
            batches,
            epochs=plan.epochs,
            steps_per_epoch=plan.steps or math.ceil(crops / plan.batch),
            seed=self.seed,
            work=work,
            validation=validation,
            schedule=schedule,
            settings={**asdict(plan), "the crops' digest": self.training.digest},
        )
        return Trained(builder, arguments, fitted.weights), fitted.history


def _start(plan: ClassifierPlan | SegmenterPlan) -> networks.Start | None:
    hub_name = IMAGENET.get(plan.backbone) if plan.imagenet else None
    return partial(load_imagenet, hub_name=hub_name) if hub_name else None
