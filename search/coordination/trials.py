"""The life of a job's trials: begun, paused, pruned or finished, stored, recorded. It knows nothing of Ray."""

import logging
import math
import shutil
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property

from treetune.inputs.dataset import Dataset
from treetune.inputs.profiles.profile import Profile, profile_of
from treetune.inputs.schema import schema_from_json
from treetune.search.coordination.agenda import Agenda
from treetune.search.coordination.stints import Stint
from treetune.search.job.records import JobRecord, TrialRecord, TrialState
from treetune.search.planning.budget import Budget
from treetune.search.planning.plan import Plan
from treetune.search.sampling.pruning import Pruner
from treetune.search.storage.study import EndedTrial, Study
from treetune.search.storage.trial_store import StoredTrials, store_trial
from treetune.search.system.workspace import JobFolder
from treetune.workers.messages import Heat, Refit, Report, Rung, TrialFailure, TrialOrder, TrialResult

logger = logging.getLogger(__name__)

_PATIENCE_FOR_A_FIRST_MODEL = 120.0
_HANG_GRACE_SECONDS = 60.0
_UNTIMED_HANG_SECONDS = 3600.0


class StopTrials(Exception):  # noqa: N818 (a signal, not an error)
    """Raised through a runner, to give up the running trials."""


class Trials:
    """The trials of one job, those of its earlier runs included. A runner asks it for orders, and brings it reports.

    Args:
        folder: Where complete trials are stored.
        study: Where all trials are recorded.
        job: The job's settings and its data's schema.
        dataset: Its rows and folds.
        plan: What is searched.
        budget: The time and the number of trials to share out.
        on_end: Hears of each trial once it is recorded, and at once of those from earlier runs.
        archive: Starts to copy a complete trial's files from `folder` to a durable place. The trial's lane is free
            from then on, but the study is told only by the first `settle` after the copy is done.

    Attributes:
        records: The trials that have ended.
        complete: Those of them that have a model.
        sweep: Their rounds and values, if the job is a sweep.
    """

    def __init__(
        self,
        folder: JobFolder,
        study: Study,
        job: JobRecord,
        dataset: Dataset,
        plan: Plan,
        budget: Budget,
        on_end: Callable[[EndedTrial], None],
        archive: Callable[[int], Future[None]] | None = None,
    ) -> None:
        self._folder = folder
        self._study = study
        self._spec = job.spec
        self._schema = schema_from_json(job.data_schema)
        self._dataset = dataset
        self._plan = plan
        self._budget = budget
        self._on_end = on_end
        self._archive = archive
        self._pruner = Pruner(plan.limits, by_latency=bool(job.spec.seconds < math.inf or job.spec.max_latency_ms))
        self._running: dict[int, Stint] = {}
        self._archiving: deque[tuple[Future[None], Stint, EndedTrial]] = deque()
        self._first_ordered = math.inf
        recovered = study.recover()
        seed = job.spec.seed + (len(recovered) << 32)  # a resumed job must draw anew
        self._agenda = Agenda(job.spec, dataset, plan, budget, study, StoredTrials(folder), seed)
        self.records = self._agenda.records
        self.complete = self._agenda.complete
        self.sweep = self._agenda.sweep
        for trial, ended in recovered:
            self._reconcile_with_files(ended.record)
            self._agenda.add_recovered(trial, ended.record)
            on_end(ended)

    @property
    def n_running(self) -> int:
        """How many lanes are at work."""
        return len(self._running)

    @property
    def has_started(self) -> bool:
        """Whether a worker has taken one of the running trials."""
        return any(running.started is not None for running in self._running.values())

    @property
    def busy_lanes(self) -> Counter[float]:
        """How many trials are running, by the share of a GPU that each takes."""
        return Counter(running.order.gpus for running in self._running.values())

    @property
    def is_settling(self) -> bool:
        """Whether a complete trial is still to be recorded, after which it may be refitted."""
        return bool(self._archiving)

    @property
    def wants_more(self) -> bool:
        """Whether the budget has room for another trial, or for a refit that is due."""
        return self._agenda.has_work(self._running.values(), len(self._archiving))

    def begin(self, gpus: float = 0.0) -> TrialOrder | None:
        """Begin the next stint, on the share `gpus` of a GPU.

        Returns:
            Its order, or None if there is no more work unless a running one ends.
        """
        stint = self._agenda.next_stint(self._running.values(), len(self._archiving), gpus)
        if stint is None:
            return None
        self._running[stint.order.number] = stint
        self._first_ordered = min(self._first_ordered, time.time())
        return stint.order

    def mark_started(self, number: int, grace: float = 0.0) -> None:
        """Note that a worker has a trial, whose timeout counts from now.

        Args:
            number: Which trial.
            grace: For a worker that must first get ready, the most seconds that this may take. The timeout then
                counts only from a second call, without `grace`.
        """
        if number in self._running:
            self._running[number].started = time.time()
            self._running[number].grace = grace

    def handle_report(self, number: int, report: Report) -> bool:
        """Take a trial's report, and say whether it is to go on."""
        if number not in self._running:  # it was given up
            return False
        running = self._running[number]
        running.worker = report.worker or None
        news = report.news
        if isinstance(news, TrialFailure):
            self._end_early(number, "failed", report.seconds, news.reason)
        elif isinstance(news, TrialResult):
            self._complete(number, report.seconds, news)
        elif isinstance(news, Heat):
            self._agenda.pause(self._running.pop(number), news, report.seconds)
        elif isinstance(news, Refit):
            self._agenda.refits.store(number, news)
            del self._running[number]
        elif self._passes_rung(running, news):
            return True
        else:
            self._end_early(number, "pruned", report.seconds, "It was behind its family's earlier trials.")
        self._prune_waiting(self._agenda.take_eliminated(), "Others did better in their heats.")
        return False

    def lose(self, number: int, reason: str) -> None:
        """Fail a trial whose worker is gone, or never came. Its config is tried once more."""
        if number in self._running:
            running = self._running[number]
            if not running.is_refit:
                self._agenda.sampler.repeat(running.proposal)
            self._end_early(number, "failed", time.time() - running.ordered, reason)

    def give_up_hung(self) -> list[int]:
        """Fail the trials that are past their timeout, or whose worker is past its grace. Return their numbers."""
        hung = []
        for number, running in list(self._running.items()):
            if running.started is None:
                continue
            seconds = time.time() - running.started
            # A long --trial-timeout also allows a new worker to fetch large data over a slow network.
            startup_limit = max(running.grace, self._spec.trial_timeout or 0)
            limit = startup_limit if running.grace else self._timeout(running.order)
            if seconds <= limit:
                continue
            if running.grace:
                self.lose(number, f"Its worker did not load its libraries and the data in {limit:.0f} s.")
            else:
                self._end_early(number, "failed", seconds, f"It hung, or was too slow: no result in {limit:.0f} s.")
            hung.append(number)
        return hung

    def settle(self, wait: bool = False) -> None:
        """Record the complete trials whose files are now durable. With `wait`, wait until all are."""
        while self._archiving:
            copy, running, ended = self._archiving[0]
            if not wait and not copy.done():
                return
            self._archiving.popleft()
            copy.result()
            self._record(running, ended)

    def stop_running(self, reason: str, state: TrialState) -> None:
        """Record all complete trials, prune those that wait after their heat, and end the running ones in `state`."""
        self.settle(wait=True)
        self._prune_waiting(self._agenda.take_waiting(), reason)
        for number, running in list(self._running.items()):
            self._end_early(number, state, time.time() - running.ordered, reason)

    def is_out_of_time(self) -> bool:
        """Say whether all running trials have overrun the budget. A job without a model waits a while longer."""
        deadlines = [running.order.deadline for running in self._running.values()]
        if not deadlines or not all(self._budget.is_overrun(deadline) for deadline in deadlines):
            return False
        waited = time.time() - max(self._first_ordered, self._budget.started + self._budget.seconds)
        return bool(self.complete) or waited > _PATIENCE_FOR_A_FIRST_MODEL

    def why_none_finished(self) -> str:
        """Tell the user the commonest reason that the trials ended for."""
        reasons = Counter(record.reason for record in self.records)
        commonest = reasons.most_common(1)[0][0] if reasons else "None was started."
        return f"No trial finished. {commonest}"

    @cached_property
    def _profile(self) -> Profile:
        return profile_of(self._dataset.problem, self._dataset.examples.x)

    def _timeout(self, order: TrialOrder) -> float:
        if self._spec.trial_timeout:
            return self._spec.trial_timeout
        if order.seconds < math.inf:
            return 2 * order.seconds + _HANG_GRACE_SECONDS
        if not self.complete:
            return math.inf
        return max(_UNTIMED_HANG_SECONDS, 10 * max(record.seconds for record in self.complete))

    def _passes_rung(self, running: Stint, rung: Rung) -> bool:
        """Note a trial's standing, and judge it. None is pruned in a sweep or a refit, or until the job has a model."""
        running.last_rung = rung
        family = running.proposal.family.name
        is_weak = bool(self.complete) and not (self.sweep or self._plan.refit) and self._pruner.is_weak(family, rung)
        self._pruner.add(family, rung)
        return not is_weak

    def _reconcile_with_files(self, record: TrialRecord) -> None:
        """Leave a trial of an earlier run either complete and with its files, or neither."""
        files = self._folder.trial(record.number)
        if record.state != "complete":
            shutil.rmtree(files, ignore_errors=True)  # stored just before a crash, and never recorded
        elif not files.exists():
            record.state = "failed"
            record.reason = "Its model was lost before it reached durable storage."

    def _complete(self, number: int, seconds: float, result: TrialResult) -> None:
        """Store a trial and free its lane, and record the trial now or once its files are durable."""
        store_trial(self._folder.trial(number), result, self._schema, self._dataset.problem, self._profile)
        stint = self._running[number]
        ended = stint.completed(seconds, result, self._plan.metric)
        if self._archive:
            self._archiving.append((self._archive(number), stint, ended))
        else:
            self._record(stint, ended)
        del self._running[number]

    def _end_early(self, number: int, state: TrialState, seconds: float, reason: str) -> None:
        """Free the lane of a stint that gave no model. A trial that only lost its refit stays complete."""
        stint = self._running[number]
        if stint.is_refit:
            logger.warning("Trial %d is not refitted. %s", number, reason)
        else:
            self._record(stint, stint.ended_early(state, seconds, reason))
        del self._running[number]

    def _prune_waiting(self, waiting: list[Stint], reason: str) -> None:
        for stint in waiting:
            self._record(stint, stint.ended_early("pruned", 0.0, reason))

    def _record(self, stint: Stint, ended: EndedTrial) -> None:
        record = ended.record
        self._study.end(ended)
        self._agenda.add_ended(stint.proposal, record)
        where = f"{record.family}, on {record.worker}" if record.worker else record.family
        outcome = record.reason or record.error
        logger.info("Trial %d (%s) %s after %.1f s: %s", record.number, where, record.state, record.seconds, outcome)
        self._on_end(ended)
