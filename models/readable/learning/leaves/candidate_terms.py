"""The terms from which every linear leaf chooses its own."""

import numpy as np

from treetune.models.readable.learning.binning import BinnedData, Floats, Index, Term
from treetune.models.readable.learning.splits.cart import cart_condition

_MAX_CONDITIONS = 48


def candidate_terms(data: BinnedData, y: Floats, rows: Index) -> tuple[Term, ...]:
    """Return all numbers, and the conditions that add most to one linear model of `y` on `rows`."""
    model = _GrowingLinearModel(y[rows])
    terms: list[Term] = list(range(data.n_numbers))
    for term in terms:
        model.add(data.values((term,), rows)[0])
    flat_bins = data.flat_bins(rows)
    counts = data.histogram(flat_bins)
    for turn in range(_MAX_CONDITIONS):
        output = turn % y.shape[1]
        condition = cart_condition(data, flat_bins, counts, model.residuals[:, output])
        if model.add(data.values((condition,), rows)[0]):
            terms.append(condition)
    return tuple(terms)


class _GrowingLinearModel:
    """The residuals of least squares, kept up to date by Gram-Schmidt as terms are added."""

    def __init__(self, y: Floats) -> None:
        self.residuals = y - y.mean(0)
        self._basis = np.full((1, len(y)), len(y) ** -0.5)  # [terms, rows], orthonormal, starting with the constant

    def add(self, values: Floats) -> bool:
        """Add a term unless the earlier ones already span it, and say whether it was added."""
        orthogonal = values - (self._basis @ values) @ self._basis
        norm = np.linalg.norm(orthogonal)
        if norm <= 1e-6 * np.linalg.norm(values):
            return False
        self._basis = np.vstack([self._basis, orthogonal / norm])
        self.residuals = self.residuals - np.outer(self._basis[-1], self._basis[-1] @ self.residuals)
        return True
