"""A toy run of the training loop. As a script: FOLDER DEVICES [EPOCH TO DIE IN]."""

import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kubnode.training.common.fit import fit


def toy_batches(rng):
    x = rng.normal(size=(8, 4)).astype(np.float32)
    return x, x[:, :1] - 2 * x[:, 1:2]


@dataclass
class Rows:
    """Batches of uneven size from a table, each with the process that made it."""

    table: np.ndarray

    def __call__(self, rng):
        rows = self.table[rng.integers(len(self.table), size=rng.integers(1, 9))]
        return rows, {"pid": os.getpid(), "has_keras": "keras" in sys.modules}


def toy_model(dropout=0.2, width=8):
    import keras

    from kubnode.training.common.optimisers import Ranger

    layers = [keras.layers.Dense(width, "tanh"), keras.layers.Dropout(dropout), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.compile(Ranger(0.02), "mse")
    return model


def toy_fit(work, build=toy_model, **changes):
    options = {"epochs": 4, "steps_per_epoch": 5, "seed": 1} | changes
    return fit(build, toy_batches, work=work, **options)


def halving(history):
    return 0.02 / 2 ** len(history.get("loss", ()))


def main(folder, devices, fatal_epoch=-1):
    if int(devices) > 1:
        import tensorflow as tf

        logical = [tf.config.LogicalDeviceConfiguration()] * int(devices)
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], logical)
        toy_fit(Path(folder), lambda: toy_model(dropout=0), validation=toy_batches(np.random.default_rng(0)))
        return

    def die(history):
        if len(history.get("loss", ())) == int(fatal_epoch):
            os.kill(os.getpid(), signal.SIGKILL)
        return halving(history)

    toy_fit(Path(folder), workers=1, schedule=die)


if __name__ == "__main__":
    main(*sys.argv[1:])
