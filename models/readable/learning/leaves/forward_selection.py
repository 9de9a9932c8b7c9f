"""Forward selection for weighted ridge regression, for several formulas at once.

It is a pivoted Cholesky factorisation of each formula's normal equations, which stops when no term pays its price.
"""

from typing import NamedTuple

import numpy as np

from treetune.models.readable.learning.binning import Floats, Index


class _Step(NamedTuple):
    """One step of the factorisation. For a formula that has stopped, `factor` and `effect` are zero."""

    pivots: Index
    """[formulas]: the term that each has taken."""
    factor: Floats
    """[formulas, terms]: a row of each Cholesky factor."""
    effect: Floats
    """[formulas]: the right-hand side that goes with that row."""


def select_forward(
    x: Floats,
    target: Floats,
    row_weights: Floats,
    price: float,
    ridge: float,
    max_terms: int,
    signs: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """Give each formula the term that lowers its loss most, again and again.

    Args:
        x: [rows, terms]
        target: [formulas, rows]
        row_weights: [formulas, rows]
        price: The loss, which is half the weighted squared error, that a term must save.
        ridge: The penalty on the squared weights.
        max_terms: The most terms in one formula.
        signs: [terms]. One that is not 0 lets its term enter only with a weight of that sign.

    Returns:
        The biases as [formulas], and the weights as [terms, formulas].
    """
    formulas = np.arange(len(target))
    total_weight = row_weights.sum(1, keepdims=True)
    x_mean = row_weights @ x / total_weight
    target_mean = (row_weights * target).sum(1, keepdims=True) / total_weight
    # Both are sums over rows, as [formulas, terms], of what the terms taken so far leave unexplained.
    covariance = (row_weights * (target - target_mean)) @ x
    variance = row_weights @ np.square(x) - total_weight * x_mean**2 + ridge

    steps: list[_Step] = []
    unused = np.full(covariance.shape, True)
    for _ in range(min(max_terms, x.shape[1])):
        gains = (unused & (signs * covariance >= 0)) * covariance**2 / (2 * np.maximum(variance, ridge))
        pivots = gains.argmax(1)
        pays = gains[formulas, pivots] > price + 1e-12
        if not pays.any():
            break
        gram_row = (row_weights * (x.T[pivots] - x_mean[formulas, pivots, None])) @ x
        gram_row[formulas, pivots] += ridge
        for earlier in steps:
            gram_row -= earlier.factor * earlier.factor[formulas, pivots, None]
        scale = pays / np.sqrt(np.maximum(variance[formulas, pivots], ridge))
        step = _Step(pivots, factor=gram_row * scale[:, None], effect=covariance[formulas, pivots] * scale)
        covariance = covariance - step.factor * step.effect[:, None]
        variance = variance - step.factor**2
        unused[formulas, pivots] &= ~pays
        steps.append(step)

    weights = np.zeros_like(covariance)
    for step in reversed(steps):  # back substitution
        diagonal = step.factor[formulas, step.pivots]
        remainder = step.effect - (step.factor * weights).sum(1)
        weights[formulas, step.pivots] += remainder / np.where(diagonal > 0, diagonal, 1)
    return target_mean[:, 0] - (weights * x_mean).sum(1), weights.T
