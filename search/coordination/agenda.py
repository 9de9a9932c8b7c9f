"""What a free lane does next, and for how long: a new trial, the rest of one that led its heat, or a refit."""

import statistics
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from optuna.trial import FrozenTrial

from treetune.inputs.dataset import Dataset
from treetune.models.registry import FAMILIES
from treetune.models.training.deadline import Deadline
from treetune.search.coordination.refits import Refits
from treetune.search.coordination.stints import Stint
from treetune.search.job.records import TrialRecord
from treetune.search.job.spec import JobSpec
from treetune.search.planning.budget import Budget
from treetune.search.planning.plan import Plan
from treetune.search.results.selection import close_to_the_best, picked_alone
from treetune.search.sampling.proposal import Proposal
from treetune.search.sampling.racing import Entrant, Race
from treetune.search.sampling.refit_queue import RefitQueue
from treetune.search.sampling.sampler import Sampler
from treetune.search.sampling.sweep_rounds import SweepRounds
from treetune.search.storage.study import Study
from treetune.search.storage.trial_store import StoredTrials
from treetune.workers.messages import SHORT_RUN_SHARE, Heat, TrialOrder

_FIRST_MODEL_SECONDS = 3.0
_LEADERS_KEPT = 8


class Agenda:
    """The work that a job has left, in the light of the trials that have ended.

    Args:
        spec: The job's settings.
        dataset: Its rows and folds.
        plan: What is searched.
        budget: The time and the number of trials to share out.
        study: Gives each new trial its number.
        stored: The complete trials' files.
        seed: The sampler's.

    Attributes:
        records: The trials that have ended.
        complete: Those of them that have a model.
    """

    def __init__(
        self, spec: JobSpec, dataset: Dataset, plan: Plan, budget: Budget, study: Study, stored: StoredTrials, seed: int
    ) -> None:
        self.records: list[TrialRecord] = []
        self.complete: list[TrialRecord] = []
        self.sweep = SweepRounds(plan.sweep, budget, spec.seed) if plan.sweep else None
        self._given = self.sweep or (RefitQueue(plan.refit, budget) if plan.refit else None)
        self.sampler = self._given or Sampler(plan, seed, budget.lanes)
        self.refits = Refits(stored, dataset, plan)
        self._spec = spec
        self._dataset = dataset
        self._plan = plan
        self._budget = budget
        self._study = study
        self._stored = stored
        self._race = Race(dataset, plan.metric, plan.limits) if plan.is_raced else None
        self._waiting: dict[int, Stint] = {}
        self._leaders: list[TrialRecord] = []  # the few complete trials that the deadlines depend on
        self._n_counted = 0  # towards --trials, which failed ones are not

    def add_ended(self, proposal: Proposal, record: TrialRecord) -> None:
        """Learn from a trial that has just ended."""
        self.sampler.tell(proposal, record)
        self._count(record)

    def add_recovered(self, trial: FrozenTrial, record: TrialRecord) -> None:
        """Learn from a trial of one of the job's earlier runs."""
        self.sampler.recall(trial, record)
        self._count(record)

    def has_work(self, running: Collection[Stint], n_settling: int) -> bool:
        """Say whether there is a trial or a refit to begin. The arguments are those of `next_stint`."""
        return self._has_room_for_a_trial(running, n_settling) or self._refit_due(running, n_settling) is not None

    def next_stint(self, running: Collection[Stint], n_settling: int, gpus: float) -> Stint | None:
        """Order the next piece of work, or return None if there is none unless a running one ends.

        Args:
            running: What the lanes are doing.
            n_settling: How many more trials are complete, but not yet recorded.
            gpus: The share of a GPU that the free lane has.
        """
        promoted = self._race.promote(self._search_deadline().seconds_left) if self._race else None
        if promoted:
            return self._rest_of(promoted, gpus)
        if self._is_late_for_a_heat() and (record := self._refit_due(running, n_settling)):
            return self._refit(record, gpus)
        proposal = self.sampler.propose(self.records) if self._has_room_for_a_trial(running, n_settling) else None
        if proposal:
            return self._new_trial(proposal, running, n_settling, gpus)
        record = self._refit_due(running, n_settling)
        return self._refit(record, gpus) if record else None

    def pause(self, stint: Stint, heat: Heat, seconds: float) -> None:
        """Let a trial wait after its heat, which took `seconds`."""
        assert self._race is not None
        stint.earlier_seconds = seconds
        stint.last_rung = heat.standing
        self._waiting[stint.order.number] = stint
        self._race.enter(Entrant(stint.order.number, heat, seconds * self._heats_to_finish, stint.proposal.is_starter))

    def take_eliminated(self) -> list[Stint]:
        """Return the waiting trials that will never go on, and forget them."""
        return [self._waiting.pop(entrant.number) for entrant in self._race.eliminate()] if self._race else []

    def take_waiting(self) -> list[Stint]:
        """Return all waiting trials, and end the race."""
        waiting = list(self._waiting.values())
        self._waiting.clear()
        self._race = None
        return waiting

    @property
    def _heat_share(self) -> float:
        """How much of a whole trial's work its heat is."""
        return 1 / self._dataset.n_folds if self._dataset.n_folds > 1 else SHORT_RUN_SHARE

    @property
    def _heats_to_finish(self) -> float:
        """How many times its heat's work a promoted trial has left. After a short run it begins anew."""
        return self._dataset.n_folds - 1 or 1 / SHORT_RUN_SHARE

    def _count(self, record: TrialRecord) -> None:
        self.records.append(record)
        if record.state != "failed":
            self._n_counted += 1
        if record.state == "complete":
            self.complete.append(record)
            ranked = sorted([*self._leaders, record], key=lambda each: each.rank)
            may_be_picked = close_to_the_best(ranked, self._plan.limits) + picked_alone(ranked, self._plan.limits)
            kept = {each.number for each in ranked[:_LEADERS_KEPT] + may_be_picked}
            self._leaders = [each for each in ranked if each.number in kept]
            if self._race:
                self._race.add_complete(record, self._stored.predictions(record.number))

    def _search_deadline(self) -> Deadline:
        """Return when trials must be over, so that the refits are over in time too."""
        budget = self._budget
        kept = self.refits.seconds_to_keep(self._leaders, budget.seconds, budget.lanes)
        return Deadline(budget.training_deadline(self._leaders).at - kept)

    def _allowance(self, n_settling: int, factor: float = 1.0) -> float | None:
        input_kind = self._dataset.problem.input_kind
        return self._budget.allowance(self._search_deadline(), self._n_counted + n_settling, input_kind, factor)

    def _has_room_for_a_trial(self, running: Collection[Stint], n_settling: int) -> bool:
        """Say whether the budget has room. It always has for a job with no model and none to come."""
        if self._given:
            return self._given.has_room(self._search_deadline())
        n_open = sum(not stint.is_refit for stint in running) + n_settling
        if self._spec.trials is not None and self._n_counted + n_open >= self._spec.trials:
            return False
        return not (self.complete or n_open) or self._allowance(n_settling) is not None

    def _is_late_for_a_heat(self) -> bool:
        """Say whether a typical trial that began now could not be finished, so that a refit is worth more."""
        if not (self._race and self.complete):
            return False
        return self._search_deadline().seconds_left < statistics.median(record.seconds for record in self.complete)

    def _new_trial(self, proposal: Proposal, running: Collection[Stint], n_settling: int, gpus: float) -> Stint:
        seconds = self._allowance(n_settling, proposal.time_factor) or 0.0
        order = self._order(self._study.begin(proposal), proposal, seconds, self._search_deadline(), gpus)
        if self._given:
            order = self._given.on_equal_terms(order, proposal)
        elif self._runs_a_heat(proposal, running):
            order = replace(order, is_heat=True, seconds=seconds * self._heat_share)
        elif not self.complete:
            # This may be the job's only model. Later deadlines allow for the test rows by the measured speed.
            order = replace(order, least_seconds=_FIRST_MODEL_SECONDS, n_test_rows=self._budget.n_test_rows)
        return Stint(proposal, order)

    def _runs_a_heat(self, proposal: Proposal, running: Collection[Stint]) -> bool:
        if self._race is None or proposal.family.pick:
            return False
        if proposal.is_starter and self._dataset.n_folds == 1:  # a short run says less than its record elsewhere
            return False
        return bool(self.complete) or any(not stint.order.is_heat for stint in running)

    def _rest_of(self, entrant: Entrant, gpus: float) -> Stint:
        paused = self._waiting.pop(entrant.number)
        seconds = max(paused.order.seconds * self._heats_to_finish, entrant.seconds_to_finish)
        order = self._order(entrant.number, paused.proposal, seconds, self._search_deadline(), gpus)
        return Stint(paused.proposal, replace(order, earlier=entrant.heat), paused.earlier_seconds, paused.last_rung)

    def _refit_due(self, running: Collection[Stint], n_settling: int) -> TrialRecord | None:
        """Without a clock the refits wait for the last trial, so that they do not depend on which ends first."""
        if not self._plan.is_timed and (n_settling or any(not stint.is_refit for stint in running)):
            return None
        return self.refits.next_due(self.complete, self._budget.training_deadline(self._leaders).seconds_left)

    def _refit(self, record: TrialRecord, gpus: float) -> Stint:
        family = FAMILIES[record.registered_family]
        proposal = Proposal(family, family.configure(record.config), {}, {})
        deadline = self._budget.training_deadline(self._leaders)
        order = self._order(record.number, proposal, deadline.seconds_left, deadline, gpus)
        return Stint(proposal, replace(order, precedent=self.refits.begin(record)))

    def _order(self, number: int, proposal: Proposal, seconds: float, deadline: Deadline, gpus: float) -> TrialOrder:
        return TrialOrder(
            number=number,
            family=proposal.family.name,
            config=proposal.config,
            metric=self._plan.metric,
            seed=int(np.random.SeedSequence([self._spec.seed, number]).generate_state(1)[0]),
            seconds=seconds,
            deadline=deadline,
            max_params=self._spec.max_params,
            gpus=gpus,
        )
