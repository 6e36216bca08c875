"""The U-Net's four losses: a term for each pixel, plus one for the overlap over the whole batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from .settings import Loss

Term = Callable[[Any, Any], Any]

FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2.0
SMOOTHING = 1e-5


def focal(truth: Any, predicted: Any) -> Any:
    return keras.losses.binary_focal_crossentropy(
        truth, predicted, apply_class_balancing=True, alpha=FOCAL_ALPHA, gamma=FOCAL_GAMMA
    )


def dice(truth: Any, predicted: Any) -> Any:
    return 1 - (2 * ops.sum(truth * predicted) + SMOOTHING) / (ops.sum(truth + predicted) + SMOOTHING)


def jaccard(truth: Any, predicted: Any) -> Any:
    both = ops.sum(truth * predicted)
    return 1 - (both + SMOOTHING) / (ops.sum(truth + predicted) - both + SMOOTHING)


TERMS: dict[Loss, tuple[Term, Term]] = {
    Loss.BCE_DICE: (keras.losses.binary_crossentropy, dice),
    Loss.BCE_JACCARD: (keras.losses.binary_crossentropy, jaccard),
    Loss.FOCAL_DICE: (focal, dice),
    Loss.FOCAL_JACCARD: (focal, jaccard),
}


def segmentation_loss(kind: Loss) -> Term:
    by_pixel, overlap = TERMS[kind]

    def loss(truth: Any, predicted: Any) -> Any:
        return ops.mean(by_pixel(truth, predicted), axis=(1, 2)) + overlap(truth, predicted)

    return loss
