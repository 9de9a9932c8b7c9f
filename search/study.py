"""What to try next. The Optuna study is the record of every trial."""

import random
import warnings
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.trial import TrialState

from treetune.models.config import TrainingConfig
from treetune.models.space import Choice, Int, Params, Range
from treetune.search.drawing import draw
from treetune.search.plan import Plan
from treetune.search.records import TrialRecord

_RANDOM_TRIALS = 4
_SAMPLING_ATTEMPTS = 10
_FAILURES_TO_DROP_A_FAMILY = 3
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@dataclass(frozen=True)
class Proposal:
    family: str
    config: TrainingConfig
    trial: optuna.Trial


class Study:
    def __init__(self, plan: Plan, journal: BaseJournalBackend, seed: int) -> None:
        self._plan = plan
        self._rng = random.Random(seed)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            # Parameters are modelled one by one, as each family's and many a loss's own are seldom drawn together.
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, multivariate=False)
        self._study = optuna.create_study(storage=JournalStorage(journal), study_name="job", sampler=sampler)
        rounds = zip_longest(*([(name, s) for s in family.starters()] for name, family in plan.families.items()))
        self._starters = deque(starter for one_each in rounds for starter in one_each if starter)

    def propose(self, records: Sequence[TrialRecord]) -> Proposal | None:
        """None if every family does nothing but fail."""
        families = self._working_families(records)
        if not families:
            return None
        while self._starters:
            family, params = self._starters.popleft()
            if family in families:
                return self._fixed(family, params)
        family = self._choose_family(families, records)
        plan = self._plan.families[family]
        for _ in range(_SAMPLING_ATTEMPTS):
            trial = self._study.ask()
            params = draw(plan.space, partial(_suggest, trial, family))
            if plan.refusal(params) is None:
                return Proposal(family, plan.config(params), trial)
            self._study.tell(trial, state=TrialState.PRUNED)  # ranks last, which steers the sampler away
        starters = plan.starters()
        return self._fixed(family, starters[0] if starters else plan.any_feasible(self._rng))

    def tell(self, proposal: Proposal, record: TrialRecord) -> None:
        proposal.trial.set_user_attr("record", record.model_dump())
        if record.state == "pruned" and record.error is not None:
            proposal.trial.report(record.error, step=0)
        value = record.error if record.state == "complete" else None
        self._study.tell(proposal.trial, value, _STATES[record.state])

    def _fixed(self, family: str, params: Params) -> Proposal:
        plan = self._plan.families[family]
        self._study.enqueue_trial({f"{family}.{name}": value for name, value in params.items()})
        trial = self._study.ask()
        return Proposal(family, plan.config(draw(plan.space, partial(_suggest, trial, family))), trial)

    def _working_families(self, records: Sequence[TrialRecord]) -> list[str]:
        def works(family: str) -> bool:
            states = [record.state for record in records if record.family == family]
            return "complete" in states or states.count("failed") < _FAILURES_TO_DROP_A_FAMILY

        return [family for family in self._plan.families if works(family)]

    def _choose_family(self, families: list[str], records: Sequence[TrialRecord]) -> str:
        """Leaders get most of the trials, and no family gets none."""

        def best_error(family: str) -> float:
            return min((r.rank[0] for r in records if r.family == family and r.state == "complete"), default=0.0)

        ranked = sorted(families, key=best_error)
        return self._rng.choices(ranked, weights=[1 / rank**1.5 for rank in range(1, len(ranked) + 1)])[0]


def _suggest(trial: optuna.Trial, family: str, name: str, options: Range) -> Any:
    name = f"{family}.{name}"
    if isinstance(options, Choice):
        return trial.suggest_categorical(name, options.options)
    if isinstance(options, Int):
        return trial.suggest_int(name, options.low, options.high, log=options.log)
    return trial.suggest_float(name, options.low, options.high, log=options.log)
