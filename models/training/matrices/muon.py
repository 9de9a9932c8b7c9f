"""Muon (Jordan et al., 2024): momentum whose step has all its singular values near 1.

A small convolutional network then reaches a given accuracy in far fewer epochs than under Adam.
"""

import torch
from torch import Tensor

from treetune.models.training.matrices.soap import Rate

_MOMENTUM = 0.9
_RATE = 3.0  # times Adam's, so that one learning rate serves both
_ITERATIONS = 3
_POLYNOMIAL = (3.4445, -4.775, 2.0315)


def suits_muon(parameter: Tensor) -> bool:
    """Say whether `parameter` is the kernels of a convolution."""
    return parameter.ndim == 4


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring a matrix's larger singular values to about 1, by Newton-Schulz iteration, and keep its singular vectors."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _POLYNOMIAL
    result: Tensor = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = result @ result.T
        result = torch.addmm(result, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), result, beta=linear)
    return result


class Muon:
    """Muon's state for one convolution, whose kernels are the rows of a matrix. Its methods are those of `Soap`."""

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self._velocity = torch.zeros_like(parameter)

    def step(self, learning_rate: float, weight_decay: float) -> None:
        self.apply(*self.advance(learning_rate, weight_decay), weight_decay)

    def advance(self, learning_rate: float, weight_decay: float) -> tuple[float, float]:
        return _RATE * learning_rate, 1 - learning_rate * weight_decay

    def apply(self, rate: Rate, kept: Rate, weight_decay: float) -> None:
        gradient = self.parameter.grad
        if gradient is None:
            return
        self.parameter.grad = None
        self._velocity.mul_(_MOMENTUM).add_(gradient)
        ahead = gradient.add(self._velocity, alpha=_MOMENTUM)  # Nesterov's
        self.parameter.mul_(kept).sub_(orthogonalised(ahead.flatten(1)).reshape(ahead.shape) * rate)
