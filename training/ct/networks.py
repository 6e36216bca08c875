"""The CT model's two networks, and their losses."""

from __future__ import annotations

from collections.abc import Sequence

import keras
import numpy as np
from keras import KerasTensor as Tensor
from keras import layers, ops

from kubnode.ct.preprocess import FRAME_PX, Map

from ..common.layers import conv_bn, logits, residual_block, upsample_add

ANATOMY_WIDTHS = (20, 40, 64, 96, 96)
OUTLINE_WIDTHS = (12, 24, 32)
ORGAN_COSTS = np.array([30, 60, 20, 40, 20], dtype=np.float32)  # for the maps before Map.STONE
STONE_COST, LEVEL_COST = 0.25, 8.0
FALSE_POSITIVE_CELLS = 4  # a false positive counts once in a square of this many cells


def anatomy_network(widths: Sequence[int] = ANATOMY_WIDTHS) -> keras.Model:
    """A U-Net that sees a whole coarse slice, and gives every `Map`."""
    x = image = keras.Input((*FRAME_PX, 1))
    skips = []
    for level, width in enumerate(widths):
        x = conv_bn(x, width, size=3 if level else 4, stride=2)
        x = residual_block(x, deep=level > 1) if level else x
        skips.append(x)
    for level in reversed(range(len(widths) - 1)):
        x = upsample_add(x, skips[level], "nearest" if level else "bilinear")
        x = residual_block(x) if level else conv_bn(x, widths[0])
        if level == 2:
            height = layers.UpSampling2D(4)(logits(x, 1, "level"))
    return keras.Model(
        image,
        layers.Concatenate(dtype="float32")([logits(x, Map.LEVEL.value, "maps", start=-4), height]),
        name="anatomy",
    )


def outline_network(widths: Sequence[int] = OUTLINE_WIDTHS) -> keras.Model:
    """A U-Net that sees a few centimetres at full detail, and outlines what looks like a stone."""
    x = image = keras.Input((None, None, 1))
    skips = []
    for level, width in enumerate(widths):
        x = residual_block(conv_bn(x, width, stride=2)) if level else conv_bn(x, width)
        skips.append(x)
    for skip in reversed(skips[:-1]):
        x = conv_bn(upsample_add(x, skip), skip.shape[-1])
    return keras.Model(image, logits(x, 1, "outline", start=-3), name="outline")


def anatomy_loss(truth: Tensor, maps: Tensor) -> Tensor:
    count, stone, level = len(Map), Map.STONE.value, Map.LEVEL.value
    target, weight, slack = truth[..., :count], truth[..., count:-1], truth[..., -1]
    entropy = weight * (ops.softplus(maps) - target * maps)
    organs = ops.sum(ops.mean(entropy[..., :stone], axis=(1, 2)) * ORGAN_COSTS, axis=-1)
    # Counts stones and false positives, not cells, so the hardest negatives dominate the loss.
    missed = ops.sum(entropy[..., stone] * target[..., stone], axis=(1, 2))
    wrong = (entropy[..., stone] * (1 - target[..., stone]))[..., None]
    marks = ops.sum(ops.max_pool(wrong, FALSE_POSITIVE_CELLS, FALSE_POSITIVE_CELLS), axis=(1, 2, 3))
    error = ops.relu(ops.abs(maps[..., level] - target[..., level]) - slack)
    return (
        organs
        + STONE_COST * (missed + 0.5 * marks)
        + LEVEL_COST * ops.mean(weight[..., level] * error, axis=(1, 2))
    )


def outline_loss(truth: Tensor, outline: Tensor) -> Tensor:
    """Dice for each patch, so that a small stone counts as much as a large one."""
    cover, axes = ops.sigmoid(outline), (1, 2, 3)
    dice = (2 * ops.sum(cover * truth, axis=axes) + 1) / (ops.sum(cover + truth, axis=axes) + 1)
    return 1 - dice + 10 * ops.mean(ops.softplus(outline) - truth * outline, axis=axes)
