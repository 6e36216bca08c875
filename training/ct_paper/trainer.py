"""Training one strategy on one fold, and scoring with it, for the recipe and the experiment alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

import keras
import numpy as np

from kubnode.analysis.filters import Image, as_image

from ..checkpoint import History
from ..export import Trained
from ..fit import Reused, fit
from ..imagenet import imagenet_start
from ..options import Pretraining
from ..resnet import Start, resnet
from ..simclr import SimClr
from . import network
from .batches import Batches, Draws, augmented
from .corpus import Corpus, Sample
from .folds import Fold
from .settings import Plan, Strategy

WATCHED_BATCHES = 4  # of validation views, for the learning curve alone: they choose nothing


@dataclass(frozen=True)
class Tuned:
    trained: Trained
    history: History
    pretraining: History  # empty unless there was any


@dataclass(frozen=True, eq=False)
class Scored:
    scores: Image  # of each sample: its best view's, as the node gives it
    features: Image  # of each view, as the head gets them


class Trainer:
    """Every strategy gets the same batches, steps and rate. Only its start and its frozen layers differ."""

    def __init__(self, corpus: Corpus, plan: Plan, pretraining: Pretraining, work: Path) -> None:
        self.corpus, self.plan, self.pretraining, self.work = corpus, plan, pretraining, work
        self._arguments = {"backbone": plan.backbone.value, "size_px": plan.size_px}
        self._imagenet = imagenet_start(plan.backbone)
        encoder = partial(resnet, plan.backbone.value, plan.size_px)
        self._simclr = SimClr(encoder, self._imagenet if plan.imagenet else None, pretraining)
        # Random layers would be useless if frozen, so that strategy trains them all.
        self._whole, self._upper = (Reused(partial(self._compiled, n)) for n in (0, plan.frozen_stages))

    def train(self, strategy: Strategy, fold: Fold) -> Tuned:
        plan, folder = self.plan, self.work / f"fold{fold.number}"
        start = self._imagenet if strategy is Strategy.TRANSFER else None
        settings: dict[str, object] = {**asdict(plan), "the data's digest": self.corpus.digest}
        pretraining: History = {}
        if strategy is Strategy.SSL:
            start, pretraining = self._pretrain(fold, folder / "simclr")
            settings["pretraining"] = asdict(self.pretraining)

        def build() -> keras.Model:
            model = self._whole() if strategy is Strategy.RANDOM else self._upper()
            if start:
                start(model.get_layer(network.ENCODER))
            return model

        draws = Draws.balanced(fold.training)
        rng = np.random.default_rng(plan.seed)
        watched, labels = Draws.balanced(fold.validation).pick(WATCHED_BATCHES * plan.batch, rng)
        fitted = fit(
            build,
            Batches(self.corpus, draws, plan.batch),
            epochs=plan.epochs,
            steps_per_epoch=plan.steps or math.ceil(len(draws.rows) / plan.batch),
            seed=plan.seed,
            work=folder / strategy,
            validation=(self.corpus.images(watched), labels),
            settings=settings,
        )
        return Tuned(
            Trained(network.classifier, self._arguments, fitted.weights), fitted.history, pretraining
        )

    def score(self, tuned: Tuned, samples: Sequence[Sample]) -> Scored:
        classifier, probe = self._scorer
        classifier.load_weights(tuned.trained.weights)
        rows, size = [row for sample in samples for row in sample.rows], self.plan.batch
        batches = (self.corpus.images(rows[first : first + size]) for first in range(0, len(rows), size))
        scores, features = map(np.concatenate, zip(*map(probe.predict_on_batch, batches), strict=True))
        firsts = np.cumsum([0, *(len(sample.rows) for sample in samples[:-1])])
        return Scored(as_image(np.maximum.reduceat(scores[:, 0], firsts)), as_image(features))

    def _pretrain(self, fold: Fold, work: Path) -> tuple[Start, History]:
        draws = Draws.blind(fold.pretraining)

        def view(number: int, rng: np.random.Generator) -> Image:
            return as_image(network.INPUT_SCALE * augmented(self.corpus.views[draws.rows[number]], rng))

        start = {"backbone": self.plan.backbone, "imagenet": self.plan.imagenet}
        data = {"folds": self.plan.folds, "the data's digest": self.corpus.digest}
        return self._simclr.pretrain(view, draws.chances, self.plan.seed, work, start | data)

    def _compiled(self, frozen_stages: int) -> keras.Model:
        model = network.classifier(self.plan.backbone.value, self.plan.size_px)
        network.freeze(model, frozen_stages)
        model.compile(keras.optimizers.Adam(self.plan.rate), "binary_crossentropy")
        return model

    @cached_property
    def _scorer(self) -> tuple[keras.Model, keras.Model]:
        """A classifier, and the same layers with the features as a second output."""
        model = network.classifier(self.plan.backbone.value, self.plan.size_px)
        return model, keras.Model(model.input, [model.output, model.get_layer(network.FEATURES).output])
