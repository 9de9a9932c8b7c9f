"""Rising transforms of one target, fitted to its training values."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch

from treetune.models.metrics import Array

_QUANTILES = 256
_UNIT_BELOW_POSITIVES = 0.01
_LEAST_UNIT = 1e-100  # of the largest value, so that no ratio overflows


class Transform(Protocol):
    """A rising function of a target's values."""

    def forward(self, values: Array) -> Array:
        """Transform values in the user's units."""

    def inverse(self, transformed: Array) -> Array:
        """Undo `forward`."""


@dataclass(frozen=True)
class Logarithm:
    """sign(y) log(1 + |y| / unit): the logarithm far from zero, and a straight line through it."""

    unit: float

    @classmethod
    def fitted(cls, values: Array) -> Self:
        """Choose the unit so that neither zeros nor a change of sign open a wide gap among the values."""
        sizes = np.abs(values[values != 0])
        if not len(sizes):
            return cls(1.0)
        if values.min() > 0:
            unit = _UNIT_BELOW_POSITIVES * np.quantile(sizes, 0.01)
        else:
            unit = np.quantile(sizes, 0.1 if values.min() == 0 else 0.5)
        return cls(float(max(unit, _LEAST_UNIT * sizes.max())))

    def forward(self, values: Array) -> Array:
        """Transform values in the user's units."""
        return np.asarray(np.sign(values) * np.log1p(np.abs(values) / self.unit))

    def inverse(self, transformed: Array) -> Array:
        """Undo `forward`."""
        return np.asarray(np.sign(transformed) * np.expm1(np.abs(transformed)) * self.unit)


@dataclass(frozen=True)
class NormalScores:
    """Each value's rank, as a quantile of the normal distribution. Ties share their middle rank.

    Args:
        values: Distinct quantiles of the target, rising. Beyond the outermost the transform is flat.
        scores: What each becomes.
    """

    values: Array
    scores: Array

    @classmethod
    def fitted(cls, values: Array) -> Self:
        """Take quantiles that lie evenly on the normal scale, so that the tails get as many as the middle."""
        ordered = np.sort(values)
        n = len(ordered)
        farthest = float(torch.special.ndtri(torch.tensor(1 - 0.5 / n, dtype=torch.float64)))
        shares = torch.special.ndtr(torch.linspace(-farthest, farthest, _QUANTILES, dtype=torch.float64)).numpy()
        distinct = np.unique(ordered[(shares * n).astype(int)])
        middle_ranks = (ordered.searchsorted(distinct, "left") + ordered.searchsorted(distinct, "right")) / 2
        return cls(distinct, torch.special.ndtri(torch.from_numpy(middle_ranks / n)).numpy())

    def forward(self, values: Array) -> Array:
        """Transform values in the user's units."""
        return np.asarray(np.interp(values, self.values, self.scores))

    def inverse(self, transformed: Array) -> Array:
        """Undo `forward`."""
        return np.asarray(np.interp(transformed, self.scores, self.values))
