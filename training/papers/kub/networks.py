"""The paper's two kinds of network, and the U-Net's four losses. Windows have values from 0 to 1."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

import keras
from keras import ops

from ...common.resnet import LAYOUTS, SKIPS, WeightLoader, lower_norm_momentum, resnet
from .settings import ClassifierBackbone, Loss

# segmentation-models predates Keras 3, and finds it only with this setting. It also prints on import.
os.environ["SM_FRAMEWORK"] = "tf.keras"
with redirect_stdout(io.StringIO()):
    from segmentation_models.models import unet

# Its `Unet` sets these module globals, but takes only its own encoders, which timm's weights do not fit.
unet.backend, unet.layers, unet.models = keras.backend, keras.layers, keras.models
unet.keras_utils = keras.utils

ENCODER_STRIDE_PX = 32

Term = Callable[[Any, Any], Any]

FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2.0
SMOOTHING = 1e-5


def classifier_encoder(backbone: str, window_px: int) -> keras.Model:
    """Takes values from -1 to 1."""
    if backbone == ClassifierBackbone.INCEPTION_RESNET_V2:
        shape = window_px, window_px, 1
        return keras.applications.InceptionResNetV2(include_top=False, weights=None, input_shape=shape)
    return resnet(backbone, window_px)


def classifier(backbone: str, window_px: int, load_weights: WeightLoader | None = None) -> keras.Model:
    encoder = classifier_encoder(backbone, window_px)
    if load_weights:
        load_weights(encoder)
    window = keras.Input((window_px, window_px, 1))
    features = keras.layers.GlobalAveragePooling2D()(_call_rescaled(encoder, window))
    return keras.Model(window, keras.layers.Dense(1, "sigmoid", dtype="float32")(features), name="classifier")


def segmenter(backbone: str, window_px: int, load_weights: WeightLoader | None = None) -> keras.Model:
    """The window is padded to a multiple of the encoder's stride, and the mask is cropped back."""
    spare = -window_px % ENCODER_STRIDE_PX
    margins = ((spare // 2, spare - spare // 2),) * 2
    encoder = resnet(backbone, window_px + spare)
    if load_weights:
        load_weights(encoder)
    window = keras.Input((window_px, window_px, 1))
    network = _with_decoder(encoder, SKIPS, LAYOUTS[backbone].width)
    logits = keras.layers.Cropping2D(margins)(
        _call_rescaled(network, keras.layers.ZeroPadding2D(margins)(window))
    )
    return keras.Model(window, keras.layers.Activation("sigmoid", dtype="float32")(logits), name="segmenter")


def _with_decoder(encoder: keras.Model, skips: Sequence[str], width: int) -> keras.Model:
    """Logits at the input's size. An encoder whose `width` is 64 gets the library's default filters."""
    filters = [max(8, 4 * width // 2**stage) for stage in range(5)]
    return unet.build_unet(encoder, unet.DecoderUpsamplingX2Block, skips, filters, activation="linear")


def _call_rescaled(network: keras.Model, window: Any) -> Any:
    return lower_norm_momentum(network)(keras.layers.Rescaling(2, offset=-1)(window))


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
