"""The U-Net of segmentation-models, on an encoder of ours. No other module imports that library."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from contextlib import redirect_stdout

import keras

# The library predates Keras 3, and only this setting finds it. It also announces itself on import.
os.environ["SM_FRAMEWORK"] = "tf.keras"
with redirect_stdout(io.StringIO()):
    from segmentation_models.models import unet

# Its `Unet` sets these, but takes only its own encoders, which timm's weights do not fit.
unet.backend, unet.layers, unet.models = keras.backend, keras.layers, keras.models
unet.keras_utils = keras.utils


def with_decoder(encoder: keras.Model, skips: Sequence[str], width: int) -> keras.Model:
    """Logits at the input's size. An encoder whose `width` is 64 gets the library's default filters."""
    filters = [max(8, 4 * width // 2**stage) for stage in range(5)]
    return unet.build_unet(encoder, unet.DecoderUpsamplingX2Block, skips, filters, activation="linear")
