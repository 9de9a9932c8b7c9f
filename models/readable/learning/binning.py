"""The rows in the form that the search for splits works on: numbers in the user's units, and bins.

A column is one of the user's inputs. A feature is a column put into at most `N_BINS` bins.
"""

import copy
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

from treetune.inputs.problem import Problem
from treetune.models.tabular.decimals import shortest_within

Floats = NDArray[np.float64]
Index = NDArray[np.intp]
Mask = NDArray[np.bool_]

N_BINS = 64

# The bins of a column of categories. Rare and new categories share the first.
OTHER_BIN = 0
MISSING_BIN = 1
FIRST_CATEGORY_BIN = 2

_MAX_COLUMNS = 96
_N_QUANTILE_CUTS = 47
_N_EVEN_CUTS = 16
_CUT_SLACK = 0.3  # how far a cut may move to reach a short number, as a share of the distance between quantiles


@dataclass(frozen=True)
class BinnedFeature:
    """One way to bin a column. A column of numbers with missing cells has two: a "number" and a "missing"."""

    column: int
    kind: Literal["number", "missing", "category"]
    cuts: tuple[float, ...] = ()
    """For a number: the upper end of each bin but the last."""
    codes: tuple[int, ...] = ()
    """For a category: the one in each bin from `FIRST_CATEGORY_BIN` on."""


@dataclass(frozen=True, eq=False)
class BinCondition:
    """A yes or no about one feature, given as the bins in which it holds."""

    feature: int
    holds: Mask
    """[bins]"""


Term = int | BinCondition
"""What a weight multiplies: the number of the feature with this index, or a condition counted as 1 or 0."""


class BinnedData:
    """All rows of a fit, binned. The features that are numbers come first.

    Args:
        x: [rows, columns], in this order: real training rows, made-up training rows, validation rows.
        n_real: How many are real training rows. They alone set the bins.
        n_training: How many are training rows, real or made up.
        problem: Says which columns are categories, and which are worth keeping.

    Attributes:
        training: The indices of the training rows.
        validation: The indices of the validation rows.
        fills: What a missing number counts as, by column.
        numbers: [rows, n_numbers], with missing cells filled.
        features: What each column of `bins` stands for.
        bins: [rows, features]
        is_category: [features]
        directions: [features], the `Feature.monotone` of a number and otherwise 0.
    """

    def __init__(self, x: NDArray[np.float32], n_real: int, n_training: int, problem: Problem) -> None:
        self.training = np.arange(n_training)
        self.validation = np.arange(n_training, len(x))
        self._n_real = n_real

        columns = _most_relevant_columns(problem)
        number_columns = [column for column in columns if not problem.features[column].n_categories]
        self.fills = {column: _short_median(x[:n_real, column]) for column in number_columns}
        self.n_numbers = len(number_columns)
        self.numbers: Floats = np.empty((len(x), self.n_numbers))

        binned: list[tuple[BinnedFeature, NDArray[Any]]] = []
        for feature, column in enumerate(number_columns):
            values = np.where(np.isnan(x[:, column]), np.float32(self.fills[column]), x[:, column])
            self.numbers[:, feature] = values
            binned.append(_bin_numbers(column, values, n_real))
        for column in columns:
            n_categories = problem.features[column].n_categories
            if n_categories:
                binned.append(_bin_categories(column, x[:, column], n_real, n_categories))
            elif np.isnan(x[:n_real, column]).any():
                binned.append((BinnedFeature(column, "missing"), np.isnan(x[:, column])))
        self.features = [feature for feature, _ in binned]
        self.bins = np.column_stack([bins.astype(np.uint8) for _, bins in binned])
        self.is_category = np.array([feature.kind == "category" for feature in self.features])
        self.directions = np.zeros(len(self.features))
        self.directions[: self.n_numbers] = [problem.features[column].monotone for column in number_columns]

    def without_monotone(self) -> "BinnedData":
        """Return the same rows without the numbers of monotone columns. Whether such a cell is missing stays."""
        if not self.directions.any():
            return self
        kept = np.flatnonzero(self.directions == 0)
        rest = copy.copy(self)
        rest.numbers = self.numbers.take(kept[kept < self.n_numbers], axis=1)
        rest.n_numbers = rest.numbers.shape[1]
        rest.features = [self.features[feature] for feature in kept]
        rest.bins = self.bins.take(kept, axis=1)
        rest.is_category = self.is_category[kept]
        rest.directions = self.directions[kept]
        return rest

    def count_real(self, rows: Index) -> int:
        """Count the real training rows among `rows`, which must be in rising order."""
        return int(rows.searchsorted(self._n_real))

    def holds(self, condition: BinCondition, rows: Index) -> Mask:
        """Say for each of `rows` whether the condition holds."""
        return condition.holds.take(self.bins[:, condition.feature][rows])

    def values(self, terms: tuple[Term, ...], rows: Index) -> Floats:
        """Return the value of each term in each of `rows`, as [terms, rows]."""
        values = [
            self.holds(term, rows) if isinstance(term, BinCondition) else self.numbers[:, term][rows] for term in terms
        ]
        return np.array(values, dtype=np.float64).reshape(len(terms), len(rows))

    def flat_bins(self, rows: Index) -> Index:
        """Return each cell's bin as an index into the flattened histogram of all features, as [rows, features]."""
        flat_bins: Index = self.bins.take(rows, axis=0) + N_BINS * np.arange(len(self.features))
        return flat_bins

    def histogram(self, flat_bins: Index, weights: Floats | None = None) -> Floats:
        """Count the rows in each bin, or sum their `weights`, as [features, bins]."""
        cell_weights = None if weights is None else weights.repeat(len(self.features))
        sums = np.bincount(flat_bins.ravel(), cell_weights, len(self.features) * N_BINS)
        return sums.reshape(-1, N_BINS).astype(np.float64)

    def histograms(self, rows: Index, values: Floats) -> Floats:
        """Sum each column of `values`, which is [rows, values], in each bin. Return [features, bins, values]."""
        n_features = len(self.features)
        cells = (self.bins.take(rows, axis=0) + N_BINS * np.arange(n_features, dtype=np.int32)).ravel()
        starts = n_features * np.arange(len(rows) + 1, dtype=np.int32)
        membership = csc_array((np.ones(len(cells)), cells, starts), shape=(n_features * N_BINS, len(rows)))
        return np.asarray(membership @ values).reshape(n_features, N_BINS, -1)


