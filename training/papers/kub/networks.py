"""The paper's two kinds of network, and the U-Net's four losses. Windows have values from 0 to 1."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ...common.resnet import LAYOUTS, SKIPS, Start, quicken_norms, resnet
from .decoder import with_decoder
from .settings import ClassifierBackbone, Loss

COARSEST_CELL_PX = 32

Term = Callable[[Any, Any], Any]

FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2.0
SMOOTHING = 1e-5


def classifier_encoder(backbone: str, window_px: int) -> keras.Model:
    """Takes values from -1 to 1."""
    if backbone == ClassifierBackbone.INCEPTION_RESNET_V2:
        shape = window_px, window_px, 1
        return keras.applications.InceptionResNetV2(include_top=False, weights=None, input_shape=shape)
    return resnet(backbone, window_px)


def classifier(backbone: str, window_px: int, start: Start | None = None) -> keras.Model:
    encoder = classifier_encoder(backbone, window_px)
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
    return quicken_norms(network)(keras.layers.Rescaling(2, offset=-1)(window))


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
