"""The paired bootstrap: every model is scored on the same resampled rows, so that the rows' luck cancels out."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from treetune.models.metrics import Array
from treetune.search.evaluation.records import Difference

_ENDS = (0.025, 0.975)
_DRAWN_VALUES = 40_000
_LEAST_DRAWN_ROWS = 500
_ALL_DRAWN_VALUES = 8_000_000
_LEAST_RESAMPLES = 400
_MOST_RESAMPLES = 1000


@dataclass(frozen=True)
class Resampled:
    """Some figures of some models.

    Args:
        figures: On all rows, [models, figures].
        draws: On each resample, [resamples, models, figures].
    """

    figures: Array
    draws: Array

    @classmethod
    def of(cls, measure: Callable[[Array], Array], rows: Array, n_outputs: int) -> Self:
        """Resample `rows`. Of very many, fewer are drawn, and the draws' spread is scaled down to that of all.

        Args:
            measure: Gives the figures on some rows.
            rows: Their indices.
            n_outputs: How many predictions a row has, which sets its cost.
        """
        rng = np.random.default_rng(0)
        size = min(len(rows), max(_DRAWN_VALUES // n_outputs, _LEAST_DRAWN_ROWS))
        n_resamples = int(np.clip(_ALL_DRAWN_VALUES // (size * n_outputs), _LEAST_RESAMPLES, _MOST_RESAMPLES))
        figures = measure(rows)
        draws = np.array([measure(rng.choice(rows, size)) for _ in range(n_resamples)])
        if size < len(rows):
            draws = figures + (draws - draws.mean(axis=0)) * math.sqrt(size / len(rows))
        return cls(figures, draws)

    def interval(self, model: int, figure: int) -> tuple[float, float]:
        """Return the 95% interval of one model's figure."""
        low, high = np.quantile(self.draws[:, model, figure], _ENDS).tolist()
        return low, high

    def difference(self, model: int, figure: int) -> Difference:
        """Return one model's figure less the first model's."""
        ends = np.quantile(self.draws[:, model, figure] - self.draws[:, 0, figure], _ENDS).tolist()
        return Difference.within(float(self.figures[model, figure] - self.figures[0, figure]), *ends)
