"""A small model of how large a regression's error is: a typical size, times a factor for each of a few columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.problem import Problem

PREDICTION = -1
"""Stands for a column, in the factor that goes by the prediction itself."""
_MOST_COLUMNS = 30
_MOST_CATEGORIES = 256
_MOST_BINS = 12
_ROWS_A_BIN = 60
_SWEEPS = 2
_WILDEST_ERROR = 6.0  # times the expected one
_LEAST_EVIDENCE = 2.5  # standard deviations of the F statistic
_LEAST_FACTOR = 0.1


@dataclass(frozen=True)
class Factor:
    """What each bin of one column multiplies the expected error by.

    Args:
        column: Its place in the input matrix, or `PREDICTION`.
        edges: Between the bins of values. A category's codes are binned like numbers.
        factors: One for each of those bins, and a last one for a gap.
    """

    column: int
    edges: tuple[float, ...]
    factors: tuple[float, ...] = ()

    def bins_of(self, x: NDArray[Any], predicted: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return each row's index into `factors`."""
        values = predicted if self.column == PREDICTION else x[:, self.column]
        return np.where(np.isnan(values), len(self.edges) + 1, np.searchsorted(self.edges, values))


@dataclass(frozen=True)
class Spread:
    """A row's expected absolute error is `typical` times each of its factors."""

    typical: float
    factors: tuple[Factor, ...]

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Rebuild what `dataclasses.asdict` turned into `fields`."""
        factors = (Factor(each["column"], tuple(each["edges"]), tuple(each["factors"])) for each in fields["factors"])
        return cls(fields["typical"], tuple(factors))

    @classmethod
    def mean_of(cls, spreads: Sequence[Self]) -> Self:
        """Return the geometric mean of several."""
        power = 1 / len(spreads)
        factors = [
            replace(factor, factors=tuple(value**power for value in factor.factors))
            for spread in spreads
            for factor in spread.factors
        ]
        return cls(math.prod(spread.typical**power for spread in spreads), tuple(factors))

    def of(self, x: NDArray[Any], predicted: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each row's expected error."""
        expected = np.full(len(predicted), self.typical)
        for factor in self.factors:
            expected *= np.array(factor.factors)[factor.bins_of(x, predicted)]
        return expected


def fit_spread(
    problem: Problem, x: NDArray[Any], predicted: NDArray[np.float64], errors: NDArray[np.float64]
) -> Spread:
    """Fit the factors in turn to absolute errors. Only columns in whose bins the errors clearly differ get one."""
    typical = max(float(errors.mean()), 1e-300)
    candidates = _binnings(problem, x, predicted)
    bins = [factor.bins_of(x, predicted) for factor in candidates]
    tables = [np.ones(len(factor.edges) + 2) for factor in candidates]
    expected = np.full(len(errors), typical)
    for _ in range(_SWEEPS):
        for own_bins, table in zip(bins, tables, strict=True):
            ratios = np.minimum(errors / expected, _WILDEST_ERROR) * table[own_bins]
            expected /= table[own_bins]
            table[:] = _shrunken_means(ratios, own_bins, len(table))
            expected *= table[own_bins]
    pairs = zip(candidates, tables, strict=True)
    return Spread(
        typical, tuple(replace(each, factors=tuple(table.tolist())) for each, table in pairs if np.ptp(table))
    )


def _binnings(problem: Problem, x: NDArray[Any], predicted: NDArray[np.float64]) -> list[Factor]:
    n_bins = int(np.clip(len(predicted) // _ROWS_A_BIN, 2, _MOST_BINS))

    def quantile_edges(values: NDArray[Any]) -> tuple[float, ...]:
        present = values[~np.isnan(values)]
        edges = np.quantile(present, np.arange(1, n_bins) / n_bins) if len(present) else []
        return tuple(np.unique(edges).tolist())

    factors = [Factor(PREDICTION, quantile_edges(predicted))]
    by_relevance = sorted(enumerate(problem.features), key=lambda entry: -entry[1].relevance)
    for place, feature in by_relevance[:_MOST_COLUMNS]:
        if not feature.n_categories:
            factors.append(Factor(place, quantile_edges(x[:, place])))
        elif feature.n_categories <= _MOST_CATEGORIES:
            factors.append(Factor(place, tuple(code - 0.5 for code in range(feature.n_categories))))
    return factors


def _shrunken_means(ratios: NDArray[np.float64], bins: NDArray[np.intp], n_bins: int) -> NDArray[np.float64]:
    """Return each bin's mean over that of all, drawn towards 1 by empirical Bayes. Without evidence, all are 1."""
    counts = np.bincount(bins, minlength=n_bins)
    freedom = np.count_nonzero(counts) - 1
    if not freedom or not ratios.std():
        return np.ones(n_bins)
    relative = ratios / ratios.mean()
    sums = np.bincount(bins, relative, n_bins)
    f_statistic = float((np.square(sums - counts) / np.maximum(counts, 1)).sum() / freedom / relative.var())
    if f_statistic < 1 + _LEAST_EVIDENCE * math.sqrt(2 / freedom):
        return np.ones(n_bins)
    prior_rows = len(bins) / (freedom + 1) / (f_statistic - 1)
    return np.asarray(np.maximum((sums + prior_rows) / (counts + prior_rows), _LEAST_FACTOR))