def _most_relevant_columns(problem: Problem) -> list[int]:
    """Return the columns that say most about the target, in the table's order."""
    ranked = sorted(range(len(problem.features)), key=lambda column: -problem.features[column].relevance)
    return sorted(ranked[:_MAX_COLUMNS])


def _short_median(values: NDArray[np.float32]) -> float:
    """Return a number with few digits near the median of the values that are not missing."""
    present = values[~np.isnan(values)]
    if not len(present):
        return 0.0
    low, high = np.quantile(present, [0.48, 0.52], method="nearest")
    return shortest_within(_as_written(low), _as_written(high))


def _bin_numbers(column: int, values: NDArray[np.float32], n_real: int) -> tuple[BinnedFeature, NDArray[Any]]:
    cuts = _cuts(values[:n_real])
    return BinnedFeature(column, "number", cuts=cuts), np.searchsorted(np.array(cuts, np.float32), values)


def _cuts(values: NDArray[np.float32]) -> tuple[float, ...]:
    """Choose short numbers to cut at: between all neighbours if there are few values, otherwise near quantiles."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > N_BINS:
        earliest = _cut_positions(counts, -_CUT_SLACK)
        latest = _cut_positions(counts, _CUT_SLACK)
    else:
        earliest = latest = np.arange(len(distinct) - 1)
    cuts = set()
    for below, above in zip(earliest, np.minimum(latest + 1, len(distinct) - 1), strict=True):
        low = _as_written(distinct[below])
        high = _as_written(distinct[above])
        cuts.add(shortest_within(low, high - (high - low) / 100))  # `high` itself must stay above the cut
    return tuple(sorted(cuts))


def _cut_positions(counts: Index, shift: float) -> Index:
    """Return the distinct values to cut after, by index, each moved by `shift` times the distance between quantiles."""
    ranks = np.linspace(0, int(counts.sum()), _N_QUANTILE_CUTS + 2)[1:-1]
    at_quantiles = np.searchsorted(counts.cumsum(), ranks + shift * ranks[0])
    # Cuts spread over the distinct values keep some detail in a column that is mostly one value.
    even = np.linspace(0, len(counts) - 1, _N_EVEN_CUTS + 2)[1:-1].astype(np.intp)
    return np.concatenate([at_quantiles, even + int(shift * even[0] / 3)])


def _as_written(value: np.float32) -> float:
    """Return the decimal that a float32 stands for: 0.3, and not 0.30000001."""
    return float(str(value))


def _bin_categories(
    column: int, codes: NDArray[np.float32], n_real: int, n_categories: int
) -> tuple[BinnedFeature, NDArray[Any]]:
    """Give each of the commonest categories a bin of its own."""
    # The slots are each category, then missing, then new. A new category's code is -1, which indexes the last.
    n_slots = n_categories + 2
    slots = np.where(np.isnan(codes), n_categories, codes).astype(np.intp)
    counts = np.bincount(slots[:n_real] % n_slots, minlength=n_categories)[:n_categories]
    commonest = np.argsort(-counts, kind="stable")[: N_BINS - FIRST_CATEGORY_BIN]
    bin_of_slot = np.full(n_slots, OTHER_BIN)
    bin_of_slot[commonest] = FIRST_CATEGORY_BIN + np.arange(len(commonest))
    bin_of_slot[n_categories] = MISSING_BIN
    return BinnedFeature(column, "category", codes=tuple(commonest.tolist())), bin_of_slot[slots]
