"""Whether one model's validation error is below another's by more than chance."""

import math
from dataclasses import dataclass

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.models.metrics import DEFAULT_METRICS, Array, Metric, get_metric

_MOST_BLOCKS = 20
_LEAST_BLOCKS = 4
_LEAST_BLOCK_ROWS = 8
_WILD = 2.0


@dataclass(frozen=True, eq=False)
class Errors:
    """A model's error on all validation rows, and on each of their `Blocks`."""

    overall: float
    by_block: Array

    def lead_over(self, other: "Errors") -> float:
        """Return by how many standard errors this model is ahead, or 0 if its overall error is not the lower one.

        A block with far more error than most is scaled down, so that a few wild targets cannot hide a lead.
        """
        if not self.overall < other.overall:
            return 0.0
        totals = other.by_block + self.by_block
        wildness = np.maximum(totals / max(_WILD * float(np.median(totals)), 1e-100 * totals.max(), 1e-300), 1)
        gains = (other.by_block - self.by_block) / wildness
        gain = float(gains.mean())
        spread = standard_deviation(gains)
        return gain * math.sqrt(len(gains)) / spread if spread else math.inf


def standard_deviation(errors: Array) -> float:
    """Return that of a sample, or 0 for one value. Nothing is squared, so errors of any size will do."""
    return math.hypot(*(errors - errors.mean())) / math.sqrt(max(len(errors) - 1, 1))


class Blocks:
    """A dataset's validation rows, dealt into blocks with alike targets. A weight's copies of a row stay together."""

    def __init__(self, dataset: Dataset) -> None:
        self._y = dataset.validation_targets()
        rows = dataset.pooled_validation_rows()
        distinct, places = np.unique(rows, return_inverse=True)
        self.n_rows = len(distinct)
        n_blocks = min(max(len(distinct) // _LEAST_BLOCK_ROWS, _LEAST_BLOCKS), _MOST_BLOCKS, len(distinct))
        first_target = dataset.examples.y[distinct].reshape(len(distinct), -1)[:, 0]
        ranks = first_target.argsort(kind="stable").argsort()
        self._blocks = [np.flatnonzero(ranks[places] % n_blocks == block) for block in range(n_blocks)]

    def errors(self, predicted: Array, metric: Metric) -> Errors:
        """Score predictions for the validation rows."""
        decision = metric.decision_for(self._y, predicted)
        # A user's function need not be defined on a few rows, so the task's own loss shows how steady a lead is.
        of_blocks = get_metric(DEFAULT_METRICS[metric.task]) if metric.is_custom else metric
        by_block = [of_blocks.error(self._y[rows], predicted[rows], decision) for rows in self._blocks]
        return Errors(metric.error(self._y, predicted, decision), np.array(by_block))
