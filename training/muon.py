"""Muon (Jordan et al. 2024) for convolutions. Keras's own takes only dense layers."""

from __future__ import annotations

import math
from typing import Any

import keras
from keras import KerasTensor as Tensor
from keras import ops

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ITERATIONS = 5
NARROWEST = 8  # a kernel with fewer channels on either side is an input or an output layer
UPDATE_RMS = 0.2  # about Adam's, so that one rate and one decay suit both


class Muon(keras.optimizers.AdamW):  # type: ignore[misc]
    """Moves each inner kernel equally along all directions of its momentum. The rest is AdamW's."""

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if len(variable.shape) < 2 or min(variable.shape[-2:]) < NARROWEST:
            super().update_step(gradient, variable, learning_rate)
            return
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
