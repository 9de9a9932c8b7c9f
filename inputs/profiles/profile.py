"""How each column's values lay in training. It is saved with a model, and holds no row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.problem import Problem

N_SLICES = 32
_SAMPLED_CELLS = 1_000_000
_LEAST_SAMPLED_ROWS = 2_000
_SLICES_A_BIN = 4


@dataclass(frozen=True)
class Marginal:
    """The values of one column of the input matrix.

    Args:
        quantiles: Of a number, as the matrix holds it: the least, the greatest, and those that part `N_SLICES` between.
        counts: The sampled rows in each bin of `bins_of`.
    """

    quantiles: tuple[float, ...]
    counts: tuple[int, ...]

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Rebuild what `dataclasses.asdict` turned into `fields`."""
        return cls(tuple(fields["quantiles"]), tuple(fields["counts"]))

    def count(self, values: NDArray[np.float32]) -> NDArray[np.intp]:
        """Count other values in the same bins."""
        return np.bincount(bins_of(values, self.quantiles), minlength=len(self.counts))


Profile = tuple[Marginal, ...]
"""One for each feature. Images, and a model of an earlier release, have none."""

GAP_BIN = 0
FIRST_CATEGORY_BIN = 2


def bins_of(values: NDArray[np.float32], quantiles: tuple[float, ...]) -> NDArray[np.intp]:
    """Bin a column: its gaps, and then either the eighths of a number, or a new category and each known one."""
    if quantiles:
        return np.where(np.isnan(values), GAP_BIN, 1 + np.searchsorted(_edges(quantiles), values))
    return np.nan_to_num(values + FIRST_CATEGORY_BIN, nan=GAP_BIN).astype(np.intp)


def _edges(quantiles: tuple[float, ...]) -> NDArray[np.float32]:
    """Return the bins' upper ends. The least value has a bin of its own if many rows share the greatest."""
    inner = np.array(quantiles[_SLICES_A_BIN:-1:_SLICES_A_BIN], dtype=np.float32)
    return np.unique(np.where(inner < np.float32(quantiles[-1]), inner, np.float32(quantiles[0])))


def profile_of(problem: Problem, x: NDArray[Any]) -> Profile:
    """Describe each feature of a table's encoded rows: its range on all of them, and the rest on a sample."""
    if not problem.features:
        return ()
    n_features = len(problem.features)
    n_rows = max(_SAMPLED_CELLS // n_features, _LEAST_SAMPLED_ROWS)
    sample = x[np.sort(np.random.default_rng(0).permutation(len(x))[:n_rows]), :n_features]
    least = np.fmin.reduce(x[:, :n_features], axis=0)
    greatest = np.fmax.reduce(x[:, :n_features], axis=0)
    marginals = []
    for place, (feature, values) in enumerate(zip(problem.features, sample.T, strict=True)):
        quantiles = () if feature.n_categories else _quantiles(values, least[place], greatest[place])
        n_bins = len(_edges(quantiles)) + 2 if quantiles else feature.n_categories + FIRST_CATEGORY_BIN
        marginals.append(Marginal(quantiles, tuple(np.bincount(bins_of(values, quantiles), minlength=n_bins).tolist())))
    return tuple(marginals)


def _quantiles(sampled: NDArray[np.float32], least: np.float32, greatest: np.float32) -> tuple[float, ...]:
    ordered = np.sort(sampled[~np.isnan(sampled)])
    inner = ordered[np.arange(1, N_SLICES) * len(ordered) // N_SLICES] if len(ordered) else [least] * (N_SLICES - 1)
    # By way of its text, a float32 keeps its few digits in JSON.
    return tuple(float(str(np.nan_to_num(value))) for value in (least, *inner, greatest))
