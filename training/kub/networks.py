"""The two networks of the default bundle, which give logits, and their losses."""

from __future__ import annotations

from collections.abc import Sequence

import keras
from keras import KerasTensor as Tensor
from keras import layers, ops

from kubnode.kub.anatomy import INPUT_PX, ViewClass

from ..common.imagenet import load_imagenet
from ..common.layers import MOMENTUM, conv_bn, logits, residual_block, upsample_add
from .samples import OUTLINE_UNIT

BACKBONE = "timm/mobilenetv3_large_100.ra_in1k"
STONE_WIDTHS = (24, 48, 64, 96, 96)

FALSE_POSITIVE_CELLS = 4  # a false positive counts once in a square of this many cells of the score map
FALSE_POSITIVE_COST = 1.0  # against a missed stone
SMOOTHING = 0.02


def stone_network(widths: Sequence[int] = STONE_WIDTHS) -> keras.Model:
    """A U-Net with two maps: the outline of what may be a stone and, at a quarter of the size, its score."""
    x = image = keras.Input((None, None, 3))
    skips = []
    # No layer works at the full size: those would take most of the time, in training and in serving.
    for level, width in enumerate(widths):
        x = residual_block(conv_bn(x, width, size=3 if level else 4, stride=2))
        skips.append(x)
    for level in reversed(range(len(widths) - 1)):
        x = upsample_add(x, skips[level])
        x = residual_block(x, deep=level > 1) if level else conv_bn(x, widths[0])
        if level == 1:
            scores = logits(conv_bn(x, 32, size=1), 1, "scores", start=-5)
    outline = logits(x, 1, "outline", start=-3, doubled=True)
    return keras.Model(image, [outline, scores], name="stones")


def anatomy_network(small: bool = False, imagenet: bool = False) -> keras.Model:
    """A U-Net on MobileNetV3 that gives atlas places at an eighth of the size, the view, and the turn."""
    application = keras.applications.MobileNetV3Small if small else keras.applications.MobileNetV3Large
    whole = application((INPUT_PX, INPUT_PX, 3), include_top=False, weights=None, include_preprocessing=False)
    # The last residual sum at each size.
    sums = {layer.output.shape[1]: layer.output for layer in whole.layers if isinstance(layer, layers.Add)}
    backbone = keras.Model(whole.input, [sums[INPUT_PX // stride] for stride in (8, 16, 32)])
    if imagenet:
        load_imagenet(backbone, BACKBONE)
        # Edges and textures are the same in any picture, and learning them again would take half the time.
        for layer in keras.Model(whole.input, backbone.outputs[0]).layers:
            layer.trainable = False
    for layer in backbone.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = MOMENTUM

    fine, middle, coarse = backbone.outputs
    pooled = layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(conv_bn(coarse, 320, size=1)))
    x = residual_block(conv_bn(coarse, 64, size=1))
    # Only the whole picture can place a pixel that lies far from any bone.
    layout = layers.Dense(64, activation="relu")(layers.Flatten()(conv_bn(x, 16, size=1)))
    layout = layers.Reshape((8, 8, 16))(layers.Dense(8 * 8 * 16)(layout))
    x = residual_block(conv_bn(layers.Concatenate()([x, layout]), 64))
    x = residual_block(upsample_add(x, conv_bn(middle, 64, size=1)))
    x = residual_block(upsample_add(x, conv_bn(fine, 32, size=1), "bilinear"))
    views = layers.Dense(len(ViewClass), name="views", dtype="float32")(pooled)
    turns = layers.Dense(4, name="turns", dtype="float32")(pooled)
    return keras.Model(backbone.input, [logits(x, 2, "places"), views, turns], name="anatomy")


def outline_loss(truth: Tensor, logits: Tensor) -> Tensor:
    cover, weight = truth[..., :1], truth[..., 1:]
    return ops.sum(weight * (ops.softplus(logits) - cover * logits), axis=(1, 2, 3)) / OUTLINE_UNIT


def score_loss(truth: Tensor, logits: Tensor) -> Tensor:
    """Counts missed stones and false positives, not pixels, so the hardest negatives dominate."""
    stone_weight, clear = truth[..., :1], truth[..., 1:]
    missed = ops.sum(stone_weight * ops.softplus(-logits), axis=(1, 2, 3))
    worst = ops.max_pool(ops.where(clear > 0.5, logits, -30.0), FALSE_POSITIVE_CELLS, FALSE_POSITIVE_CELLS)
    return missed + FALSE_POSITIVE_COST * ops.sum(ops.softplus(worst), axis=(1, 2, 3))


def place_loss(truth: Tensor, places: Tensor) -> Tensor:
    distance = ops.sqrt(ops.sum(ops.square(places - truth[..., :2]), axis=-1) + 1e-4)
    return 10 * ops.mean(truth[..., 2] * distance, axis=(1, 2))


def class_loss(truth: Tensor, logits: Tensor) -> Tensor:
    """Cross-entropy, which is zero for a target of all zeros."""
    smoothed = truth * (1 - SMOOTHING) + SMOOTHING * ops.mean(truth, axis=-1, keepdims=True)
    return -ops.sum(smoothed * ops.log_softmax(logits), axis=-1)
