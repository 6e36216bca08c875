"""The paper's two kinds of network. Each takes windows with values from 0 to 1, and gives probabilities."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras

from ..resnet import LAYOUTS, SKIPS, resnet
from .decoder import with_decoder
from .settings import ClassifierBackbone

Start = Callable[[keras.Model], None]  # puts pretrained weights into a backbone

COARSEST_CELL_PX = 32
# At Keras's 0.99, the statistics that validation uses lag several of the paper's 49-step epochs behind.
NORM_MOMENTUM = 0.9


def classifier(backbone: str, window_px: int, start: Start | None = None) -> keras.Model:
    if backbone == ClassifierBackbone.INCEPTION_RESNET_V2:
        shape = window_px, window_px, 1
        encoder = keras.applications.InceptionResNetV2(include_top=False, weights=None, input_shape=shape)
    else:
        encoder = resnet(backbone, window_px)
    if start:
        start(encoder)
    window = keras.Input((window_px, window_px, 1))
    features = keras.layers.GlobalAveragePooling2D()(_apply(encoder, window))
    return keras.Model(window, keras.layers.Dense(1, "sigmoid", dtype="float32")(features), name="classifier")


def segmenter(backbone: str, window_px: int, start: Start | None = None) -> keras.Model:
    """The window is padded to the next size that halves five times, and the mask is cropped back."""
    spare = -window_px % COARSEST_CELL_PX
    margins = ((spare // 2, spare - spare // 2),) * 2
    encoder = resnet(backbone, window_px + spare)
    if start:
        start(encoder)
    window = keras.Input((window_px, window_px, 1))
    unet = with_decoder(encoder, SKIPS, LAYOUTS[backbone].width)
    logits = keras.layers.Cropping2D(margins)(_apply(unet, keras.layers.ZeroPadding2D(margins)(window)))
    return keras.Model(window, keras.layers.Activation("sigmoid", dtype="float32")(logits), name="segmenter")


def _apply(network: keras.Model, window: Any) -> Any:
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = NORM_MOMENTUM
    return network(keras.layers.Rescaling(2, offset=-1)(window))
