"""Fixed steps from a dataset's rows to finite model inputs, fitted on training rows alone."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from treetune.inputs.dataset import Examples
from treetune.inputs.preparing.relevance import group_sums, target_matrix
from treetune.inputs.problem import Problem
from treetune.models.settings.dense_layout import N_VALUES, DenseLayout

MISSING_RANK = -0.25
_N_KNOTS = 48
_SOFT_LIMIT = 3.0
_PRIOR_ROWS = 10
_COMMON_ROWS, _COMMON_SHARE = 4, 0.7


class Encoder(nn.Module, ABC):
    """Holds buffers only, so its output can be computed once for all epochs."""

    worth_caching = True
    keeps_units = False
    """Whether the tree takes and gives targets in the user's units, in float64."""

    @abstractmethod
    def fit(self, training: Examples) -> None: ...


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
        for place, values in enumerate(x.T):
            values = values[~np.isnan(values)]
            if not len(values):
                continue
            # Quantiles of the distinct values keep some detail in a column that is mostly one value.
            levels = np.linspace(0, 1, _N_KNOTS // 2)
            both = [np.quantile(sample, levels, method="nearest") for sample in (values, np.unique(values))]
            knots = torch.from_numpy(np.unique(both))
            self.starts[place, : len(knots) - 1] = knots[:-1]
            self.widths[place, : len(knots) - 1] = knots.diff().clamp(min=1e-30)
            self.n_pieces[place] = max(len(knots) - 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return (x[..., None] - self.starts).div_(self.widths).clamp_(0, 1).sum(-1) / self.n_pieces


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
        for place, column in enumerate(x.T):
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            common = np.argsort(-counts, kind="stable")[: min(N_VALUES, (counts >= _COMMON_ROWS).sum())]
            if counts[common].sum() > _COMMON_SHARE * counts.sum():
                self.values[place, : len(common)] = torch.from_numpy(values[common])

    def forward(self, x: Tensor) -> Tensor:
        return ((x[..., None] == self.values) * self.places).sum(-1) + self.first_codes


class CategoryTable(nn.Module):
    """A fitted value for each category of each column. A missing cell is a category of its own."""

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
        return torch.where(codes.isnan(), self.sizes.to(codes.dtype), codes).long() + 1 + self.offsets

    def forward(self, codes: Tensor) -> Tensor:
        return self.values[self.slots(codes)]


class DenseEncoder(Encoder):
    """For dense layers. What training never saw becomes zeros, so no untrained weight is ever used."""

    centre: Tensor
    spread: Tensor
    seen: Tensor
    hot_values: Tensor

    def __init__(self, problem: Problem, exact_values: bool = False) -> None:
        super().__init__()
        self.layout = layout = DenseLayout.of(problem)
        self.common = CommonValues(len(layout.numbers)) if exact_values else None
        self.ranks = QuantileRanks(len(layout.numbers))
        self.codes = CategoryTable([problem.features[place].n_categories for place in layout.embedded])
        self._hot_columns = layout.flagged + [place for place, _ in layout.one_hot]
        hot_values = [torch.inf] * len(layout.flagged) + [
            code if code < problem.features[place].n_categories else torch.inf for place, code in layout.one_hot
        ]
        self.register_buffer("hot_values", torch.tensor(hot_values, dtype=torch.float32), persistent=False)
        self.register_buffer("seen", torch.ones(len(hot_values)))
        self.register_buffer("centre", torch.zeros(len(layout.numbers)))
        self.register_buffer("spread", torch.ones(len(layout.numbers)))

    def fit(self, training: Examples) -> None:
        numbers = training.x[:, self.layout.numbers]
        self.ranks.fit(numbers)
        if self.common is not None:
            self.common.fit(numbers)
        for place, values in enumerate(numbers.T):
            values = values[~np.isnan(values)].astype(np.float64)
            if len(values):
                low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
                self.centre[place] = median
                self.spread[place] = max((high - low) or values.std() or np.inf, 1e-30)
        x = torch.from_numpy(training.x)
        self.seen.copy_(self._indicators(x).any(0))
        slots = self.codes.slots(x[:, self.layout.embedded]).unique()
        self.codes.values[slots] = slots.float()

    def forward(self, x: Tensor) -> Tensor:
        numbers = x[:, self.layout.numbers]
        values = [] if self.common is None else [self.common(numbers)]
        numbers = torch.where(numbers.isnan(), self.centre, numbers)
        scaled = ((numbers - self.centre) / self.spread).clamp(-1e6, 1e6)
        squashed = scaled * torch.rsqrt(1 + (scaled / _SOFT_LIMIT).square())
        indicators = self._indicators(x) * self.seen
        codes = self.codes(x[:, self.layout.embedded])
        return torch.cat([squashed, self.ranks(numbers), indicators, codes, *values], 1)

    def _indicators(self, x: Tensor) -> Tensor:
        cells = x[:, self._hot_columns]
        return torch.where(cells.isnan(), torch.inf, cells) == self.hot_values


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
        self.missing.copy_(torch.from_numpy(np.where(np.isnan(numbers).any(0), MISSING_RANK, 0.5)))
        targets = target_matrix(training.y)
        table = self.positions
        codes = table.slots(torch.from_numpy(training.x[:, self._categories])) - table.offsets
        for column, offset, size in zip(codes.T.numpy(), table.offsets, table.sizes + 2, strict=True):
            table.values[offset : offset + size] = torch.from_numpy(_positions(column, targets, int(size)))

    def forward(self, x: Tensor) -> Tensor:
        numbers = x[:, self._numbers]
        ranks = torch.where(numbers.isnan(), self.missing, self.ranks(numbers))
        return torch.cat([ranks, self.positions(x[:, self._categories])], 1)[:, self._order]


def _positions(codes: np.ndarray, targets: np.ndarray, n_codes: int) -> np.ndarray:
    """Seen codes evenly spread in order of their mean target's main direction; unseen ones at no effect."""
    counts = np.bincount(codes, minlength=n_codes)
    means = group_sums(codes, targets, n_codes) / (counts + _PRIOR_ROWS)[:, None]
    direction = np.linalg.svd(means * np.sqrt(counts)[:, None], full_matrices=False)[2][0]
    effects = means @ direction
    seen = np.flatnonzero(counts)
    seen = seen[np.argsort(effects[seen], kind="stable")]
    spread = np.linspace(0, 1, len(seen))
    positions = np.full(n_codes, np.interp(0.0, effects[seen], spread))
    positions[seen] = spread
    return positions
