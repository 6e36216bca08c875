"""The default networks' losses. Each truth carries its own weights; see `samples.targets`."""

from __future__ import annotations

from keras import KerasTensor as Tensor
from keras import ops

from .samples import OUTLINE_UNIT

FALSE_MARK_CELLS = 4  # a false mark counts once in a square of this many cells of the score map
FALSE_MARK_COST = 1.0  # against a missed stone
SMOOTHING = 0.02


def outline_loss(truth: Tensor, logits: Tensor) -> Tensor:
    cover, weight = truth[..., :1], truth[..., 1:]
    return ops.sum(weight * (ops.softplus(logits) - cover * logits), axis=(1, 2, 3)) / OUTLINE_UNIT


def score_loss(truth: Tensor, logits: Tensor) -> Tensor:
    """Counts missed stones and false marks rather than pixels, so it learns the hardest negatives."""
    stone_weight, clear = truth[..., :1], truth[..., 1:]
    missed = ops.sum(stone_weight * ops.softplus(-logits), axis=(1, 2, 3))
    worst = ops.max_pool(ops.where(clear > 0.5, logits, -30.0), FALSE_MARK_CELLS, FALSE_MARK_CELLS)
    return missed + FALSE_MARK_COST * ops.sum(ops.softplus(worst), axis=(1, 2, 3))


def place_loss(truth: Tensor, places: Tensor) -> Tensor:
    distance = ops.sqrt(ops.sum(ops.square(places - truth[..., :2]), axis=-1) + 1e-4)
    return 10 * ops.mean(truth[..., 2] * distance, axis=(1, 2))


def class_loss(truth: Tensor, logits: Tensor) -> Tensor:
    """Cross-entropy, which is zero for a truth of all zeros."""
    smoothed = truth * (1 - SMOOTHING) + SMOOTHING * ops.mean(truth, axis=-1, keepdims=True)
    return -ops.sum(smoothed * ops.log_softmax(logits), axis=-1)
