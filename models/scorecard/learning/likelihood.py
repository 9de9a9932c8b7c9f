"""The loss of an additive model's scores, and its derivatives. Targets and scores are float32 [rows, scores]."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]

LEAST_NOISE = 1e-4
"""As a share of the target's variance."""


class Likelihood(ABC):
    """A negative log-likelihood whose gradient by the scores is a multiple of `mean(scores) - y`."""

    @abstractmethod
    def mean(self, scores: Matrix) -> Matrix:
        """Return the probabilities or the values that the scores stand for."""

    @abstractmethod
    def loss(self, scores: Matrix, y: Matrix) -> float:
        """Return the sum over the rows."""

    def gradient(self, mean: Matrix, y: Matrix) -> Matrix:
        """Return the loss's derivative by each score."""
        return mean - y

    def curvature(self, mean: Matrix) -> Matrix:
        """Return the diagonal of each row's Hessian."""
        return mean * (1 - mean)

    def hessian_times(self, mean: Matrix, curvature: Matrix, change: Matrix) -> Matrix:
        """Return each row's Hessian times a change of its scores."""
        return curvature * change


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """Targets with normal noise, whose inverse variance for each is `precision`."""

    precision: Matrix

    @classmethod
    def of_residuals(cls, residuals: Matrix, freedom: float = 0.0) -> Self:
        """Estimate the noise from the residuals of a model with `freedom` degrees of freedom for each target."""
        n_rows = len(residuals)
        noise = np.square(residuals).sum(0) / max(n_rows - freedom, n_rows / 4)
        return cls((1 / np.maximum(noise, LEAST_NOISE)).astype(np.float32))

    def mean(self, scores: Matrix) -> Matrix:
        return scores

    def loss(self, scores: Matrix, y: Matrix) -> float:
        return float((self.precision * np.square(scores - y)).sum(dtype=np.float64)) / 2

    def gradient(self, mean: Matrix, y: Matrix) -> Matrix:
        return self.precision * (mean - y)

    def curvature(self, mean: Matrix) -> Matrix:
        return self.precision * np.ones_like(mean)


class Logistic(Likelihood):
    """Two classes, with one score: the second one's log-odds."""

    def mean(self, scores: Matrix) -> Matrix:
        return np.asarray((1 + np.tanh(scores / 2)) / 2)

    def loss(self, scores: Matrix, y: Matrix) -> float:
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        return float((softplus - y * scores).sum(dtype=np.float64))


class Softmax(Likelihood):
    """More classes, with a score for each."""

    def mean(self, scores: Matrix) -> Matrix:
        powers = np.exp(_below_the_highest(scores))
        return np.asarray(powers / _row_sums(powers))

    def loss(self, scores: Matrix, y: Matrix) -> float:
        shifted = _below_the_highest(scores)
        return float((np.log(_row_sums(np.exp(shifted))) - _row_sums(y * shifted)).sum(dtype=np.float64))

    def hessian_times(self, mean: Matrix, curvature: Matrix, change: Matrix) -> Matrix:
        weighted = mean * change
        return weighted - mean * _row_sums(weighted)


def _below_the_highest(scores: Matrix) -> Matrix:
    # The floor keeps float32 away from subnormal numbers, which are very slow.
    return np.asarray(np.maximum(scores - np.asfortranarray(scores).max(1, keepdims=True), -40))


def _row_sums(matrix: Matrix) -> Matrix:
    return matrix @ np.ones((matrix.shape[1], 1), np.float32)  # several times faster than `sum` along short rows
