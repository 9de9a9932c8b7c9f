"""What a sweep trains next. A round is one trial of each value, all with one seed; every trial gets the same time."""

import heapq
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial

from treetune.models.training.deadline import Deadline
from treetune.search.job.records import TrialRecord
from treetune.search.planning.budget import Budget
from treetune.search.planning.sweep_plan import SweepPlan
from treetune.search.sampling.proposal import Proposal
from treetune.workers.messages import TrialOrder

_PLANNED_SHARE = 0.85  # of the time; the rest is for starting the workers, and for scoring
_LEAST_SECONDS = 2.0
_FIRST_ROUND_GRACE_SECONDS = 15.0
_MARGIN = 1.15
_OVERHEAD_SECONDS = 0.2
_FAILURES_TO_DROP_A_VALUE = 2

# A job's journal holds these as a trial's parameters, which is all that a resumed sweep needs.
_ROUND = "sweep.round"
_PLACE = "sweep.place"
_SECONDS = "sweep.seconds"
_COUNT = IntDistribution(0, 2**31)
_DISTRIBUTIONS = {_ROUND: _COUNT, _PLACE: _COUNT, _SECONDS: FloatDistribution(0, 1e12)}


class Slot(NamedTuple):
    """A trial's round, and its value's place in the order given."""

    round: int
    place: int


class SweepRounds:
    """Stands in for the `Sampler` in a sweep, and also decides each trial's seed and time.

    The first round is run whatever the budget. Another is begun only if all of it is likely to end in time.

    Args:
        plan: The values and their configs.
        budget: The time and the number of trials to fill.
        seed: The job's, from which each round's is made.

    Attributes:
        ended: The latest trial of each slot that has had one.
        trial_seconds: The time that every trial gets, once the first has begun.
    """

    def __init__(self, plan: SweepPlan, budget: Budget, seed: int) -> None:
        self.ended: dict[Slot, TrialRecord] = {}
        self.trial_seconds: float | None = None
        self._plan = plan
        self._budget = budget
        self._seed = seed
        self._most_rounds = None if budget.trials is None else budget.trials // len(plan.values)
        self._n_rounds = 0
        self._due: list[Slot] = []
        self._began: dict[Slot, float] = {}  # of those that are running
        self._repeated: set[Slot] = set()
        self._measured_seconds: dict[int, float] = {}  # by place, like the next two
        self._failures: Counter[int] = Counter()
        self._working: set[int] = set()
        self._open_round()

    def has_room(self, deadline: Deadline) -> bool:
        """Say whether there is a trial to begin, for all to be over by `deadline`."""
        if self._due:
            return self._due[0].round == 0 or self._likely_seconds(self._due[0].place) <= deadline.seconds_left
        places = self._places_worth_a_trial()
        if not places or self._n_rounds == self._most_rounds:
            return False
        return self._seconds_to_end_of(places) <= deadline.seconds_left

    def propose(self, records: Sequence[TrialRecord]) -> Proposal:
        """Return the next trial, once `has_room` has said that there is one."""
        if self.trial_seconds is None:
            self.trial_seconds = self._even_share()
        if not self._due:
            self._open_round()
        slot = self._due.pop(0)
        self._began[slot] = time.time()
        params: dict[str, float] = {_ROUND: slot.round, _PLACE: slot.place}
        if math.isfinite(self.trial_seconds):
            params[_SECONDS] = self.trial_seconds
        distributions: dict[str, BaseDistribution] = {name: _DISTRIBUTIONS[name] for name in params}
        return Proposal(self._plan.family_plan.family, self._plan.configs[slot.place], params, distributions)

    def on_equal_terms(self, order: TrialOrder, proposal: Proposal) -> TrialOrder:
        """Give an order its round's seed, and all of the common time however late it starts."""
        assert self.trial_seconds is not None
        slot = _slot_of(proposal)
        deadline = self._budget.training_deadline(list(self.ended.values()))
        if slot.round == 0:  # a late job is of more use than one that lacks a value
            deadline = Deadline(max(deadline.at, time.time() + self.trial_seconds + _FIRST_ROUND_GRACE_SECONDS))
        seed = int(np.random.SeedSequence([self._seed, slot.round]).generate_state(1)[0])
        return replace(
            order, seed=seed, seconds=self.trial_seconds, least_seconds=self.trial_seconds, deadline=deadline
        )

    def tell(self, proposal: Proposal, record: TrialRecord) -> None:
        """Note how a proposed trial ended."""
        slot = _slot_of(proposal)
        del self._began[slot]
        self._note(slot, record)
        if record.state == "failed" and slot not in self._due:
            self._failures[slot.place] += 1
            self._measured_seconds.setdefault(slot.place, record.seconds)

    def recall(self, trial: FrozenTrial, record: TrialRecord) -> None:
        """Note a trial from before the job was resumed. One that gave no model is due again, with its own seed."""
        slot = _slot_of(trial)
        self.trial_seconds = trial.params.get(_SECONDS, math.inf)
        while self._n_rounds <= slot.round:
            self._open_round()
        self._note(slot, record)
        if record.state == "complete" and slot in self._due:
            self._due.remove(slot)

    def repeat(self, proposal: Proposal) -> None:
        """Propose once more a trial that lost its worker, which need not have been its own fault."""
        slot = _slot_of(proposal)
        if slot not in self._repeated:
            self._repeated.add(slot)
            self._due = sorted([*self._due, slot])

    def _note(self, slot: Slot, record: TrialRecord) -> None:
        self.ended[slot] = record
        if record.state == "complete":
            self._working.add(slot.place)
            self._measured_seconds[slot.place] = record.seconds

    def _open_round(self) -> None:
        self._due += [Slot(self._n_rounds, place) for place in self._places_worth_a_trial()]
        self._n_rounds += 1

    def _places_worth_a_trial(self) -> list[int]:
        places = range(len(self._plan.values))
        return [
            place for place in places if place in self._working or self._failures[place] < _FAILURES_TO_DROP_A_VALUE
        ]

    def _even_share(self) -> float:
        """Divide the time among the rounds that were asked for. With a budget alone, one round may take it all."""
        n_trials = len(self._plan.values) * (self._most_rounds or 1)
        seconds = _PLANNED_SHARE * self._budget.training_deadline([]).seconds_left
        return max(seconds / math.ceil(n_trials / self._budget.lanes), _LEAST_SECONDS)

    def _likely_seconds(self, place: int, margin: float = 1.0) -> float:
        """Return how long a value's latest trial took. One that has had none may take all its time."""
        if place in self._measured_seconds:
            return margin * self._measured_seconds[place] + _OVERHEAD_SECONDS
        return self.trial_seconds or 0.0

    def _seconds_to_end_of(self, places: Sequence[int]) -> float:
        """Estimate when a round of these values would be over, with each trial on the lane that is free first."""
        now = time.time()
        busy = [max(self._likely_seconds(slot.place, _MARGIN) + began - now, 0) for slot, began in self._began.items()]
        free_in = sorted([*busy, *[0.0] * (self._budget.lanes - len(busy))])
        for place in places:
            heapq.heapreplace(free_in, free_in[0] + self._likely_seconds(place, _MARGIN))
        return max(free_in)


def _slot_of(trial: Proposal | FrozenTrial) -> Slot:
    return Slot(trial.params[_ROUND], trial.params[_PLACE])
