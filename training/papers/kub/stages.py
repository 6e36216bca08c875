"""Training the paper's two subsystems, for its recipe and its comparisons alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras

from ...common.checkpoint import History
from ...common.export import Builder, Trained
from ...common.feed import Batch, Batches
from ...common.fit import fit
from ...common.imagenet import imagenet_start
from ...common.optimisers import Ranger
from ...common.resnet import Start
from ...common.simclr import SimClr
from . import networks
from .crops import ClassifierBatches, Crops, SegmenterBatches
from .networks import segmentation_loss
from .pretraining import Unlabelled
from .settings import WINDOW_PX, ClassifierPlan, SegmenterPlan


@dataclass(frozen=True)
class Stages:
    training: Crops
    validation: Crops
    seed: int

    def classifier(
        self, plan: ClassifierPlan, work: Path, unlabelled: Unlabelled | None = None
    ) -> tuple[Trained, History]:
        start, settings = _start(plan), {}
        if unlabelled:
            encoder = partial(networks.classifier_encoder, plan.backbone.value, WINDOW_PX)
            settings = {"pretraining": asdict(unlabelled.plan), "the unlabelled digest": unlabelled.digest}
            start, _ = SimClr(encoder, start, unlabelled.plan).pretrain(
                unlabelled.view,
                unlabelled.chances,
                self.seed,
                work.with_name(f"{work.name}-pretraining"),
                {"backbone": plan.backbone, "imagenet": plan.imagenet, **settings},
            )
        return self._train(
            networks.classifier,
            plan,
            work,
            start=start,
            settings=settings,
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
            start=_start(plan),
            settings={},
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
        start: Start | None,
        settings: Mapping[str, object],
        loss: Any,
        metric: Callable[[], keras.Metric],
        batches: Batches,
        crops: int,
        validation: Batch,
        schedule: Callable[[History], float] | None = None,
    ) -> tuple[Trained, History]:
        arguments = {"backbone": plan.backbone.value, "window_px": WINDOW_PX}

        def build() -> keras.Model:
            model = builder(**arguments, start=start)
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
            settings={**asdict(plan), "the crops' digest": self.training.digest, **settings},
        )
        return Trained(builder, arguments, fitted.weights), fitted.history


def _start(plan: ClassifierPlan | SegmenterPlan) -> Start | None:
    return imagenet_start(plan.backbone) if plan.imagenet else None
