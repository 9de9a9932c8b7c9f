"""Conformal intervals of a regression, wider where its out-of-fold errors were larger."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.answers.spread import Spread, fit_spread

_EVEN_RANKS = 400
_HIGH_RANKS = 100
_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Interval:
    """What one target's intervals are made from.

    Args:
        spread: How large an error to expect of a row.
        ranks: Some places, counted from 1, among the held-out rows in the order of their `scores`. The last is all.
        scores: At each of those, the error as a multiple of the expected one.
    """

    spread: Spread
    ranks: tuple[int, ...]
    scores: tuple[float, ...]

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Rebuild what `dataclasses.asdict` turned into `fields`."""
        return cls(Spread.from_json(fields["spread"]), tuple(fields["ranks"]), tuple(fields["scores"]))

    def margins(self, x: NDArray[Any], predicted: NDArray[np.float64], coverage: float) -> NDArray[np.float64]:
        """Return how far each row's interval reaches to either side of its prediction."""
        return self._score_at(coverage) * self.spread.of(x, predicted)

    def _score_at(self, coverage: float) -> float:
        if not 0 < coverage < 1:
            raise InputError(f"--interval is a share between 0 and 1, such as 0.9, unlike {coverage:g}.")
        n_rows = self.ranks[-1]
        rank = math.ceil((n_rows + 1) * coverage - 1e-9)
        if rank > n_rows:
            most = math.floor(1e5 * n_rows / (n_rows + 1)) / 1e5
            raise InputError(
                f"This model was validated on {n_rows:,} rows, too few for an interval of {coverage:g}. "
                f"Give at most {most:g}."
            )
        return self.scores[int(np.searchsorted(self.ranks, rank))]


def calibrate_intervals(
    problem: Problem, x: NDArray[Any], rows: NDArray[np.intp], y: NDArray[np.float64], predicted: NDArray[np.float64]
) -> tuple[Interval, ...]:
    """Make each target's intervals from out-of-fold predictions.

    Each half of the rows is scored by the spread of the other, so that no row's own error has shaped its score.

    Args:
        problem: Gives the columns, of which images have none.
        x: The whole dataset's inputs.
        rows: The validation rows' indices in it. A weight's copies of a row share one.
        y: Their targets, [rows, targets].
        predicted: Their predictions, likewise.
    """
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(rows))[:_MOST_ROWS]
    in_first_half = (rng.permutation(len(x)) % 2 == 0)[rows[chosen]]
    inputs = x[rows[chosen]] if problem.features else np.empty((len(chosen), 0))
    return tuple(
        _calibrate(problem, inputs, own[chosen], np.abs(actual - own)[chosen], in_first_half)
        for actual, own in zip(y.T, predicted.T, strict=True)
    )


def _calibrate(
    problem: Problem,
    x: NDArray[Any],
    predicted: NDArray[np.float64],
    errors: NDArray[np.float64],
    in_first_half: NDArray[np.bool_],
) -> Interval:
    halves = [half for half in (in_first_half, ~in_first_half) if half.any()]
    spreads = [fit_spread(problem, x[half], predicted[half], errors[half]) for half in halves]
    scores = np.empty(len(errors))
    for half, other in zip(halves, reversed(spreads), strict=True):
        scores[half] = errors[half] / other.of(x[half], predicted[half])
    n_rows = len(scores)
    places = np.append(np.linspace(1, n_rows, _EVEN_RANKS), n_rows + 1 - np.geomspace(1, n_rows, _HIGH_RANKS))
    ranks = np.unique(places.round().astype(int))
    return Interval(Spread.mean_of(spreads), tuple(ranks.tolist()), tuple(np.sort(scores)[ranks - 1].tolist()))
