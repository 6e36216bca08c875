"""The blocks and the optimiser that the default KUB and CT networks share."""

from __future__ import annotations

import keras
from keras import KerasTensor as Tensor
from keras import layers

from .optimisers import Muon

MOMENTUM = 0.95


def conv_bn(x: Tensor, width: int, size: int = 3, stride: int = 1, activate: bool = True) -> Tensor:
    """Convolution, batch normalisation and ReLU."""
    x = layers.Conv2D(width, size, stride, padding="same", use_bias=False, kernel_initializer="he_normal")(x)
    x = layers.BatchNormalization(momentum=MOMENTUM)(x)
    return layers.ReLU()(x) if activate else x


def residual_block(x: Tensor, deep: bool = False) -> Tensor:
    """A residual block of one convolution, or of two if `deep`."""
    width = x.shape[-1]
    change = conv_bn(conv_bn(x, width) if deep else x, width, activate=False)
    return layers.ReLU()(layers.Add()([x, change]))


def upsample_add(coarse: Tensor, fine: Tensor, interpolation: str = "nearest") -> Tensor:
    """A decoder step: upsample `coarse` and add the skip connection `fine`."""
    narrowed = conv_bn(coarse, fine.shape[-1], size=1, activate=False)
    return layers.Add()([layers.UpSampling2D(interpolation=interpolation)(narrowed), fine])


def logits(x: Tensor, count: int, name: str, start: float = 0, doubled: bool = False) -> Tensor:
    """An output head. `start` is its initial bias, and `doubled` upsamples it by two."""
    layer, size, stride = (layers.Conv2DTranspose, 4, 2) if doubled else (layers.Conv2D, 1, 1)
    return layer(
        count,
        size,
        stride,
        padding="same",
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.02),
        bias_initializer=keras.initializers.Constant(start),
        name=name,
        dtype="float32",
    )(x)


def freeze_batch_norm(model: keras.Model) -> None:
    """For a trained network. The statistics of a small batch are noisy, and take a fifth of a step's time."""
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = False


def optimiser(rate: float, steps: int, muon: bool = False) -> keras.Optimizer:
    """AdamW or Muon, with warm-up and cosine decay."""
    warm_up = min(200, steps // 10)
    schedule = keras.optimizers.schedules.CosineDecay(
        rate / 20, steps - warm_up, alpha=0.01, warmup_target=rate, warmup_steps=warm_up
    )
    kind = Muon if muon else keras.optimizers.AdamW
    made = kind(schedule, weight_decay=0.05, beta_2=0.99, global_clipnorm=10.0)
    made.exclude_from_weight_decay(var_names=["bias", "beta", "gamma"])
    return made
