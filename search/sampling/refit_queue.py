"""What a refit trains next: each of a model's configs, once."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from optuna.distributions import IntDistribution
from optuna.trial import FrozenTrial

from treetune.models.training.deadline import Deadline
from treetune.search.job.records import TrialRecord
from treetune.search.planning.budget import Budget
from treetune.search.planning.refit_plan import RefitPlan
from treetune.search.sampling.proposal import Proposal
from treetune.workers.messages import TrialOrder

_PLACE = "refit.place"  # in the job's journal
_SHARE_FOR_THE_FOLDS = 0.75  # the rest is for the models of all rows
_LEAST_SECONDS = 3.0
_GRACE_SECONDS = 15.0


class RefitQueue:
    """Stands in for the `Sampler` in a refit. Every config is trained, even if that overruns the budget.

    Args:
        plan: The configs.
        budget: The time to share out.
    """

    def __init__(self, plan: RefitPlan, budget: Budget) -> None:
        self._plan = plan
        self._budget = budget
        self._due = list(range(len(plan.parts)))
        self._repeated: set[int] = set()

    def has_room(self, deadline: Deadline) -> bool:
        """Say whether there is a trial to begin."""
        return bool(self._due)

    def propose(self, records: Sequence[TrialRecord]) -> Proposal:
        """Return the next trial, once `has_room` has said that there is one."""
        place = self._due.pop(0)
        part = self._plan.parts[place]
        return Proposal(part.family, part.config, {_PLACE: place}, {_PLACE: IntDistribution(0, len(self._plan.parts))})

    def on_equal_terms(self, order: TrialOrder, proposal: Proposal) -> TrialOrder:
        """Give an order its structure, and an even share of the time that is left."""
        left = _SHARE_FOR_THE_FOLDS * self._budget.training_deadline([]).seconds_left
        seconds = max(left / math.ceil((len(self._due) + 1) / self._budget.lanes), _LEAST_SECONDS)
        deadline = Deadline(max(order.deadline.at, time.time() + seconds + _GRACE_SECONDS))
        structure = self._plan.parts[proposal.params[_PLACE]].structure
        return replace(order, seconds=seconds, deadline=deadline, structure=structure)

    def tell(self, proposal: Proposal, record: TrialRecord) -> None:
        """Learn nothing from how a trial ended."""

    def recall(self, trial: FrozenTrial, record: TrialRecord) -> None:
        """Note a trial from before the job was resumed. One that gave no model is due again."""
        if record.state == "complete":
            self._due.remove(trial.params[_PLACE])

    def repeat(self, proposal: Proposal) -> None:
        """Propose once more a trial that lost its worker, which need not have been its own fault."""
        place = proposal.params[_PLACE]
        if place not in self._repeated:
            self._repeated.add(place)
            self._due.append(place)
