"""Configs from one family's space, drawn in the light of its earlier trials."""

import math
import random
import warnings
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from treetune.inputs.errors import InputError
from treetune.models.settings.space import Choice, Int, Params, Range
from treetune.search.job.records import TrialRecord
from treetune.search.planning.drawing import draw, near
from treetune.search.planning.family_plan import FamilyPlan
from treetune.search.planning.limits import Limits
from treetune.search.sampling.proposal import Proposal

_RANDOM_TRIALS = 2
_SAMPLING_ATTEMPTS = 10
_VARIED_LEADERS = 3
# TPE's time grows with its history, so it sees only the best trials and the latest.
_BEST_REMEMBERED = 20
_LATEST_REMEMBERED = 40
_MOST_REMEMBERED = 80


class FamilySampler:
    """Draws one family's configs, with an Optuna study of its own that lives in memory.

    Args:
        plan: The family and its space.
        limits: What TPE takes as constraints.
        rng: Shared with the other families' samplers.
    """

    def __init__(self, plan: FamilyPlan, limits: Limits, rng: random.Random) -> None:
        family = plan.family
        self._plan = plan
        self._limits = limits
        self._rng = rng
        # A job's journal holds its trials' parameters under these names.
        self._prefix = f"{family.parent}.{family.name}." if family.parent else f"{family.name}."
        self._start_study([])

    def starter_or_sample(self, place: int) -> Proposal:
        """Propose the starter at `place`, or a draw of TPE once there are no more."""
        starters = self._plan.starters()
        return self.fixed(starters[place]) if place < len(starters) else self.sample()

    def vary(self) -> Proposal:
        """Propose a small change to one of the best trials, which takes a small part of the time that TPE does."""
        complete = sorted((trial for trial in self._history if trial.value is not None), key=_rank)
        for _ in range(_SAMPLING_ATTEMPTS if complete else 0):
            leader = self._unprefixed(self._rng.choice(complete[:_VARIED_LEADERS]).params)
            params = draw(self._plan.space, near(leader, self._rng))
            if params != leader and self._plan.refusal(params) is None:
                return self.fixed(params)
        return self.sample()

    def at_random(self) -> Proposal:
        """Propose an even draw from the space."""
        return self.fixed(self._plan.any_feasible(self._rng))

    def sample(self) -> Proposal:
        """Propose a draw of TPE."""
        for _ in range(_SAMPLING_ATTEMPTS):
            trial, params = self._ask()
            if self._plan.refusal(params) is None:
                return self._proposal(trial, params)
            self.observe(trial, None)
        starters = self._plan.starters()
        return self.fixed(starters[0]) if starters else self.at_random()

    def fixed(self, params: Params) -> Proposal:
        """Propose exactly `params`."""
        self._study.enqueue_trial({self._prefix + name: value for name, value in params.items()})
        return self._proposal(*self._ask())

    def observe(self, tried: Proposal | FrozenTrial, record: TrialRecord | None) -> None:
        """Add a result to TPE's history, which ranks refused configs and those beyond the limits after the rest.

        Args:
            tried: The config's parameters and their distributions.
            record: How its trial ended, or None if the family turned the config down.
        """
        error = record.error if record else None
        is_complete = record is not None and record.state == "complete"
        observed = optuna.trial.create_trial(
            state=TrialState.COMPLETE if is_complete else TrialState.PRUNED,
            value=error if is_complete else None,
            intermediate_values={} if is_complete or error is None else {0: error},
            params=tried.params,
            distributions=tried.distributions,
            constraints=self._limits.constraints(record.params, record.latency_ms) if record else self._refused(tried),
        )
        self._history.append(observed)
        self._study.add_trial(observed)
        if len(self._history) > _MOST_REMEMBERED:
            older = sorted(self._history[:-_LATEST_REMEMBERED], key=_rank)
            self._start_study(older[:_BEST_REMEMBERED] + self._history[-_LATEST_REMEMBERED:])

    def _proposal(self, trial: FrozenTrial, params: Params) -> Proposal:
        return Proposal(self._plan.family, self._plan.config(params), trial.params, trial.distributions)

    def _refused(self, tried: Proposal | FrozenTrial) -> dict[str, float]:
        """Return a refused config's constraints. If it is too large they say by how much, which shows the way down."""
        family = self._plan.family
        try:
            config = family.configure(self._unprefixed(tried.params))
        except InputError:
            return {"valid": 1.0}
        return {"valid": 1.0, **self._limits.constraints(family.least_parameters(config, self._plan.problem), 0.0)}

    def _unprefixed(self, params: Params) -> Params:
        return {name.removeprefix(self._prefix): value for name, value in params.items()}

    def _start_study(self, history: list[FrozenTrial]) -> None:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            # Parameters are modelled one by one, as many are drawn only with a certain loss or module.
            sampler = optuna.samplers.TPESampler(
                seed=self._rng.getrandbits(32), n_startup_trials=_RANDOM_TRIALS, multivariate=False
            )
        self._history = history
        self._study = optuna.create_study(sampler=sampler)
        self._study.add_trials(history)

    def _ask(self) -> tuple[FrozenTrial, Params]:
        trial = self._study.ask()
        params = draw(self._plan.space, lambda name, options: _suggest(trial, self._prefix + name, options))
        return self._study.tell(trial, state=TrialState.FAIL), params  # ignored, until `observe` adds its result


def _rank(trial: FrozenTrial) -> tuple[float, float]:
    excess = sum(max(value, 0) for value in trial.constraints.values())
    return excess, math.inf if trial.value is None else trial.value


def _suggest(trial: optuna.Trial, name: str, options: Range) -> Any:
    if isinstance(options, Choice):
        return trial.suggest_categorical(name, options.options)
    if isinstance(options, Int):
        return trial.suggest_int(name, options.low, options.high, log=options.log)
    return trial.suggest_float(name, options.low, options.high, log=options.log)
