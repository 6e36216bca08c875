"""Which devices train, and at what precision. TensorFlow is imported only when it is Keras's backend."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import keras

FIRST_WITH_BFLOAT16 = (8, 0)  # NVIDIA's compute capability


def fastest_policy() -> str:
    """Mixed bfloat16 on GPUs that have it. Where it has to be emulated, it is slower than float32."""
    if keras.backend.backend() != "tensorflow":
        on_gpu = any(name.startswith(("gpu", "cuda")) for name in keras.distribution.list_devices())
        return "mixed_bfloat16" if on_gpu else "float32"
    import tensorflow as tf

    details = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]
    oldest = min((gpu.get("compute_capability", (0, 0)) for gpu in details), default=(0, 0))
    return "mixed_bfloat16" if oldest >= FIRST_WITH_BFLOAT16 else "float32"


@contextmanager
def precision(policy: str) -> Iterator[None]:
    """Layers that are built inside this context use the dtype policy `policy`."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def distribution() -> tuple[int, AbstractContextManager[object]]:
    """How many devices share each batch, and the scope in which to build a model for them."""
    if keras.backend.backend() != "tensorflow":
        return 1, nullcontext()
    import tensorflow as tf

    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) == 1:
        return 1, nullcontext()
    return len(devices), _mirrored(tuple(devices)).scope()


@cache
def _mirrored(devices: tuple[Any, ...]) -> Any:
    """One strategy per process: a model that is reused must stay with the strategy that built it."""
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(list(devices))
