"""Successive halving: many configs run a heat, and only the leaders train to the end."""

import math
from dataclasses import dataclass

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.models.metrics import DEFAULT_METRICS, ORACLE_ACCURACY, Array, Metric, get_metric
from treetune.search.job.records import TrialRecord
from treetune.search.planning.limits import Limits
from treetune.workers.messages import FIRST_FOLD_ERROR, Heat
from treetune.workers.predictions import Predictions

_PLACES_FOR_A_STARTER = 0.5
_PLACES_FOR_A_DRAW = 0.25
_MOST_WAITING = 4
_SHARES = (0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
_COMPARED_VALUES = 100_000
_LEAST_TIME = 0.7  # of what a trial would like; its schedule runs faster to fit
_CLOSE = 1.02
_MUCH_SMALLER = 0.5
_WORTH_OF_A_SMALL_MODEL = 0.002


@dataclass(frozen=True, eq=False)
class Entrant:
    """A trial that has run its heat.

    Args:
        number: The trial's.
        heat: How it did.
        seconds_to_finish: How long the rest of its training is likely to take.
        is_starter: Whether its config is one that has proved itself on other data.
    """

    number: int
    heat: Heat
    seconds_to_finish: float
    is_starter: bool


class Race:
    """The judge of the trials that wait after their heat.

    Where the heat is a fold and `best` may be any ensemble, a trial leads by what it adds to a running blend of the
    complete ones, set against the time that it still needs. Otherwise it leads by its own error.

    Args:
        dataset: Whose first fold the heats are validated on.
        metric: The job's.
        limits: What every pick must stay within.
    """

    def __init__(self, dataset: Dataset, metric: Metric, limits: Limits) -> None:
        self._limits = limits
        self._judges_by_gain = dataset.n_folds > 1 and limits.are_none and metric.name != ORACLE_ACCURACY
        # Accuracy and its like move in steps, too coarse for one fold.
        self._metric = metric if metric.task == "regression" else get_metric(DEFAULT_METRICS[metric.task])
        y = dataset.validation_targets()
        self._stride = math.ceil(len(y) * dataset.problem.n_outputs / _COMPARED_VALUES)
        self._y = y[:: self._stride]
        self._blend: Array | None = None
        self._complete: list[TrialRecord] = []
        self._waiting: list[Entrant] = []
        self._merits: dict[int, float] = {}
        self._places = 0.0

    def add_complete(self, record: TrialRecord, predictions: Predictions) -> None:
        """Blend in a complete trial's validation predictions, as far as that lowers the error."""
        self._complete.append(record)
        sampled = predictions[:: self._stride]
        self._blend = sampled if self._blend is None else min(self._mixtures(sampled), key=self._error)
        self._merits.clear()

    def enter(self, entrant: Entrant) -> None:
        """Let a trial wait. It earns the field a part of a place among those that go on."""
        self._waiting.append(entrant)
        self._places += _PLACES_FOR_A_STARTER if entrant.is_starter else _PLACES_FOR_A_DRAW

    def promote(self, seconds_left: float) -> Entrant | None:
        """Take the leader out to go on, if a place is free or there would be no time for it after another heat."""
        in_time = [entrant for entrant in self._waiting if _LEAST_TIME * entrant.seconds_to_finish <= seconds_left]
        leader = max(in_time, key=self._merit, default=None)
        if leader is None or (self._places < 1 and seconds_left > 1.5 * leader.seconds_to_finish):
            return None
        self._places = min(max(self._places - 1, 0), 1)
        self._waiting.remove(leader)
        return leader

    def eliminate(self) -> list[Entrant]:
        """Take out the trials that would add nothing, and those behind the few that may wait."""
        ranked = sorted(self._waiting, key=self._merit, reverse=True)
        self._waiting = [entrant for entrant in ranked[:_MOST_WAITING] if self._merit(entrant) > 0]
        return ranked[len(self._waiting) :]

    def _merit(self, entrant: Entrant) -> float:
        """Return a figure that is highest for the leader, and 0 for a trial that is not worth finishing."""
        if entrant.number not in self._merits:
            self._merits[entrant.number] = self._judge(entrant)
        return self._merits[entrant.number]

    def _judge(self, entrant: Entrant) -> float:
        heat = entrant.heat
        standing = heat.standing
        if not self._judges_by_gain or self._blend is None:
            is_within_limits = max(self._limits.constraints(standing.params, standing.latency_ms).values()) <= 0
            return is_within_limits / (max(standing.error, 0) + 1e-300)
        errors = list(map(self._error, self._mixtures(heat.predictions[:: self._stride])))
        gain = 1 - min(errors) / errors[0] if errors[0] else 0.0
        worth = max(gain, _WORTH_OF_A_SMALL_MODEL * self._may_be_the_small_pick(heat))
        return worth / math.sqrt(1 + entrant.seconds_to_finish)

    def _may_be_the_small_pick(self, heat: Heat) -> bool:
        errors = [record.metrics.get(FIRST_FOLD_ERROR, math.inf) for record in self._complete]
        close = _CLOSE * min(errors)
        smallest = min(record.params for record, error in zip(self._complete, errors, strict=True) if error <= close)
        return heat.standing.error <= close and heat.standing.params <= _MUCH_SMALLER * smallest

    def _mixtures(self, predictions: Array) -> list[Array]:
        """Return the blend on the rows of `predictions`, which are the first, and then with ever more of them in it."""
        assert self._blend is not None
        blend = self._blend[: len(predictions)]
        return [blend, *(np.asarray(blend + share * (predictions - blend)) for share in _SHARES)]

    def _error(self, predictions: Array) -> float:
        return self._metric.error(self._y[: len(predictions)], predictions)
