"""Trains the paper's classifier and U-Net, for the recipe and the experiment."""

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
from ...common.imagenet import imagenet_loader
from ...common.optimisers import Ranger
from ...common.resnet import WeightLoader
from ...common.simclr import SimClr
from . import networks
from .crops import ClassifierBatches, Crops, SegmenterBatches
from .networks import segmentation_loss
from .pretraining import UnlabelledPatches
from .settings import WINDOW_PX, ClassifierTraining, SegmenterTraining


@dataclass(frozen=True)
class KubPaperTrainer:
    training: Crops
    validation: Crops
    seed: int

    def classifier(
        self, plan: ClassifierTraining, work: Path, unlabelled: UnlabelledPatches | None = None
    ) -> tuple[Trained, History]:
        load_weights, settings = _initial_weights(plan), {}
        if unlabelled:
            encoder = partial(networks.classifier_encoder, plan.backbone.value, WINDOW_PX)
            settings = {"pretraining": asdict(unlabelled.plan), "the unlabelled digest": unlabelled.digest}
            load_weights, _ = SimClr(encoder, load_weights, unlabelled.plan).pretrain(
                unlabelled.view,
                unlabelled.probabilities,
                self.seed,
                work.with_name(f"{work.name}-pretraining"),
                {"backbone": plan.backbone, "imagenet": plan.imagenet, **settings},
            )
        return self._train(
            networks.classifier,
            plan,
            work,
            load_weights=load_weights,
            settings=settings,
            loss="binary_crossentropy",
            metric=lambda: keras.metrics.BinaryAccuracy(name="accuracy"),
            batches=ClassifierBatches(self.training, plan.batch, plan.augment),
            crops=2 * len(self.training.stones),
            validation=self.validation.classifier_data(),
            schedule=plan.rate_after,
        )

    def segmenter(self, plan: SegmenterTraining, work: Path) -> tuple[Trained, History]:
        return self._train(
            networks.segmenter,
            plan,
            work,
            load_weights=_initial_weights(plan),
            settings={},
            loss=segmentation_loss(plan.loss),
            metric=lambda: keras.metrics.BinaryIoU([1], name="stone_iou"),
            batches=SegmenterBatches(self.training, plan.batch),
            crops=len(self.training.windows),
            validation=self.validation.segmenter_data(),
        )

    def _train(
        self,
        builder: Builder,
        plan: ClassifierTraining | SegmenterTraining,
        work: Path,
        *,
        load_weights: WeightLoader | None,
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
            model = builder(**arguments, load_weights=load_weights)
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


def _initial_weights(plan: ClassifierTraining | SegmenterTraining) -> WeightLoader | None:
    return imagenet_loader(plan.backbone) if plan.imagenet else None
