"""The mean target of combinations of categories, which a greedy search chooses."""

import math
from itertools import combinations

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from treetune.inputs.dataset import Examples
from treetune.inputs.preparing.relevance import group_sums
from treetune.inputs.preparing.splits import duplicate_groups
from treetune.inputs.problem import Problem
from treetune.models.settings.derived_layout import crossable
from treetune.models.tabular.derived.cross_fitting import CrossFittedTable, FittingRows
from treetune.models.tabular.derived.means import PRIOR_ROWS, CategorySlots, fit_means

_TABLE_SIZES = (1021, 4093, 16381)  # primes, since a combination's slot is a hash
_SEARCHED_ROWS = 10_000
_SEARCHED_SCORES = 3
_MOST_CATEGORIES = 6
_RIVAL_PAIRS = 12


class Crosses(nn.Module):
    """The mean targets of each cross. `factors` [crosses, categories] hashes a cross, and is 0 where it has no part."""

    factors: Tensor
    offsets: Tensor

    def __init__(self, problem: Problem, n_crosses: int, n_scores: int) -> None:
        super().__init__()
        self.categories = CategorySlots(problem, crossable(problem))
        self._size = next((size for size in _TABLE_SIZES if size > problem.n_rows), _TABLE_SIZES[-1])
        self.table = CrossFittedTable(n_crosses * self._size, n_scores)
        self.register_buffer("factors", torch.zeros(n_crosses, len(self.categories.places), dtype=torch.long))
        self.register_buffer("offsets", torch.arange(n_crosses) * self._size, persistent=False)

    def places(self, cross: int) -> list[int]:
        """List the places of the categories that one cross combines."""
        return [place for place, factor in zip(self.categories.places, self.factors[cross], strict=True) if factor]

    def fit(self, rows: FittingRows) -> None:
        def search() -> NDArray[np.int64]:
            # The copies of a row, as weights make them, would vouch for any cross that singles it out.
            _, originals = np.unique(duplicate_groups(Examples(rows.x.numpy(), rows.targets)), return_index=True)
            sample = np.sort(originals)[:: math.ceil(len(originals) / _SEARCHED_ROWS)]
            codes = self.categories(rows.x[sample]).numpy()
            targets = rows.targets[sample, :_SEARCHED_SCORES]
            return _CrossSearch(codes, targets, self._size).run(len(self.factors))

        self.factors.copy_(torch.from_numpy(rows.remember(("crosses", len(self.factors)), search)))
        self.table.fill(fit_means(self._slots(rows.x).numpy(), len(self.table.values), rows)[..., :-1])

    def forward(self, x: Tensor, parts: Tensor | None) -> Tensor:
        """[B, columns] -> [B, crosses * scores]"""
        means: Tensor = self.table(self._slots(x), parts)
        return means.flatten(1)

    def _slots(self, x: Tensor) -> Tensor:
        hashes: Tensor = self.categories(x) @ self.factors.T
        return hashes % self._size + self.offsets


class _CrossSearch:
    """Finds, one after another, the crosses whose means explain most of what the earlier ones have left.

    A mean is judged on rows that it leaves out, so a cross that merely singles rows out gains nothing.
    """

    def __init__(self, codes: NDArray[np.int64], targets: NDArray[np.float64], size: int) -> None:
        self._size = size
        self._factors = np.random.default_rng(0).integers(1, size, size=(codes.shape[1],))
        self._hashes = np.ascontiguousarray((codes * self._factors % size).T)
        self._residuals = targets
        for category in range(codes.shape[1]):
            self._residuals = self._left_by((category,))

    def run(self, n_crosses: int) -> NDArray[np.int64]:
        """Return the factors of each cross, [crosses, categories]. Each starts from a pair of its own."""
        factors = np.zeros((n_crosses, len(self._factors)), dtype=np.int64)
        pairs: list[tuple[int, ...]] = sorted(combinations(range(len(self._factors)), 2), key=self._error)
        for own_factors in factors:
            pair = min(pairs[:_RIVAL_PAIRS], key=self._error)
            pairs.remove(pair)
            cross = self._extended(pair)
            own_factors[list(cross)] = self._factors[list(cross)]
            if self._error(cross) < np.square(self._residuals).sum():
                self._residuals = self._left_by(cross)
        return factors

    def _extended(self, cross: tuple[int, ...]) -> tuple[int, ...]:
        while len(cross) < _MOST_CATEGORIES:
            longer = [(*cross, category) for category in range(len(self._factors)) if category not in cross]
            best = min([cross, *longer], key=self._error)
            if best == cross:
                break
            cross = best
        return cross

    def _error(self, cross: tuple[int, ...]) -> float:
        return float(np.square(self._left_by(cross)).sum())

    def _left_by(self, cross: tuple[int, ...]) -> NDArray[np.float64]:
        """Return the residuals less the mean of the other rows in their slot."""
        slots = self._hashes[list(cross)].sum(0) % self._size
        others = group_sums(slots, self._residuals, self._size)[slots] - self._residuals
        n_others = np.bincount(slots)[slots, None] - 1
        return np.asarray(self._residuals - others / (n_others + PRIOR_ROWS))
