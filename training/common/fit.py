"""The training loop: seeded, resumable, on every device. Keras is imported only if there is work."""

from __future__ import annotations

import hashlib
import itertools
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .checkpoint import History, RunFolder, atomic_write
from .errors import TrainingError
from .feed import Batch, Batches, Feed, open_feed

if TYPE_CHECKING:
    import keras

STEPS_BETWEEN_CHECKPOINTS = 250


@dataclass(frozen=True)
class Fitted:
    weights: Path  # after the last epoch, without the optimiser's state
    history: History  # each of Keras's logs, by epoch


def fit(
    build: Callable[[], keras.Model],
    batches: Batches,
    *,
    epochs: int,
    steps_per_epoch: int,
    seed: int,
    work: Path,
    workers: int = 0,
    validation: Batch | None = None,
    schedule: Callable[[History], float] | None = None,
    settings: Mapping[str, object] | None = None,
) -> Fitted:
    """Train the compiled model that `build` returns, resuming from the last checkpoint in `work`.

    `batches` gets a generator seeded from `seed` and the step, so a resumed run sees the same batches.
    Its batches are all of one shape. With `workers` it is pickled, and its arrays are shared and read-only.
    `schedule` gives each epoch's learning rate from the history so far, and so needs no state of its own.
    `settings` is whatever else defines the run, such as its data: `work` is refused if they have changed.
    """
    run = RunFolder(work)
    run.record_settings(
        {"epochs": epochs, "steps_per_epoch": steps_per_epoch, "seed": seed, **(settings or {})}
    )
    if (history := run.finished()) is not None:
        return Fitted(run.weights, history)

    import keras

    from . import hardware

    keras.backend.clear_session()  # The graphs of earlier runs would pile up.
    keras.utils.set_random_seed(seed)
    policy = hardware.fastest_policy()
    devices, scope = hardware.distribution()
    with open_feed(batches, seed, workers) as feed:
        with hardware.precision(policy), scope:
            model = build()
            if not model.optimizer.built:
                model.optimizer.build(model.trainable_variables)
            run.record_settings(_describe(model), "network")
            history = run.restore(_state(model))
        done = len(history.get("loss", ()))
        start = f"resuming after epoch {done}" if done else "starting"
        print(f"{work}: {start}; {model.count_params():,} weights, {policy}, {devices} device(s)", flush=True)
        model.fit(
            _batch_stream(feed, done * steps_per_epoch),
            initial_epoch=done,
            epochs=epochs,
            steps_per_epoch=steps_per_epoch,
            shuffle=False,
            validation_data=validation,
            callbacks=[_epoch_callback(model, run, history, schedule)],
            verbose=1 if sys.stdout.isatty() else 2,  # A progress bar, or one line per epoch.
        )
    optimizer, model.optimizer = model.optimizer, None
    with atomic_write(run.weights) as draft:
        model.save_weights(draft)
    model.optimizer = optimizer
    run.finish(history)
    return Fitted(run.weights, history)


def in_epochs(steps: int) -> tuple[int, int]:
    """For a run that is sized in steps: how many epochs, and the steps in each."""
    epochs = max(1, round(steps / STEPS_BETWEEN_CHECKPOINTS))
    return epochs, steps // epochs


class ReusedModel:
    """A `build` for several runs. It resets one model to its initial state, so Keras traces it only once."""

    def __init__(self, build: Callable[[], keras.Model]) -> None:
        self._build = build
        self._model: keras.Model | None = None
        self._initial: list[Any] = []

    def __call__(self) -> keras.Model:
        if self._model is None:
            self._model = self._build()
            self._model.optimizer.build(self._model.trainable_variables)
            self._initial = [variable.numpy() for variable in _state(self._model)]
        for variable, value in zip(_state(self._model), self._initial, strict=True):
            variable.assign(value)
        return self._model


def _state(model: keras.Model) -> list[Any]:
    """Every variable that the next step depends on. A weights file would leave out dropout's seeds."""
    return [*model.variables, *model.optimizer.variables]


def _describe(model: keras.Model) -> dict[str, object]:
    shapes = str([tuple(variable.shape) for variable in _state(model)])
    optimiser = {key: value for key, value in model.optimizer.get_config().items() if key != "name"}
    return {"the network": hashlib.sha256(shapes.encode()).hexdigest()[:12], **optimiser}


def _batch_stream(feed: Feed, start: int) -> Any:
    import keras

    if keras.backend.backend() != "tensorflow":
        return (feed(step) for step in itertools.count(start))
    import tensorflow as tf

    # On several devices Keras reads ahead once to build the model. A generator would lose those batches.
    first = feed(start)
    parts = keras.tree.flatten(first)

    def batch(step: Any) -> Any:
        types = [part.dtype for part in parts]
        tensors = tf.numpy_function(lambda step: keras.tree.flatten(feed(int(step))), [step], types)
        shaped = [tf.ensure_shape(tensor, part.shape) for tensor, part in zip(tensors, parts, strict=True)]
        return keras.tree.pack_sequence_as(first, shaped)

    return tf.data.Dataset.counter(start).map(batch).prefetch(2)


def _epoch_callback(
    model: keras.Model, run: RunFolder, history: History, schedule: Callable[[History], float] | None
) -> keras.callbacks.Callback:
    import keras

    def begin(epoch: int, logs: Mapping[str, float]) -> None:
        if schedule:
            model.optimizer.learning_rate = schedule(history)

    def end(epoch: int, logs: dict[str, float]) -> None:
        if not math.isfinite(logs["loss"]):
            raise TrainingError(
                f"{run.path}: the loss is {logs['loss']} in epoch {epoch + 1}; the run has diverged"
            )
        logs["learning_rate"] = float(keras.ops.convert_to_numpy(model.optimizer.learning_rate))
        for name, value in logs.items():
            history.setdefault(name, []).append(float(value))
        run.save([variable.numpy() for variable in _state(model)], history)

    return keras.callbacks.LambdaCallback(on_epoch_begin=begin, on_epoch_end=end)
