"""Which trials are trained once more on all rows at the end of a search, and how much time is kept for that."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

from treetune.inputs.dataset import Dataset
from treetune.models.base.precedent import Precedent
from treetune.models.saved import SavedModel
from treetune.models.training.targets.way_back import ways_back
from treetune.search.job.records import TrialRecord
from treetune.search.planning.plan import Plan
from treetune.search.results.selection import picked_alone, select_picks
from treetune.search.storage.trial_store import StoredTrials
from treetune.workers.messages import BEST_EPOCHS, Refit

logger = logging.getLogger(__name__)

_MOST_OF_THE_BUDGET = 0.25
_MEMBERS_PROVIDED_FOR = 4
_OVERHEAD_SECONDS = 0.4
_LEAST_TIME = 0.6  # of what a refit would like; with less, the first fold's model is likely the better one
_LEAST_SHARE = 0.1


class Refits:
    """The refits of a job's `single`, its `small`, a family's own pick and the members of its `best`.

    Args:
        stored: The job's complete trials, beside which the refits are kept.
        dataset: What they were trained on. Nothing is refitted if that has a validation file, nor if a family trains on
            pixels, whose time is better spent on one long training.
        plan: What the picks are chosen by.
    """

    def __init__(self, stored: StoredTrials, dataset: Dataset, plan: Plan) -> None:
        self._stored = stored
        self._dataset = dataset
        self._plan = plan
        is_quick = dataset.problem.input_kind == "table" or all(own.backbones() for own in plan.all_plans)
        self._is_on = is_quick and not dataset.validation_is_given
        self._frozen_params: Counter[int] = Counter()
        self._begun = set(stored.refit_sizes())
        self._wanted: tuple[int, list[TrialRecord]] = (0, [])  # by the count of trials that they were chosen from

    def seconds_to_keep(self, complete: Sequence[TrialRecord], budget_seconds: float, n_lanes: int) -> float:
        """Return how long before the end of all training the search must end."""
        if not self._is_on:
            return 0.0
        costs = [self._cost(record) for record in self._lacking(picked_alone(complete, self._plan.limits))]
        longest = max(costs, default=0.0)
        if self._dataset.n_folds == 1:  # no member of `best` has seen the validation rows
            leaders = sorted(complete, key=lambda record: record.rank)[:_MEMBERS_PROVIDED_FOR]
            costs = list(map(self._cost, self._lacking(leaders)))
        return min(max(longest, sum(costs) / n_lanes), _MOST_OF_THE_BUDGET * budget_seconds)

    def next_due(self, complete: Sequence[TrialRecord], seconds_left: float) -> TrialRecord | None:
        """Return the most important trial that has no refit yet and time for one."""
        if not self._is_on or not complete:
            return None
        if self._wanted[0] != len(complete):
            self._wanted = len(complete), self._in_order_of_need(complete)
        lacking = self._lacking(self._wanted[1])
        return next((record for record in lacking if _LEAST_TIME * self._cost(record) <= seconds_left), None)

    def begin(self, record: TrialRecord) -> Precedent:
        """Note that a trial's refit has begun, and return what its folds found. One that fails is not tried again."""
        self._begun.add(record.number)
        self._frozen_params[record.number] = sum(record.frozen_params.values())
        members = SavedModel.read(self._stored.job.trial(record.number)).members
        return Precedent(
            structures=tuple(member.structure for member in members),
            epochs=record.metrics.get(BEST_EPOCHS, record.config["epochs"]),
            importance=members[0].figures.get("importance"),
            ways_back=ways_back(members),
        )

    def store(self, number: int, refit: Refit) -> None:
        """Keep a trial's refit, unless it has outgrown the limits."""
        params = refit.size[0] + self._frozen_params[number]
        if max(self._plan.limits.constraints(params, refit.latency_ms).values()) <= 0:
            self._stored.store_refit(number, refit)
            logger.info("Trial %d is refitted on all rows", number)

    def _in_order_of_need(self, complete: Sequence[TrialRecord]) -> list[TrialRecord]:
        limits = self._plan.limits
        wanted = picked_alone(complete, limits)
        if wanted and limits.are_none:
            shares = self._shares_in_best(complete)
            members = [record for record in complete if shares.get(record.number, 0) >= _LEAST_SHARE]
            wanted += sorted(members, key=lambda record: -shares[record.number])
        return wanted

    def _shares_in_best(self, complete: Sequence[TrialRecord]) -> dict[int, float]:
        plan = self._plan
        if plan.refit:
            return plan.refit.shares(complete)
        y = self._dataset.validation_targets()
        picks = select_picks(complete, self._stored.predictions, y, self._dataset.n_folds, plan.metric, plan.limits)
        return picks["best"].shares

    def _lacking(self, records: Iterable[TrialRecord]) -> list[TrialRecord]:
        distinct = {record.number: record for record in records}.values()
        return [record for record in distinct if record.refit_size is None and record.number not in self._begun]

    def _cost(self, record: TrialRecord) -> float:
        """Estimate a refit's seconds by one fold's, and by how many more rows it trains on."""
        n_folds = self._dataset.n_folds
        more_rows = n_folds / (n_folds - 1) if n_folds > 1 else 8 / 7
        return _OVERHEAD_SECONDS + more_rows * record.seconds / n_folds
