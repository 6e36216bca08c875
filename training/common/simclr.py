"""SimCLR (Chen et al., arXiv:2002.05709): an encoder learns from unlabelled images to match two views."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from kubnode.filters import Image

from .checkpoint import History
from .errors import TrainingError
from .fit import ReusedModel, fit
from .options import Pretraining
from .resnet import WeightLoader, lower_norm_momentum

View = Callable[[int, np.random.Generator], Image]  # an augmented view of the image with that index

PROJECTED = 128


def nt_xent(projections: Any, temperature: float) -> Any:
    """The loss of each pair. `projections` is [image, view, feature], with two views of each image."""
    count = ops.shape(projections)[0]
    unit = ops.normalize(ops.concatenate([projections[:, 0], projections[:, 1]]))
    logits = ops.matmul(unit, ops.transpose(unit)) / temperature
    numbers = ops.arange(2 * count)
    others = ops.where(ops.equal(numbers[:, None], numbers), -1e9, logits)
    losses = ops.sparse_categorical_crossentropy((numbers + count) % (2 * count), others, from_logits=True)
    return (losses[:count] + losses[count:]) / 2


@dataclass(frozen=True)
class Pairs:
    view: View
    probabilities: NDArray[np.float64]  # of drawing each image
    size: int

    def __call__(self, rng: np.random.Generator) -> tuple[Image, Image]:
        # An image drawn twice would count as its own negative.
        size = min(self.size, int(np.count_nonzero(self.probabilities)))
        drawn = rng.choice(len(self.probabilities), size, replace=False, p=self.probabilities)
        pairs = np.array([[self.view(number, rng) for _ in range(2)] for number in drawn], np.float32)
        return pairs[..., None], np.zeros(size, np.float32)  # Keras wants targets.


class SimClr:
    """Pretrains one kind of encoder, on as many sets of images as it is given."""

    def __init__(
        self, encoder: Callable[[], keras.Model], load_initial: WeightLoader | None, plan: Pretraining
    ) -> None:
        self._encoder, self._load_initial, self._plan = encoder, load_initial, plan
        self._model = ReusedModel(self._build)

    def pretrain(
        self,
        view: View,
        probabilities: NDArray[np.float64],
        seed: int,
        work: Path,
        settings: Mapping[str, object],
    ) -> tuple[WeightLoader, History]:
        """Returns a loader of the pretrained weights, and the history. `settings` goes to `fit`."""
        plan, count = self._plan, np.count_nonzero(probabilities)
        if count < 2:
            raise TrainingError(f"SimCLR needs two or more images, but got {count}")
        fitted = fit(
            self._model,
            Pairs(view, probabilities, plan.batch),
            epochs=plan.epochs,
            steps_per_epoch=plan.steps or math.ceil(count / plan.batch),
            seed=seed,
            work=work,
            settings={**asdict(plan), **settings},
        )
        return partial(_load, fitted.weights), fitted.history

    def _build(self) -> keras.Model:
        encoder = self._encoder()
        if self._load_initial:
            self._load_initial(encoder)
        model = _with_projection(lower_norm_momentum(encoder))
        model.compile(keras.optimizers.Adam(self._plan.rate), lambda _, z: nt_xent(z, self._plan.temperature))
        return model


def _with_projection(encoder: keras.Model) -> keras.Model:
    """A pair is one sample, so that its two views stay together when devices share a batch."""
    shape = encoder.input_shape[1:]
    pairs = keras.Input((2, *shape))
    features = keras.layers.GlobalAveragePooling2D()(encoder(ops.reshape(pairs, (-1, *shape))))
    hidden = keras.layers.Dense(features.shape[-1], use_bias=False)(features)
    hidden = keras.layers.ReLU()(keras.layers.BatchNormalization()(hidden))
    projected = keras.layers.Dense(PROJECTED, dtype="float32")(hidden)
    return keras.Model(pairs, ops.reshape(projected, (-1, 2, PROJECTED)), name="simclr")


def _load(weights: Path, encoder: keras.Model) -> None:
    _with_projection(encoder).load_weights(weights)
