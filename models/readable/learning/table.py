"""A fold's rows in the form that the search for splits works on: numbers in the user's units, and bins."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.problem import Problem
from treetune.models.readable.decimals import shortest_within

Floats = NDArray[np.float64]
Index = NDArray[np.intp]
Mask = NDArray[np.bool_]

N_BINS = 64
OTHER_BIN, MISSING_BIN, FIRST_LEVEL_BIN = 0, 1, 2
_MAX_COLUMNS = 96
_QUANTILES = 47
_EVEN_CUTS = 16


@dataclass(frozen=True)
class View:
    """One way to bin an input column. A column of numbers that has gaps has two."""

    column: int
    kind: Literal["number", "gap", "category"]
    marks: tuple[float, ...] = ()
    """The upper end of each bin of a number but the last, or the code in each bin from `FIRST_LEVEL_BIN` on."""


@dataclass(frozen=True, eq=False)
class Test:
    """A yes or no about one column."""

    view: int
    holds: Mask
    """For each bin."""

    def negated(self) -> "Test":
        return Test(self.view, ~self.holds)


Term = int | Test
"""A view's number, or a test counted as 1 or 0."""


class Table:
    """Rows come in this order: real training rows, which alone set the bins; made-up ones; validation rows.

    The views of numbers come first.
    """

    def __init__(self, x: NDArray[np.float32], n_real: int, n_fitted: int, problem: Problem) -> None:
        self.training, self.validation, self._n_real = np.arange(n_fitted), np.arange(n_fitted, len(x)), n_real
        features = problem.features
        used = sorted(sorted(range(len(features)), key=lambda place: -features[place].relevance)[:_MAX_COLUMNS])
        numeric = [place for place in used if not features[place].n_categories]
        self.fills = {place: _typical(x[:n_real, place]) for place in numeric}
        """What a missing number counts as."""
        self.n_numbers = len(numeric)
        self.numbers: Floats = np.empty((len(x), len(numeric)))
        binned: list[tuple[View, NDArray[Any]]] = []
        for view, place in enumerate(numeric):
            values = np.where(np.isnan(x[:, place]), np.float32(self.fills[place]), x[:, place])
            self.numbers[:, view], cuts = values, _cuts(values[:n_real])
            binned.append((View(place, "number", cuts), np.searchsorted(np.array(cuts, np.float32), values)))
        for place in used:
            if features[place].n_categories:
                binned.append(_by_category(place, x[:, place], n_real, features[place].n_categories))
            elif np.isnan(x[:n_real, place]).any():
                binned.append((View(place, "gap"), np.isnan(x[:, place])))
        self.views = [view for view, _ in binned]
        self.bins = np.column_stack([bins.astype(np.uint8) for _, bins in binned])
        self.is_category = np.array([view.kind == "category" for view in self.views])

    def support(self, rows: Index) -> int:
        """How many of these rows, in rising order, are real."""
        return int(rows.searchsorted(self._n_real))

    def holds(self, test: Test, rows: Index) -> Mask:
        return test.holds.take(self.bins[:, test.view][rows])

    def values(self, terms: tuple[Term, ...], rows: Index) -> Floats:
        """[terms, rows]"""
        columns = [self.holds(t, rows) if isinstance(t, Test) else self.numbers[:, t][rows] for t in terms]
        return np.array(columns, dtype=np.float64).reshape(len(terms), len(rows))

    def slots(self, rows: Index) -> Index:
        """[rows, views]: each cell's place in a histogram of all views."""
        slots: Index = self.bins.take(rows, axis=0) + N_BINS * np.arange(len(self.views))
        return slots

    def histogram(self, slots: Index, weights: Floats | None = None) -> Floats:
        """[views, bins]"""
        repeated = None if weights is None else weights.repeat(len(self.views))
        return np.bincount(slots.ravel(), repeated, len(self.views) * N_BINS).reshape(-1, N_BINS).astype(np.float64)


def _typical(values: NDArray[np.float32]) -> float:
    present = values[~np.isnan(values)]
    if not len(present):
        return 0.0
    low, high = np.quantile(present, [0.48, 0.52], method="nearest")
    return shortest_within(*_as_written(low, high))


def _cuts(values: NDArray[np.float32]) -> tuple[float, ...]:
    """Short numbers: between all neighbours if there are few values, otherwise near quantiles."""
    distinct, counts = np.unique(values, return_counts=True)
    first = last = np.arange(len(distinct) - 1)
    if len(distinct) > N_BINS:
        levels = np.linspace(0, len(values), _QUANTILES + 2)[1:-1]
        # Cuts spread over the distinct values keep some detail in a column that is mostly one value.
        even = np.linspace(0, len(distinct) - 1, _EVEN_CUTS + 2)[1:-1].astype(np.intp)
        first, last = (
            np.concatenate(
                [np.searchsorted(counts.cumsum(), levels + slack * levels[0]), even + int(slack * even[0] / 3)]
            )
            for slack in (-0.3, 0.3)
        )
    cuts = set()
    for low, high in zip(first, np.minimum(last + 1, len(distinct) - 1), strict=True):
        start, end = _as_written(distinct[low], distinct[high])
        cuts.add(shortest_within(start, end - (end - start) / 100))
    return tuple(sorted(cuts))


def _as_written(low: np.float32, high: np.float32) -> tuple[float, float]:
    """The decimals that these stand for: 0.3, and not 0.30000001."""
    return float(str(low)), float(str(high))


def _by_category(place: int, codes: NDArray[np.float32], n_real: int, size: int) -> tuple[View, NDArray[Any]]:
    slots = np.where(np.isnan(codes), size, codes).astype(np.intp)  # a new category is -1, the last slot
    counts = np.bincount(slots[:n_real] % (size + 2), minlength=size)[:size]
    commonest = np.argsort(-counts, kind="stable")[: N_BINS - FIRST_LEVEL_BIN]
    bins = np.full(size + 2, OTHER_BIN)
    bins[commonest], bins[size] = FIRST_LEVEL_BIN + np.arange(len(commonest)), MISSING_BIN
    return View(place, "category", tuple(commonest.tolist())), bins[slots]
