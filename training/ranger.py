"""Ranger: RAdam (Liu et al., arXiv:1908.03265) inside Lookahead (Zhang et al., arXiv:1907.08610)."""

from __future__ import annotations

import math
from typing import Any

import keras
from keras import ops

LEAST_TRACTABLE_LENGTH = 4.0  # up to this, RAdam does not trust the variance, and takes momentum steps


class Ranger(keras.optimizers.Optimizer):  # type: ignore[misc]
    """Every `sync_period` steps, the weights keep `slow_step` of the way that they have come."""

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
        # Worked out once a step. For each of 500 variables, they would double the time to build the graph.
        self._gain, self._adaptive, self._synced = (
            self.add_variable((), name=name, aggregation="only_first_replica")
            for name in ("gain", "adaptive", "synced")
        )

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        # The slow weights are kept as the fast ones' lead over them, which starts at 0 whatever is loaded.
        self._means, self._squares, self._leads = self.add_optimizer_variables(
            variables, ["mean", "square", "lead"]
        )

    def apply(self, grads: list[Any], trainable_variables: list[keras.Variable] | None = None) -> None:
        step = ops.cast(self.iterations + 1, "float32")
        # 1 - beta ** step, without the rounding that would move the switch to adaptive steps.
        filled_1, filled_2 = (-ops.expm1(step * math.log(beta)) for beta in (self.beta_1, self.beta_2))
        longest = 2 / (1 - self.beta_2) - 1
        length = longest - 2 * step * (1 - filled_2) / filled_2
        adaptive = length > LEAST_TRACTABLE_LENGTH
        rectifier_squared = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        self._gain.assign(ops.sqrt(ops.where(adaptive, rectifier_squared * filled_2, 1.0)) / filled_1)
        self._adaptive.assign(ops.cast(adaptive, "float32"))
        self._synced.assign(ops.cast(ops.equal((self.iterations + 1) % self.sync_period, 0), "float32"))
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Any, variable: keras.Variable, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        mean, square, lead = self._means[index], self._squares[index], self._leads[index]
        new_mean = mean + (gradient - mean) * (1 - self.beta_1)
        new_square = square + (gradient * gradient - square) * (1 - self.beta_2)
        spread = ops.where(self._adaptive > 0, ops.sqrt(new_square) + self.epsilon, 1.0)
        change = new_mean * (self._gain * -learning_rate) / spread
        new_lead = lead + change
        self.assign(mean, new_mean)
        self.assign(square, new_square)
        self.assign_add(variable, change - new_lead * (self._synced * (1 - self.slow_step)))
        self.assign(lead, new_lead * (1 - self._synced))

    def get_config(self) -> dict[str, Any]:
        own = ("beta_1", "beta_2", "epsilon", "sync_period", "slow_step")
        return {**super().get_config(), **{name: getattr(self, name) for name in own}}
