"""Fixed steps from a dataset's rows to finite model inputs, fitted on training rows alone."""

import numpy as np
import torch
from torch import Tensor, nn

from treetune.inputs.dataset import Examples
from treetune.inputs.preparing.relevance import target_matrix
from treetune.inputs.problem import Problem
from treetune.models.settings.dense_layout import N_VALUES, DenseLayout
from treetune.models.tabular.category_order import category_positions
from treetune.models.training.encoder import Encoder

MISSING_RANK = -0.25
_MISSING_CODE = torch.inf  # stands in for NaN, which equals nothing
_N_KNOTS = 48
_SOFT_LIMIT = 3.0
_COMMON_ROWS = 4
_COMMON_SHARE = 0.7


def unsquashed(squashed: Tensor, farthest: float) -> Tensor:
    """Undo the soft limit on `DenseEncoder`'s scaled numbers, as far as `farthest` from 0."""
    limit = farthest / (1 + (farthest / _SOFT_LIMIT) ** 2) ** 0.5
    clamped = squashed.clamp(-limit, limit)
    return clamped * torch.rsqrt(1 - (clamped / _SOFT_LIMIT).square())


class QuantileRanks(nn.Module):
    """A rising, piecewise-linear map of each column onto [0, 1]. NaN stays NaN."""

    starts: Tensor
    widths: Tensor
    n_pieces: Tensor

    def __init__(self, n_columns: int) -> None:
        super().__init__()
        self.register_buffer("starts", torch.full((n_columns, _N_KNOTS), 1e35))
        self.register_buffer("widths", torch.ones(n_columns, _N_KNOTS))
        self.register_buffer("n_pieces", torch.ones(n_columns))

    def fit(self, x: np.ndarray) -> None:
        """Put the knots at the quantiles of each column of `x`."""
        for place, column in enumerate(x.T):
            values = column[~np.isnan(column)]
            if not len(values):
                continue
            # Quantiles of the distinct values keep some detail in a column that is mostly one value.
            levels = np.linspace(0, 1, _N_KNOTS // 2)
            of_rows = np.quantile(values, levels, method="nearest")
            of_distinct = np.quantile(np.unique(values), levels, method="nearest")
            knots = torch.from_numpy(np.unique([of_rows, of_distinct]))
            self.starts[place, : len(knots) - 1] = knots[:-1]
            self.widths[place, : len(knots) - 1] = knots.diff().clamp(min=1e-30)
            self.n_pieces[place] = max(len(knots) - 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Return the rank of each cell. [B, columns] -> [B, columns]"""
        covered = (x[..., None] - self.starts).div_(self.widths).clamp_min_(0).clamp_max_(1)  # clamp_ has no vmap
        return covered.sum(-1) / self.n_pieces


class CommonValues(nn.Module):
    """A code for each of a number's commonest values, and one for all its others, if those few fill most rows."""

    values: Tensor
    first_codes: Tensor
    places: Tensor

    def __init__(self, n_columns: int) -> None:
        super().__init__()
        self.register_buffer("values", torch.full((n_columns, N_VALUES), torch.inf))
        self.register_buffer("first_codes", torch.arange(n_columns) * (N_VALUES + 1.0), persistent=False)
        self.register_buffer("places", torch.arange(1.0, N_VALUES + 1), persistent=False)

    def fit(self, x: np.ndarray) -> None:
        """Find the common values of each column of `x`."""
        for place, column in enumerate(x.T):
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            n_common = min(N_VALUES, (counts >= _COMMON_ROWS).sum())
            common = np.argsort(-counts, kind="stable")[:n_common]
            if counts[common].sum() > _COMMON_SHARE * counts.sum():
                self.values[place, : len(common)] = torch.from_numpy(values[common])

    def forward(self, x: Tensor) -> Tensor:
        """Return the code of each cell. No two columns share a code. [B, columns] -> [B, columns]"""
        return ((x[..., None] == self.values) * self.places).sum(-1) + self.first_codes


class CategoryTable(nn.Module):
    """A fitted value for each category of each column. A missing cell is a category of its own.

    Args:
        sizes: How many categories each column has.
    """

    sizes: Tensor
    offsets: Tensor
    values: Tensor

    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        # A column's slots: new, then its categories, then missing.
        offsets = np.cumsum([0, *(size + 2 for size in sizes)])
        self.register_buffer("sizes", torch.tensor(sizes, dtype=torch.long), persistent=False)
        self.register_buffer("offsets", torch.tensor(offsets[:-1], dtype=torch.long), persistent=False)
        self.register_buffer("values", torch.zeros(int(offsets[-1])))

    def slots(self, codes: Tensor) -> Tensor:
        """Return the place in `values` of each cell, where -1 is a new category and NaN a missing one."""
        filled = torch.where(codes.isnan(), self.sizes.to(codes.dtype), codes)
        return filled.long() + 1 + self.offsets

    def forward(self, codes: Tensor) -> Tensor:
        """Return the fitted value of each cell. [B, columns] -> [B, columns]"""
        return self.values[self.slots(codes)]


class DenseEncoder(Encoder):
    """A table's rows for dense layers, laid out as `DenseLayout` says.

    What training never saw becomes zeros, so no untrained weight is ever used.

    Args:
        problem: The table's columns.
        exact_values: Whether to add a code for each number's common values.
    """

    centre: Tensor
    spread: Tensor
    seen: Tensor
    hot_values: Tensor

    def __init__(self, problem: Problem, exact_values: bool = False) -> None:
        super().__init__()
        layout = DenseLayout.of(problem)
        self.layout = layout
        self.common = CommonValues(len(layout.numbers)) if exact_values else None
        self.ranks = QuantileRanks(len(layout.numbers))
        self.codes = CategoryTable([problem.features[place].n_categories for place in layout.embedded])
        self._hot_columns = layout.flagged + [place for place, _ in layout.one_hot]
        hot_values = [_MISSING_CODE] * len(layout.flagged)
        for place, code in layout.one_hot:
            is_category = code < problem.features[place].n_categories
            hot_values.append(code if is_category else _MISSING_CODE)
        self.register_buffer("hot_values", torch.tensor(hot_values, dtype=torch.float32), persistent=False)
        self.register_buffer("seen", torch.ones(len(hot_values)))
        self.register_buffer("centre", torch.zeros(len(layout.numbers)))
        self.register_buffer("spread", torch.ones(len(layout.numbers)))

    def fit(self, training: Examples) -> None:
        numbers = training.x[:, self.layout.numbers]
        self.ranks.fit(numbers)
        if self.common is not None:
            self.common.fit(numbers)
        self._fit_scale(numbers)
        x = torch.from_numpy(training.x)
        self.seen.copy_(self._indicators(x).any(0))
        slots = self.codes.slots(x[:, self.layout.embedded]).unique()
        self.codes.values[slots] = slots.float()

    def forward(self, x: Tensor) -> Tensor:
        """Encode a batch. [B, columns] -> [B, encoded]"""
        numbers = x[:, self.layout.numbers]
        filled = torch.where(numbers.isnan(), self.centre, numbers)
        scaled = ((filled - self.centre) / self.spread).clamp(-1e6, 1e6)
        squashed = scaled * torch.rsqrt(1 + (scaled / _SOFT_LIMIT).square())
        indicators = self._indicators(x) * self.seen
        codes = self.codes(x[:, self.layout.embedded])
        parts = [squashed, self.ranks(filled), indicators, codes]
        if self.common is not None:
            parts.append(self.common(numbers))
        return torch.cat(parts, 1)

    def _fit_scale(self, numbers: np.ndarray) -> None:
        """Fit each number's median and interquartile range, or its standard deviation where that range is 0."""
        for place, column in enumerate(numbers.T):
            values = column[~np.isnan(column)].astype(np.float64)
            if len(values):
                low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
                spread = (high - low) or values.std() or np.inf  # infinity makes a constant column 0
                self.centre[place] = median
                self.spread[place] = max(spread, 1e-30)

    def _indicators(self, x: Tensor) -> Tensor:
        cells = x[:, self._hot_columns]
        return torch.where(cells.isnan(), _MISSING_CODE, cells) == self.hot_values


class RankEncoder(Encoder):
    """One position in [0, 1] for each column, so that a cut on it is a threshold or a set of categories.

    Categories are ordered by their effect on the target. A missing number lies below all others.
    """

    missing: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        sizes = [feature.n_categories for feature in problem.features]
        self._numbers = [place for place, size in enumerate(sizes) if not size]
        self._categories = [place for place, size in enumerate(sizes) if size]
        self._order = np.argsort(self._numbers + self._categories).tolist()
        self.ranks = QuantileRanks(len(self._numbers))
        self.positions = CategoryTable([sizes[place] for place in self._categories])
        self.register_buffer("missing", torch.zeros(len(self._numbers)))

    def fit(self, training: Examples) -> None:
        numbers = training.x[:, self._numbers]
        self.ranks.fit(numbers)
        has_missing = np.isnan(numbers).any(0)
        self.missing.copy_(torch.from_numpy(np.where(has_missing, MISSING_RANK, 0.5)))
        targets = target_matrix(training.y)
        table = self.positions
        codes = table.slots(torch.from_numpy(training.x[:, self._categories])) - table.offsets
        for column, offset, size in zip(codes.T.numpy(), table.offsets, table.sizes + 2, strict=True):
            positions = category_positions(column, targets, int(size))
            table.values[offset : offset + size] = torch.from_numpy(positions)

    def forward(self, x: Tensor) -> Tensor:
        """Return the position of each cell. [B, columns] -> [B, columns]"""
        numbers = x[:, self._numbers]
        ranks = torch.where(numbers.isnan(), self.missing, self.ranks(numbers))
        return torch.cat([ranks, self.positions(x[:, self._categories])], 1)[:, self._order]
