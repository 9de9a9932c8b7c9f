"""What to try next: each family's starters, then TPE, with more trials for the families that lead."""

import random
import warnings
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from treetune.models.config import TrainingConfig
from treetune.models.space import Choice, Int, Params, Range
from treetune.search.drawing import draw
from treetune.search.plan import FamilyPlan, Plan
from treetune.search.records import TrialRecord

_RANDOM_TRIALS = 2
_SAMPLING_ATTEMPTS = 10
_FAILURES_TO_DROP_A_FAMILY = 3
# TPE's time grows with its history, so it sees only the best trials and the latest.
_BEST_REMEMBERED, _LATEST_REMEMBERED, _MOST_REMEMBERED = 20, 40, 80


@dataclass(frozen=True)
class Proposal:
    family: str
    config: TrainingConfig
    params: dict[str, Any]
    """By "family.parameter", as are the distributions."""
    distributions: dict[str, BaseDistribution]


class Sampler:
    def __init__(self, plan: Plan, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._plan, self._rng = plan, random.Random(seed)
        self._models = {name: _FamilyModel(name, family, self._rng) for name, family in plan.families.items()}
        rounds = zip_longest(*([(name, s) for s in family.starters()] for name, family in plan.families.items()))
        self._starters = deque(starter for one_each in rounds for starter in one_each if starter)
        self._tried: list[dict[str, Any]] = []
        self._to_repeat: list[Proposal] = []
        self._repeated: list[Proposal] = []
        self._failures: dict[str, list[TrialRecord]] = defaultdict(list)

    def propose(self, records: Sequence[TrialRecord]) -> Proposal | None:
        """None if every family does nothing but fail."""
        families = self._working_families(records)
        if not families:
            return None
        if self._to_repeat:
            return self._to_repeat.pop()
        while self._starters:
            family, params = self._starters.popleft()
            if family in families and (proposal := self._models[family].fixed(params)).params not in self._tried:
                return proposal
        return self._models[self._choose_family(families, records)].sample()

    def tell(self, proposal: Proposal, record: TrialRecord) -> None:
        failures = self._failures[record.family]
        if record.state != "failed":
            failures.clear()
            self._models[record.family].observe(proposal, record)
        elif not failures or record.started >= failures[-1].started + failures[-1].seconds:
            failures.append(record)  # trials that a dying node takes with it count as one

    def recall(self, trial: FrozenTrial, record: TrialRecord) -> None:
        """A trial from before the job was resumed. What failed then gets a new chance."""
        if record.state != "failed":
            self._tried.append(trial.params)
            self._models[record.family].observe(trial, record)

    def repeat(self, proposal: Proposal) -> None:
        """Once, for a config that lost its worker, which need not have been its own fault."""
        if proposal not in self._repeated:
            self._repeated.append(proposal)
            self._to_repeat.append(proposal)

    def _working_families(self, records: Sequence[TrialRecord]) -> list[str]:
        def works(family: str) -> bool:
            has_worked = any(record.family == family and record.state == "complete" for record in records)
            return len(self._failures[family]) < _FAILURES_TO_DROP_A_FAMILY * (3 if has_worked else 1)

        return [family for family in self._plan.families if works(family)]

    def _choose_family(self, families: list[str], records: Sequence[TrialRecord]) -> str:
        """Leaders get most of the trials, and no family gets none."""

        def best_error(family: str) -> float:
            return min((r.rank[0] for r in records if r.family == family and r.state == "complete"), default=0.0)

        ranked = sorted(families, key=best_error)
        return self._rng.choices(ranked, weights=[1 / rank**1.5 for rank in range(1, len(ranked) + 1)])[0]


class _FamilyModel:
    """TPE over one family's space, in a study of its own that lives in memory."""

    def __init__(self, name: str, plan: FamilyPlan, rng: random.Random) -> None:
        self._name, self._plan, self._rng = name, plan, rng
        self._start([])

    def sample(self) -> Proposal:
        for _ in range(_SAMPLING_ATTEMPTS):
            trial, params = self._ask()
            if self._plan.refusal(params) is None:
                return Proposal(self._name, self._plan.config(params), trial.params, trial.distributions)
            self.observe(trial, None)
        starters = self._plan.starters()
        return self.fixed(starters[0] if starters else self._plan.any_feasible(self._rng))

    def fixed(self, params: Params) -> Proposal:
        self._study.enqueue_trial({f"{self._name}.{name}": value for name, value in params.items()})
        trial, params = self._ask()
        return Proposal(self._name, self._plan.config(params), trial.params, trial.distributions)

    def observe(self, tried: Proposal | FrozenTrial, record: TrialRecord | None) -> None:
        """Without a record the config was turned down. It then ranks last, which steers the sampler away."""
        error = record.error if record else None
        is_complete = record is not None and record.state == "complete"
        observed = optuna.trial.create_trial(
            state=TrialState.COMPLETE if is_complete else TrialState.PRUNED,
            value=error if is_complete else None,
            intermediate_values={} if is_complete or error is None else {0: error},
            params=tried.params,
            distributions=tried.distributions,
        )
        self._history.append(observed)
        self._study.add_trial(observed)
        if len(self._history) > _MOST_REMEMBERED:
            older, latest = self._history[:-_LATEST_REMEMBERED], self._history[-_LATEST_REMEMBERED:]
            older.sort(key=lambda trial: float("inf") if trial.value is None else trial.value)
            self._start(older[:_BEST_REMEMBERED] + latest)

    def _start(self, history: list[FrozenTrial]) -> None:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            # Parameters are modelled one by one, as many are drawn only with a certain loss or module.
            sampler = optuna.samplers.TPESampler(
                seed=self._rng.getrandbits(32), n_startup_trials=_RANDOM_TRIALS, multivariate=False
            )
        self._study, self._history = optuna.create_study(sampler=sampler), history
        self._study.add_trials(history)

    def _ask(self) -> tuple[FrozenTrial, Params]:
        trial = self._study.ask()
        params = draw(self._plan.space, partial(_suggest, trial, self._name))
        return self._study.tell(trial, state=TrialState.FAIL), params  # ignored, until `observe` adds its result


def _suggest(trial: optuna.Trial, family: str, name: str, options: Range) -> Any:
    name = f"{family}.{name}"
    if isinstance(options, Choice):
        return trial.suggest_categorical(name, options.options)
    if isinstance(options, Int):
        return trial.suggest_int(name, options.low, options.high, log=options.log)
    return trial.suggest_float(name, options.low, options.high, log=options.log)
