"""The life of a job's trials: begun, pruned or finished, stored, recorded. It knows nothing of Ray."""

import logging
import math
import shutil
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace

import numpy as np

from treetune.inputs.problem import Problem
from treetune.inputs.schema import schema_from_json
from treetune.models.metrics import Metric
from treetune.models.training.deadline import Deadline
from treetune.search.job.records import JobRecord, TrialRecord, TrialState, total_size
from treetune.search.planning.budget import Budget
from treetune.search.planning.plan import Plan
from treetune.search.sampling.proposal import Proposal
from treetune.search.sampling.pruning import Pruner
from treetune.search.sampling.sampler import Sampler
from treetune.search.storage.study import EndedTrial, Study
from treetune.search.storage.trial_store import store_trial
from treetune.search.system.workspace import JobFolder
from treetune.workers.messages import Report, Rung, TrialFailure, TrialOrder, TrialResult

logger = logging.getLogger(__name__)

_FIRST_MODEL_SECONDS = 3.0
_PATIENCE_FOR_A_FIRST_MODEL = 120.0
_HANG_GRACE_SECONDS = 60.0
_UNTIMED_HANG_SECONDS = 3600.0


class StopTrials(Exception):  # noqa: N818 (a signal, not an error)
    """Raised through a runner, to give up the running trials."""


@dataclass
class _Running:
    """A trial that has begun and not ended.

    Args:
        proposal: The sampler's choice.
        order: What its worker is told.
        ordered: When the order was made.
        started: When a worker took it, and then when that worker was ready.
        grace: While its worker is not ready, how long after `started` it must be. Otherwise 0.
        last_rung: The standing that it last reported.
        worker: Who last reported.
    """

    proposal: Proposal
    order: TrialOrder
    ordered: float
    started: float | None = None
    grace: float = 0.0
    last_rung: Rung | None = None
    worker: str | None = None


