"""The paper's network, and training one strategy on one fold, for the recipe and the experiment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

import keras
import numpy as np

from kubnode.filters import Image, as_image

from ...common.checkpoint import History
from ...common.export import Trained
from ...common.fit import ReusedModel, fit
from ...common.imagenet import imagenet_loader
from ...common.options import Pretraining
from ...common.resnet import WeightLoader, lower_norm_momentum, resnet
from ...common.simclr import SimClr
from .batches import Batches, Sampler, augmented
from .dataset import Fold, SliceDataset, SliceSample
from .settings import CtPaperSettings, Strategy

ENCODER, FEATURES = "encoder", "features"
# An encoder takes -1 to 1, in which ImageNet's photographs have this standard deviation.
INPUT_SCALE = 0.45

VALIDATION_BATCHES = 4  # of validation views, used only for the learning curve


def classifier(backbone: str, size_px: int) -> keras.Model:
    encoder = lower_norm_momentum(resnet(backbone, size_px))
    encoder.name = ENCODER
    view = keras.Input((size_px, size_px, 1))
    maps = encoder(keras.layers.Rescaling(INPUT_SCALE)(view))
    features = keras.layers.GlobalAveragePooling2D(name=FEATURES)(maps)
    # From zero, the head sends no noise back into pretrained layers in the first steps.
    head = keras.layers.Dense(1, "sigmoid", kernel_initializer="zeros", dtype="float32")
    return keras.Model(view, head(features), name="classifier")


def freeze(model: keras.Model, stages: int) -> None:
    """Freeze the stem and that many stages, with their batch statistics."""
    if stages:
        encoder = model.get_layer(ENCODER)
        for layer in encoder.layers[: encoder.layers.index(encoder.get_layer(f"stage{stages}"))]:
            layer.trainable = False


@dataclass(frozen=True)
class FineTuned:
    trained: Trained
    history: History
    pretraining: History  # empty unless there was any


@dataclass(frozen=True, eq=False)
class Scored:
    scores: Image  # of each sample: its best view's, as the node gives it
    features: Image  # of each view, as the head gets them


class CtPaperTrainer:
    """All strategies get the same batches, steps and rate. Initial weights and frozen layers differ."""

    def __init__(
        self, dataset: SliceDataset, plan: CtPaperSettings, pretraining: Pretraining, work: Path
    ) -> None:
        self.dataset, self.plan, self.pretraining, self.work = dataset, plan, pretraining, work
        self._arguments = {"backbone": plan.backbone.value, "size_px": plan.size_px}
        self._imagenet = imagenet_loader(plan.backbone)
        encoder = partial(resnet, plan.backbone.value, plan.size_px)
        self._simclr = SimClr(encoder, self._imagenet if plan.imagenet else None, pretraining)
        # Random layers would be useless if frozen, so that strategy trains them all.
        self._unfrozen, self._frozen = (
            ReusedModel(partial(self._compiled, n)) for n in (0, plan.frozen_stages)
        )

    def train(self, strategy: Strategy, fold: Fold) -> FineTuned:
        plan, folder = self.plan, self.work / f"fold{fold.number}"
        load_weights = self._imagenet if strategy is Strategy.TRANSFER else None
        settings: dict[str, object] = {**asdict(plan), "the data's digest": self.dataset.digest}
        pretraining: History = {}
        if strategy is Strategy.SSL:
            load_weights, pretraining = self._pretrain(fold, folder / "simclr")
            settings["pretraining"] = asdict(self.pretraining)

        def build() -> keras.Model:
            model = self._unfrozen() if strategy is Strategy.RANDOM else self._frozen()
            if load_weights:
                load_weights(model.get_layer(ENCODER))
            return model

        sampler = Sampler.balanced(fold.training)
        rng = np.random.default_rng(plan.seed)
        validation_rows, labels = Sampler.balanced(fold.validation).pick(VALIDATION_BATCHES * plan.batch, rng)
        fitted = fit(
            build,
            Batches(self.dataset, sampler, plan.batch),
            epochs=plan.epochs,
            steps_per_epoch=plan.steps or math.ceil(len(sampler.rows) / plan.batch),
            seed=plan.seed,
            work=folder / strategy,
            validation=(self.dataset.images(validation_rows), labels),
            settings=settings,
        )
        return FineTuned(Trained(classifier, self._arguments, fitted.weights), fitted.history, pretraining)

    def score(self, tuned: FineTuned, samples: Sequence[SliceSample]) -> Scored:
        classifier, probe = self._scorer
        classifier.load_weights(tuned.trained.weights)
        rows, size = [row for sample in samples for row in sample.rows], self.plan.batch
        batches = (self.dataset.images(rows[first : first + size]) for first in range(0, len(rows), size))
        scores, features = map(np.concatenate, zip(*map(probe.predict_on_batch, batches), strict=True))
        firsts = np.cumsum([0, *(len(sample.rows) for sample in samples[:-1])])
        return Scored(as_image(np.maximum.reduceat(scores[:, 0], firsts)), as_image(features))

    def _pretrain(self, fold: Fold, work: Path) -> tuple[WeightLoader, History]:
        sampler = Sampler.by_patient(fold.pretraining)

        def view(number: int, rng: np.random.Generator) -> Image:
            return as_image(INPUT_SCALE * augmented(self.dataset.views[sampler.rows[number]], rng))

        initial = {"backbone": self.plan.backbone, "imagenet": self.plan.imagenet}
        data = {"folds": self.plan.folds, "the data's digest": self.dataset.digest}
        return self._simclr.pretrain(view, sampler.probabilities, self.plan.seed, work, initial | data)

    def _compiled(self, frozen_stages: int) -> keras.Model:
        model = classifier(self.plan.backbone.value, self.plan.size_px)
        freeze(model, frozen_stages)
        model.compile(keras.optimizers.Adam(self.plan.rate), "binary_crossentropy")
        return model

    @cached_property
    def _scorer(self) -> tuple[keras.Model, keras.Model]:
        """A classifier, and the same layers with the features as a second output."""
        model = classifier(self.plan.backbone.value, self.plan.size_px)
        return model, keras.Model(model.input, [model.output, model.get_layer(FEATURES).output])
