"""The paper's network: a ResNet and a linear head, from a z-scored view to a score."""

from __future__ import annotations

import keras

from ..resnet import quicken_norms, resnet

ENCODER, FEATURES = "encoder", "features"
# An encoder takes -1 to 1, in which ImageNet's photographs have this standard deviation.
INPUT_SCALE = 0.45


def classifier(backbone: str, size_px: int) -> keras.Model:
    encoder = quicken_norms(resnet(backbone, size_px))
    encoder.name = ENCODER
    view = keras.Input((size_px, size_px, 1))
    maps = encoder(keras.layers.Rescaling(INPUT_SCALE)(view))
    features = keras.layers.GlobalAveragePooling2D(name=FEATURES)(maps)
    # From zero, the head sends no noise back into pretrained layers in the first steps.
    head = keras.layers.Dense(1, "sigmoid", kernel_initializer="zeros", dtype="float32")
    return keras.Model(view, head(features), name="classifier")


def freeze(model: keras.Model, stages: int) -> None:
    """The stem and that many stages, with their batch statistics."""
    if stages:
        encoder = model.get_layer(ENCODER)
        for layer in encoder.layers[: encoder.layers.index(encoder.get_layer(f"stage{stages}"))]:
            layer.trainable = False