class Trials:
    """The trials of one job, those of its earlier runs included. A runner asks it for orders, and brings it reports.

    Args:
        folder: Where complete trials are stored.
        study: Where all trials are recorded.
        job: The job's settings and its data's schema.
        problem: What is to be predicted.
        plan: What is searched.
        budget: The time and the number of trials to share out.
        on_end: Hears of each trial once it is recorded, and at once of those from earlier runs.
        archive: Starts to copy a complete trial's files from `folder` to a durable place. The trial's lane is free
            from then on, but the study is told only by the first `settle` after the copy is done.

    Attributes:
        records: The trials that have ended.
        complete: Those of them that have a model.
    """

    def __init__(
        self,
        folder: JobFolder,
        study: Study,
        job: JobRecord,
        problem: Problem,
        plan: Plan,
        budget: Budget,
        on_end: Callable[[EndedTrial], None],
        archive: Callable[[int], Future[None]] | None = None,
    ) -> None:
        self.records: list[TrialRecord] = []
        self.complete: list[TrialRecord] = []
        self._folder = folder
        self._study = study
        self._spec = job.spec
        self._schema = schema_from_json(job.data_schema)
        self._problem = problem
        self._plan = plan
        self._budget = budget
        self._on_end = on_end
        self._archive = archive
        self._pruner = Pruner(plan.limits, by_latency=bool(job.spec.seconds < math.inf or job.spec.max_latency_ms))
        self._running: dict[int, _Running] = {}
        self._archiving: deque[tuple[Future[None], _Running, EndedTrial]] = deque()
        self._first_ordered = math.inf
        self._n_counted = 0  # towards --trials, which failed ones are not
        self._longest_seconds = 0.0
        recovered = study.recover()
        seed = job.spec.seed + (len(recovered) << 32)  # a resumed job must draw anew
        self._sampler = Sampler(plan, seed, budget.lanes)
        for trial, ended in recovered:
            self._reconcile_with_files(ended.record)
            self._sampler.recall(trial, ended.record)
            self._count(ended)

    @property
    def n_running(self) -> int:
        """How many trials have begun and not ended."""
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
    def wants_more(self) -> bool:
        """Whether the budget has room for another trial. It always has for a job with no model and none to come."""
        n_open = len(self._running) + len(self._archiving)
        if self._spec.trials is not None and self._n_counted + n_open >= self._spec.trials:
            return False
        if not self.complete and not n_open:
            return True
        _, seconds = self._next_allowance()
        return seconds is not None

    def begin(self, gpus: float = 0.0) -> TrialOrder | None:
        """Begin the next trial, on the share `gpus` of a GPU.

        Returns:
            Its order, or None if no more are needed unless a running one fails.
        """
        proposal = self._sampler.propose(self.records) if self.wants_more else None
        if proposal is None:
            return None
        deadline, seconds = self._next_allowance(proposal.time_factor)
        number = self._study.begin(proposal)
        order = TrialOrder(
            number=number,
            family=proposal.family.name,
            config=proposal.config,
            metric=self._plan.metric.name,
            seed=int(np.random.SeedSequence([self._spec.seed, number]).generate_state(1)[0]),
            seconds=seconds or 0.0,
            deadline=deadline,
            max_params=self._spec.max_params,
            gpus=gpus,
        )
        if not self.complete:
            # This may be the job's only model. Later deadlines allow for the test rows by the measured speed.
            order = replace(order, least_seconds=_FIRST_MODEL_SECONDS, n_test_rows=self._budget.n_test_rows)
        self._running[number] = _Running(proposal, order, time.time())
        self._first_ordered = min(self._first_ordered, time.time())
        return order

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
            self._end(number, "failed", report.seconds, reason=news.reason)
        elif isinstance(news, TrialResult):
            store_trial(self._folder.trial(number), news, self._schema, self._problem)
            self._end(number, "complete", report.seconds, result=news)
        elif self._passes_rung(running, news):
            return True
        else:
            self._end(number, "pruned", report.seconds, reason="It was behind its family's earlier trials.")
        return False

    def lose(self, number: int, reason: str) -> None:
        """Fail a trial whose worker is gone, or never came. Its config is tried once more."""
        if number in self._running:
            running = self._running[number]
            self._sampler.repeat(running.proposal)
            self._end(number, "failed", time.time() - running.ordered, reason=reason)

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
                self._end(number, "failed", seconds, reason=f"It hung, or was too slow: no result in {limit:.0f} s.")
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
        """Record all complete trials, and end the running ones in `state`."""
        self.settle(wait=True)
        for number, running in list(self._running.items()):
            self._end(number, state, time.time() - running.ordered, reason=reason)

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

    def _next_allowance(self, factor: float = 1.0) -> tuple[Deadline, float | None]:
        """Return the next trial's deadline, and its seconds or None if too few are left."""
        deadline = self._budget.training_deadline(self.complete)
        n_ended = self._n_counted + len(self._archiving)
        return deadline, self._budget.allowance(deadline, n_ended, self._problem.input_kind, factor)

    def _timeout(self, order: TrialOrder) -> float:
        if self._spec.trial_timeout:
            return self._spec.trial_timeout
        if order.seconds < math.inf:
            return 2 * order.seconds + _HANG_GRACE_SECONDS
        if not self.complete:
            return math.inf
        return max(_UNTIMED_HANG_SECONDS, 10 * self._longest_seconds)

    def _passes_rung(self, running: _Running, rung: Rung) -> bool:
        """Note a trial's standing, and judge it. None is pruned until the job has a model."""
        running.last_rung = rung
        family = running.proposal.family.name
        is_weak = bool(self.complete) and self._pruner.is_weak(family, rung)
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

    def _end(
        self,
        number: int,
        state: TrialState,
        seconds: float,
        result: TrialResult | None = None,
        reason: str | None = None,
    ) -> None:
        """Free a trial's lane, and record the trial now or once its files are durable."""
        running = self._running[number]
        record = TrialRecord(
            number=number,
            family=running.proposal.family.public_name,
            config=asdict(running.proposal.config),
            state=state,
            started=time.time() - seconds,
            seconds=seconds,
            reason=reason,
            worker=running.worker,
            gpus=running.order.gpus,
        )
        if result is not None:
            ended = _ended_with_result(record, result, self._plan.metric)
        else:
            ended = _ended_early(record, running.last_rung)
        if result is not None and self._archive:
            self._archiving.append((self._archive(number), running, ended))
        else:
            self._record(running, ended)
        del self._running[number]

    def _record(self, running: _Running, ended: EndedTrial) -> None:
        record = ended.record
        self._study.end(ended)
        self._sampler.tell(running.proposal, record)
        where = f"{record.family}, on {record.worker}" if record.worker else record.family
        outcome = record.reason or record.error
        logger.info("Trial %d (%s) %s after %.1f s: %s", record.number, where, record.state, record.seconds, outcome)
        self._count(ended)

    def _count(self, ended: EndedTrial) -> None:
        record = ended.record
        self.records.append(record)
        if record.state != "failed":
            self._n_counted += 1
        if record.state == "complete":
            self.complete.append(record)
            self._longest_seconds = max(self._longest_seconds, record.seconds)
        self._on_end(ended)


def _ended_with_result(record: TrialRecord, result: TrialResult, metric: Metric) -> EndedTrial:
    """Fill in a complete trial's record."""
    record.error = metric.as_error(result.scores[metric.name])
    record.scores = result.scores
    record.fold_sizes = list(result.fold_sizes)
    record.refit_size = result.refit.size if result.refit else None
    record.notes = list(result.notes)
    record.frozen_params = result.frozen_params
    record.params, _ = total_size([record], all_folds=False)
    record.metrics = result.metrics
    record.latency_ms = result.latency_ms
    record.seconds_per_row = result.seconds_per_row
    return EndedTrial(record, result.curve, result.artifacts)


def _ended_early(record: TrialRecord, rung: Rung | None) -> EndedTrial:
    """Fill in a pruned or failed trial's record from its last rung, if it reached one."""
    if rung is None:
        return EndedTrial(record)
    if np.isfinite(rung.error):
        record.error = rung.error
        record.params = rung.params
        record.latency_ms = rung.latency_ms
    return EndedTrial(record, rung.curve, rung.artifacts)
