"""What to try next: each family's starters, then TPE, with more trials for the families that lead."""

import random
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import zip_longest
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from treetune.inputs.errors import InputError
from treetune.models.config import TrainingConfig
from treetune.models.family import READABLE
from treetune.models.space import Choice, Int, Params, Range
from treetune.search.drawing import draw
from treetune.search.limits import Limits
from treetune.search.plan import FamilyPlan, Plan
from treetune.search.records import TrialRecord

_RANDOM_TRIALS = 2
_SAMPLING_ATTEMPTS = 10
_FAILURES_TO_DROP_A_FAMILY = 3
_TRIALS_FOR_EACH_READABLE = 16
# A readable tree is one model, which gains more from a long trial than from a choice among short ones.
_FIRST_READABLE_TIME, _ONLY_READABLE_TIME = 0.4, 4.0
# TPE's time grows with its history, so it sees only the best trials and the latest.
_BEST_REMEMBERED, _LATEST_REMEMBERED, _MOST_REMEMBERED = 20, 40, 80


@dataclass(frozen=True)
class Proposal:
    family: str
    config: TrainingConfig
    params: dict[str, Any]
    """By "family.parameter", as are the distributions."""
    distributions: dict[str, BaseDistribution]
    time_factor: float = field(default=1.0, compare=False)
    """Its time, as a multiple of an ordinary trial's."""

    @property
    def kind(self) -> str:
        return _kind(self.family, asdict(self.config))


def _kind(family: str, config: Mapping[str, Any]) -> str:
    """A family's readable form has a space and a history of its own."""
    return f"{family}.{READABLE}" if config.get(READABLE) else family


