"""ResNets laid out as timm's are, so that its ImageNet weights fit. Keras has no ResNet34."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

WeightLoader = Callable[[keras.Model], None]  # loads pretrained weights into an encoder

# At Keras's 0.99, the statistics that validation uses lag several epochs of a small dataset behind.
NORM_MOMENTUM = 0.9


@dataclass(frozen=True)
class Layout:
    blocks: tuple[int, int, int, int]
    bottleneck: bool = False
    width: int = 64


LAYOUTS = {
    "tiny": Layout((1, 1, 1, 1), width=8),
    "resnet18": Layout((2, 2, 2, 2)),
    "resnet34": Layout((3, 4, 6, 3)),
    "resnet50": Layout((3, 4, 6, 3), bottleneck=True),
}
SKIPS = ("stage3", "stage2", "stage1", "stem")  # the U-Net's skip connections, coarsest first


def resnet(name: str, size_px: int) -> keras.Model:
    """From one channel of values between -1 and 1, to features at a 32nd of the size."""
    layout = LAYOUTS[name]
    image = keras.Input((size_px, size_px, 1))
    x = keras.layers.ReLU(name="stem")(_convolve(image, layout.width, 7, stride=2))
    x = keras.layers.MaxPooling2D(3, strides=2)(keras.layers.ZeroPadding2D(1)(x))
    for stage, blocks in enumerate(layout.blocks):
        for block in range(blocks):
            x = _block(x, layout.width * 2**stage, 2 if stage and not block else 1, layout.bottleneck)
            x = keras.layers.ReLU(name=f"stage{stage + 1}" if block == blocks - 1 else None)(x)
    return keras.Model(image, x, name=name)


def lower_norm_momentum(network: keras.Model) -> keras.Model:
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = NORM_MOMENTUM
    return network


def _block(x: Any, filters: int, stride: int, bottleneck: bool) -> Any:
    if bottleneck:
        y = keras.layers.ReLU()(_convolve(x, filters, 1))
        y = keras.layers.ReLU()(_convolve(y, filters, 3, stride))
        y = _convolve(y, 4 * filters, 1)
    else:
        y = keras.layers.ReLU()(_convolve(x, filters, 3, stride))
        y = _convolve(y, filters, 3)
    shortcut = x if x.shape == y.shape else _convolve(x, y.shape[-1], 1, stride)
    return keras.layers.Add()([y, shortcut])


def _convolve(x: Any, filters: int, size: int, stride: int = 1) -> Any:
    if stride > 1 and size > 1:  # "same" would pad one side only, and timm pads both.
        x = keras.layers.ZeroPadding2D(size // 2)(x)
    padding = "same" if stride == 1 else "valid"
    x = keras.layers.Conv2D(filters, size, stride, padding, use_bias=False, kernel_initializer="he_normal")(x)
    return keras.layers.BatchNormalization(epsilon=1e-5)(x)
