"""Which trials make up each pick. Only validation predictions are looked at."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from treetune.models.ensemble import select_ensemble
from treetune.models.metrics import ORACLE_ACCURACY, Array, Metric, all_scores, log_loss
from treetune.search.records import TrialRecord, total_size

_SMALL_TOLERANCE = 1.02
_ENSEMBLE_CANDIDATES = 30
_SELECTION_VALUES = 200_000
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Limits:
    """On an ensemble."""

    params: float = math.inf
    seconds_per_row: float = math.inf


@dataclass(frozen=True)
class Selection:
    shares: dict[int, float]
    """By trial number."""
    all_folds: bool
    scores: dict[str, float]
    """On validation rows."""


def select_picks(
    complete: Sequence[TrialRecord],
    predictions: Callable[[int], Array],
    y: Array,
    n_folds: int,
    metric: Metric,
    limits: Limits,
) -> dict[str, Selection]:
    ranked = sorted(complete, key=lambda record: record.rank)
    single = ranked[0]
    close = [record for record in ranked if record.rank[0] <= _SMALL_TOLERANCE * single.rank[0]]
    small = min(close, key=lambda record: record.params)
    alone = {name: Selection({r.number: 1.0}, False, r.scores) for name, r in (("single", single), ("small", small))}
    # Adding heads always helps an oracle, so under that metric there is nothing to select.
    candidates = [] if metric.name == ORACLE_ACCURACY else ranked[:_ENSEMBLE_CANDIDATES]
    ensemble = _ensemble(candidates, predictions, y, n_folds, metric, limits) if candidates else None
    if ensemble is None or metric.as_error(ensemble.scores[metric.name]) > single.rank[0] * (1 + 1e-9):
        ensemble = alone["single"]
    return {"best": ensemble, **alone}


def _ensemble(
    candidates: Sequence[TrialRecord],
    predictions: Callable[[int], Array],
    y: Array,
    n_folds: int,
    metric: Metric,
    limits: Limits,
) -> Selection | None:
    n_values = predictions(candidates[0].number).size
    sample = slice(None, None, -(-n_values // _SELECTION_VALUES))

    def error(predicted: Array) -> float:
        tie_break = _TIE_BREAK * log_loss(y[sample], predicted) if metric.task == "classification" else 0.0
        return metric.error(y[sample], predicted) + tie_break

    def allowed(chosen: set[int]) -> bool:
        size, _ = total_size([candidates[index] for index in chosen], all_folds=True)
        quick = sum(candidates[index].seconds_per_row for index in chosen) <= limits.seconds_per_row
        return quick and size <= limits.params

    sampled = [predictions(record.number)[sample].copy() for record in candidates]
    chosen = select_ensemble(sampled, error, allowed)
    if len(chosen) * n_folds <= 1:
        return None
    shares = {candidates[index].number: share for index, share in chosen.items()}
    mean = np.sum([share * predictions(number) for number, share in shares.items()], axis=0)
    return Selection(shares, True, all_scores(metric.task, y, mean))