class Sampler:
    def __init__(self, plan: Plan, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._plan, self._rng = plan, random.Random(seed)
        plans = {_kind(name, {READABLE: family is plan.readable}): family for name, family in plan.families.items()}
        self._contenders = list(plans)
        rounds = zip_longest(*([(kind, s) for s in family.starters()] for kind, family in plans.items()))
        self._aside = None
        """The readable form, if it is searched beside the contenders for the best pick."""
        if plan.readable and plan.readable not in plans.values():
            self._aside = _kind(plan.readable.family.name, {READABLE: True})
            plans[self._aside] = plan.readable
        self._models = {kind: _FamilyModel(kind, family, plan.limits, self._rng) for kind, family in plans.items()}
        self._n_begun: Counter[str] = Counter()
        self._starters = deque(starter for one_each in rounds for starter in one_each if starter)
        self._tried: list[dict[str, Any]] = []
        self._to_repeat: list[Proposal] = []
        self._repeated: list[Proposal] = []
        self._failures: dict[str, list[TrialRecord]] = defaultdict(list)

    def propose(self, records: Sequence[TrialRecord]) -> Proposal | None:
        """None if every family does nothing but fail."""
        kinds = [kind for kind in self._contenders if self._works(kind, records)]
        if not kinds:
            return None
        if self._to_repeat:
            return self._to_repeat.pop()
        proposal = self._readable_if_due(records) or self._contender(kinds, records)
        self._n_begun[proposal.kind] += 1
        return replace(proposal, time_factor=_ONLY_READABLE_TIME) if self._plan.limits.one_model else proposal

    def tell(self, proposal: Proposal, record: TrialRecord) -> None:
        failures = self._failures[proposal.kind]
        if record.state != "failed":
            failures.clear()
            self._models[proposal.kind].observe(proposal, record)
        elif not failures or record.started >= failures[-1].started + failures[-1].seconds:
            failures.append(record)  # trials that a dying node takes with it count as one

    def recall(self, trial: FrozenTrial, record: TrialRecord) -> None:
        """A trial from before the job was resumed. What failed then gets a new chance."""
        if record.state != "failed":
            self._tried.append(trial.params)
            self._n_begun[kind := _kind(record.family, record.config)] += 1
            self._models[kind].observe(trial, record)

    def repeat(self, proposal: Proposal) -> None:
        """Once, for a config that lost its worker, which need not have been its own fault."""
        if proposal not in self._repeated:
            self._repeated.append(proposal)
            self._to_repeat.append(proposal)

    def _readable_if_due(self, records: Sequence[TrialRecord]) -> Proposal | None:
        """Second, so that even a short search has one, and then now and again."""
        if self._aside is None or not self._works(self._aside, records):
            return None
        n_own = self._n_begun[self._aside] - len(self._failures[self._aside])
        if self._n_begun.total() <= _TRIALS_FOR_EACH_READABLE * n_own:
            return None
        proposal = self._models[self._aside].starter_or_sample(max(n_own - 1, 0))
        return proposal if n_own else replace(proposal, time_factor=_FIRST_READABLE_TIME)

    def _contender(self, kinds: list[str], records: Sequence[TrialRecord]) -> Proposal:
        standings = {kind: self._standing(kind, records) for kind in kinds}
        while self._starters:
            kind, params = self._starters.popleft()
            if kind not in kinds or standings[kind][0]:  # starters aim at accuracy, so after one misses the limits
                continue  # the others would too
            if (proposal := self._models[kind].fixed(params)).params not in self._tried:
                return proposal
        # Leaders get most of the trials, and no family gets none.
        ranked = sorted(kinds, key=standings.__getitem__)
        kind = self._rng.choices(ranked, weights=[1 / rank**1.5 for rank in range(1, len(ranked) + 1)])[0]
        return self._models[kind].sample()

    def _standing(self, kind: str, records: Sequence[TrialRecord]) -> tuple[float, float]:
        """The best trial's excess over the limits, and its error. A kind with no result yet leads."""
        own = (r for r in records if r.state == "complete" and _kind(r.family, r.config) == kind)
        return min(((self._plan.limits.excess(record), record.rank[0]) for record in own), default=(0.0, 0.0))

    def _works(self, kind: str, records: Sequence[TrialRecord]) -> bool:
        has_worked = any(r.state == "complete" and _kind(r.family, r.config) == kind for r in records)
        return len(self._failures[kind]) < _FAILURES_TO_DROP_A_FAMILY * (3 if has_worked else 1)


class _FamilyModel:
    """TPE over one family's space, in a study of its own that lives in memory."""

    def __init__(self, name: str, plan: FamilyPlan, limits: Limits, rng: random.Random) -> None:
        self._name, self._plan, self._limits, self._rng = name, plan, limits, rng
        self._start([])

    def starter_or_sample(self, place: int) -> Proposal:
        starters = self._plan.starters()
        return self.fixed(starters[place]) if place < len(starters) else self.sample()

    def sample(self) -> Proposal:
        for _ in range(_SAMPLING_ATTEMPTS):
            trial, params = self._ask()
            if self._plan.refusal(params) is None:
                return Proposal(self._plan.family.name, self._plan.config(params), trial.params, trial.distributions)
            self.observe(trial, None)
        starters = self._plan.starters()
        return self.fixed(starters[0] if starters else self._plan.any_feasible(self._rng))

    def fixed(self, params: Params) -> Proposal:
        self._study.enqueue_trial({f"{self._name}.{name}": value for name, value in params.items()})
        trial, params = self._ask()
        return Proposal(self._plan.family.name, self._plan.config(params), trial.params, trial.distributions)

    def observe(self, tried: Proposal | FrozenTrial, record: TrialRecord | None) -> None:
        """Without a record the config was turned down. TPE ranks it, and any beyond the limits, after the rest."""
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
            older, latest = self._history[:-_LATEST_REMEMBERED], self._history[-_LATEST_REMEMBERED:]
            older.sort(key=_rank)
            self._start(older[:_BEST_REMEMBERED] + latest)

    def _refused(self, tried: Proposal | FrozenTrial) -> dict[str, float]:
        """If it is too large then by how much, which shows the way down."""
        family, prefix = self._plan.family, f"{self._name}."
        try:
            config = family.configure({name.removeprefix(prefix): value for name, value in tried.params.items()})
        except InputError:
            return {"valid": 1.0}
        return {"valid": 1.0, **self._limits.constraints(family.least_parameters(config, self._plan.problem), 0.0)}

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


def _rank(trial: FrozenTrial) -> tuple[float, float]:
    excess = sum(max(value, 0) for value in trial.constraints.values())
    return excess, float("inf") if trial.value is None else trial.value


def _suggest(trial: optuna.Trial, family: str, name: str, options: Range) -> Any:
    name = f"{family}.{name}"
    if isinstance(options, Choice):
        return trial.suggest_categorical(name, options.options)
    if isinstance(options, Int):
        return trial.suggest_int(name, options.low, options.high, log=options.log)
    return trial.suggest_float(name, options.low, options.high, log=options.log)
