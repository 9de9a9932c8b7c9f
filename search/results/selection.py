"""Which trials make up each pick. Only validation predictions are looked at."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from treetune.models.base.family import Rival
from treetune.models.metrics import LEAST_PROBABILITY, ORACLE_ACCURACY, Array, Metric, accuracy, log_loss, row_losses
from treetune.models.registry import FAMILIES, family_picks
from treetune.models.training.ensemble_selection import select_ensemble
from treetune.search.job.records import TrialRecord, total_size
from treetune.search.planning.limits import Limits
from treetune.workers.predictions import Predictions, blend, true_probabilities

COMMON_PICKS = ("best", "single", "small")
"""Those that every search has. A family may declare one more."""

_SMALL_TOLERANCE = 1.02
_ENSEMBLE_CANDIDATES = 30
_SELECTION_VALUES = 200_000
_SELECTION_ROWS = 50_000
_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Selection:
    """The trials of one pick: all their folds as an ensemble, or the one model that stands for a trial."""

    shares: dict[int, float]
    """By trial number."""
    all_folds: bool
    scores: dict[str, float]
    """On validation rows."""


def total_latency_ms(records: Sequence[TrialRecord], all_folds: bool) -> float:
    """Add up the time that these trials' models take for one row. Each trial's first fold stands for its others."""
    return sum(record.latency_ms * (len(record.fold_sizes) if all_folds else 1) for record in records)


def single_and_small(complete: Sequence[TrialRecord], limits: Limits) -> dict[str, TrialRecord]:
    """Choose the trials of those two picks, by their names. There are none if no trial is within the limits."""
    close = close_to_the_best(complete, limits)
    return {"single": close[0], "small": min(close, key=lambda record: record.params)} if close else {}


def picked_alone(complete: Sequence[TrialRecord], limits: Limits) -> list[TrialRecord]:
    """List the trials of `single` and `small`, and the most accurate one for each family's own pick."""
    own = {record.own_pick: record for record in reversed(_ranked(complete, limits)) if record.own_pick}
    return [*single_and_small(complete, limits).values(), *own.values()]


def close_to_the_best(complete: Sequence[TrialRecord], limits: Limits) -> list[TrialRecord]:
    """List, best first, the trials that could be `single` or `small`. No later trial brings another one back."""
    ranked = _ranked(complete, limits)
    return [record for record in ranked if record.rank[0] <= _SMALL_TOLERANCE * ranked[0].rank[0]]


def _ranked(complete: Sequence[TrialRecord], limits: Limits) -> list[TrialRecord]:
    return sorted((record for record in complete if not limits.excess(record)), key=lambda record: record.rank)


def select_picks(
    complete: Sequence[TrialRecord],
    predictions: Callable[[int], Predictions],
    y: Array,
    n_folds: int,
    metric: Metric,
    limits: Limits,
) -> dict[str, Selection]:
    """Choose the trials of each pick, by its name. There are none if no trial is within the limits.

    Args:
        complete: The complete trials.
        predictions: Gives a trial's validation predictions by its number.
        y: The targets of those rows.
        n_folds: How many models each trial has.
        metric: What an ensemble is judged by.
        limits: What every pick must stay within.
    """
    ranked = _ranked(complete, limits)
    if not ranked:
        return {}
    single = ranked[0]
    chosen = single_and_small(ranked, limits)
    for pick in family_picks():
        competing = [record for record in ranked if record.own_pick == pick]
        if competing:
            rivals = [_rival(record, predictions, y) for record in competing]
            chosen[pick] = competing[FAMILIES[competing[0].registered_family].choose(rivals)]
            if limits.one_model:  # the whole search was for this pick
                chosen["single"] = chosen[pick]
    alone = {name: Selection({record.number: 1.0}, False, record.scores) for name, record in chosen.items()}
    # Adding heads always helps an oracle, so under that metric there is nothing to select.
    candidates = [] if limits.one_model or metric.name == ORACLE_ACCURACY else ranked[:_ENSEMBLE_CANDIDATES]
    ensemble = _ensemble(candidates, predictions, y, n_folds, metric, limits) if candidates else None
    if ensemble is None or metric.as_error(ensemble.scores[metric.name]) > single.rank[0] * (1 + 1e-9):
        ensemble = alone["single"]
    return {"best": ensemble, **alone}


def _rival(record: TrialRecord, predictions: Callable[[int], Predictions], y: Array) -> Rival:
    return Rival(record.rank[0], record.params, record.metrics, lambda: row_losses(y, predictions(record.number)[:]))


def _ensemble(
    candidates: Sequence[TrialRecord],
    predictions: Callable[[int], Predictions],
    y: Array,
    n_folds: int,
    metric: Metric,
    limits: Limits,
) -> Selection | None:
    """Select an ensemble on a sample of the rows, and score it on all. Return None if it would be one model."""

    @cache
    def allowed(chosen: frozenset[int]) -> bool:
        members = [candidates[index] for index in chosen]
        return (
            total_size(members, all_folds=True)[0] <= limits.params
            and total_latency_ms(members, all_folds=True) <= limits.latency_ms
            and sum(member.seconds_per_row for member in members) <= limits.seconds_per_row
        )

    view, error = _view_and_error(y, predictions(candidates[0].number).shape[1], metric)
    chosen = select_ensemble([view(predictions(record.number)) for record in candidates], error, allowed)
    if len(chosen) * n_folds <= 1:
        return None
    return _scored_ensemble(
        {candidates[index].number: share for index, share in chosen.items()}, predictions, y, metric
    )


def given_selection(
    shares: dict[int, float],
    all_folds: bool,
    complete: Sequence[TrialRecord],
    predictions: Callable[[int], Predictions],
    y: Array,
    metric: Metric,
) -> Selection:
    """Score a pick whose trials are settled. The other arguments are those of `select_picks`."""
    if all_folds:
        return _scored_ensemble(shares, predictions, y, metric)
    return Selection(shares, False, next(record.scores for record in complete if record.number in shares))


def _scored_ensemble(
    shares: dict[int, float], predictions: Callable[[int], Predictions], y: Array, metric: Metric
) -> Selection:
    mean = blend((share, predictions(number)) for number, share in shares.items())
    decision = metric.decision_for(y, mean)
    scores = {metric.name: metric.scored(y, mean, decision)}
    if metric.task == "classification":
        scores["accuracy"] = accuracy(y, decision.votes(mean))
    return Selection(shares, True, scores)


def _view_and_error(
    y: Array, n_outputs: int, metric: Metric
) -> tuple[Callable[[Predictions], Array], Callable[[Array], float]]:
    """Return what to keep of a trial's predictions while an ensemble is selected, and the error of a mean of those."""
    if metric.score is log_loss:
        rows = slice(None, None, math.ceil(len(y) / _SELECTION_ROWS))
        # With a floor on each trial's probabilities, none of the many means needs one.
        return (
            lambda predicted: np.maximum(true_probabilities(y, predicted)[rows], LEAST_PROBABILITY),
            lambda probabilities: -float(np.log(probabilities).mean()),
        )
    rows = slice(None, None, math.ceil(len(y) * n_outputs / _SELECTION_VALUES))
    sampled = y[rows].copy()

    def error(predicted: Array) -> float:
        tie_break = _TIE_BREAK * log_loss(sampled, predicted) if metric.task == "classification" else 0.0
        return metric.error(sampled, predicted) + tie_break

    return lambda predicted: predicted[rows].copy(), error
