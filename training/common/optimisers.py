"""The optimisers that Keras lacks: Ranger, and Muon (Jordan et al. 2024) for convolutions."""

from __future__ import annotations

import math
from typing import Any

import keras
from keras import KerasTensor as Tensor
from keras import ops

MIN_TRACTABLE_LENGTH = 4.0  # up to this, RAdam does not trust the variance, and takes momentum steps

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
MIN_CHANNELS = 8  # a kernel with fewer channels on either side is an input or an output layer
UPDATE_RMS = 0.2  # about Adam's, so that one rate and one decay suit both


class Ranger(keras.optimizers.Optimizer):  # type: ignore[misc]
    """RAdam with Lookahead. Every `sync_period` steps, the weights keep `slow_step` of their change."""

    def __init__(
        self,
        learning_rate: float = 1e-3,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-7,
        sync_period: int = 6,
        slow_step: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon
        self.sync_period, self.slow_step = sync_period, slow_step
        # Computed once per step. Computing them for each variable would double the time to build the graph.
        self._gain, self._adaptive, self._synced = (
            self.add_variable((), name=name, aggregation="only_first_replica")
            for name in ("gain", "adaptive", "synced")
        )

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        # A "lead" is the fast weights minus the slow ones. It starts at 0, whatever weights are loaded.
        self._means, self._squares, self._leads = self.add_optimizer_variables(
            variables, ["mean", "square", "lead"]
        )

    def apply(self, grads: list[Any], trainable_variables: list[keras.Variable] | None = None) -> None:
        step = ops.cast(self.iterations + 1, "float32")
        # 1 - beta ** step, without the rounding that would move the switch to adaptive steps.
        correction_1, correction_2 = (
            -ops.expm1(step * math.log(beta)) for beta in (self.beta_1, self.beta_2)
        )
        longest = 2 / (1 - self.beta_2) - 1
        length = longest - 2 * step * (1 - correction_2) / correction_2
        adaptive = length > MIN_TRACTABLE_LENGTH
        rectifier_squared = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        self._gain.assign(ops.sqrt(ops.where(adaptive, rectifier_squared * correction_2, 1.0)) / correction_1)
        self._adaptive.assign(ops.cast(adaptive, "float32"))
        self._synced.assign(ops.cast(ops.equal((self.iterations + 1) % self.sync_period, 0), "float32"))
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Any, variable: keras.Variable, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        mean, square, lead = self._means[index], self._squares[index], self._leads[index]
        new_mean = mean + (gradient - mean) * (1 - self.beta_1)
        new_square = square + (gradient * gradient - square) * (1 - self.beta_2)
        denominator = ops.where(self._adaptive > 0, ops.sqrt(new_square) + self.epsilon, 1.0)
        change = new_mean * (self._gain * -learning_rate) / denominator
        new_lead = lead + change
        self.assign(mean, new_mean)
        self.assign(square, new_square)
        self.assign_add(variable, change - new_lead * (self._synced * (1 - self.slow_step)))
        self.assign(lead, new_lead * (1 - self._synced))

    def get_config(self) -> dict[str, Any]:
        own = ("beta_1", "beta_2", "epsilon", "sync_period", "slow_step")
        return {**super().get_config(), **{name: getattr(self, name) for name in own}}


class Muon(keras.optimizers.AdamW):  # type: ignore[misc]
    """Updates hidden kernels by their orthogonalised momentum, and all other weights as AdamW does."""

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if len(variable.shape) < 2 or min(variable.shape[-2:]) < MIN_CHANNELS:
            super().update_step(gradient, variable, learning_rate)
            return
        # Keras has no public way to a variable's optimiser state, so pyproject.toml pins it.
        momentum = self._momentums[self._get_variable_index(variable)]
        self.assign(momentum, self.beta_1 * momentum + gradient)
        matrix = ops.reshape(self.beta_1 * momentum + gradient, (-1, variable.shape[-1]))
        step = orthogonalise(matrix) * (learning_rate * UPDATE_RMS * math.sqrt(max(matrix.shape)))
        self.assign_sub(variable, ops.reshape(step, variable.shape))


def orthogonalise(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all singular values near 1."""
    first, second, third = NEWTON_SCHULZ
    matrix = matrix / (ops.sqrt(ops.sum(ops.square(matrix))) + 1e-7)
    for _ in range(ITERATIONS):
        gram = ops.transpose(matrix) @ matrix
        matrix = first * matrix + matrix @ (second * gram + third * gram @ gram)
    return matrix
