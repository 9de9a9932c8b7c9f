"""The mean of a figure over seeds, with a standard error that allows for the validation rows and for the seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.models.metrics import Array, Metric
from treetune.search.results.margins import standard_deviation

_MOST_BLOCKS = 100
_LEAST_BLOCKS = 10
_SCORED_VALUES = 5_000_000  # for one trial, in all the jackknife's passes together


@dataclass(frozen=True)
class Estimate:
    """One figure of several trials that differ in their seed.

    Args:
        by_seed: Each trial's figure on all validation rows.
        row_error: The standard error of their mean from the sample of rows.
        without_blocks: Their mean with each block of rows left out in turn, if the rows' predictions are known.
    """

    by_seed: Array
    row_error: float
    without_blocks: Array | None = None

    @property
    def mean(self) -> float:
        """Over the seeds."""
        return float(self.by_seed.mean())

    @property
    def std_error(self) -> float:
        """Of `mean`. One seed shows nothing of how training varies, and then it is that of the rows alone."""
        n_seeds = len(self.by_seed)
        return math.hypot(self.row_error, standard_deviation(self.by_seed) / math.sqrt(n_seeds))

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Pair the two by seed and, if both allow it, by row. Otherwise their rows count as independent."""
        by_seed = self.by_seed - other.by_seed
        if self.without_blocks is None or other.without_blocks is None:
            return Estimate(by_seed, math.hypot(self.row_error, other.row_error))
        return jackknifed(by_seed, [self.without_blocks - other.without_blocks])


def jackknifed(by_seed: Sequence[float] | Array, without_blocks: Sequence[Array]) -> Estimate:
    """Estimate a figure from each trial's own, and from what `ValidationRows.errors_without_blocks` gave for it."""
    mean = np.mean(without_blocks, axis=0)
    return Estimate(np.asarray(by_seed), (len(mean) - 1) * standard_deviation(mean) / math.sqrt(len(mean)), mean)


class ValidationRows:
    """A job's validation rows, dealt into the blocks that a jackknife leaves out in turn.

    Args:
        dataset: Holds the rows. The copies that a weight makes of one stay in one block.
        by_folds: Whether each fold is a block, as it must be where the rows of a group are not independent.
    """

    def __init__(self, dataset: Dataset, by_folds: bool = False) -> None:
        rows = np.concatenate([dataset.validation_rows(fold) for fold in range(dataset.n_folds)])
        _, places, copies = np.unique(rows, return_inverse=True, return_counts=True)
        self.count = len(copies)
        self._y = dataset.validation_targets()
        self._effective_count = float(copies.sum() ** 2 / np.square(copies).sum())
        affordable = _SCORED_VALUES // (len(rows) * dataset.problem.n_outputs)
        n_blocks = min(max(affordable, _LEAST_BLOCKS), _MOST_BLOCKS)
        dealt = np.random.default_rng(0).permutation(self.count) % n_blocks
        self._blocks = dataset.folds[rows] if by_folds else dealt[places]

    def errors_without_blocks(self, metric: Metric, predictions: Array) -> Array:
        """Return the error of a trial's predictions, with each block left out in turn."""
        if self.count == 1:
            return np.zeros(1)
        kept = (self._blocks != block for block in np.unique(self._blocks))
        return np.array([metric.error(self._y[rows], predictions[rows]) for rows in kept])

    def share(self, by_seed: Sequence[float]) -> Estimate:
        """Estimate a share of the rows, such as an accuracy, whose variance is the binomial one."""
        mean = float(np.mean(by_seed))
        return Estimate(np.asarray(by_seed), math.sqrt(mean * (1 - mean) / self._effective_count))
