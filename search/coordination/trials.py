"""The life of a job's trials: begun, pruned or finished, stored, recorded. It knows nothing of Ray."""

import logging
import shutil
import time
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace

import numpy as np

from treetune.inputs.problem import Problem
from treetune.inputs.schema import schema_from_json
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
    proposal: Proposal
    order: TrialOrder
    ordered: float
    started: float | None = None
    last_rung: Rung | None = None
    worker: str | None = None


class Trials:
    """`archive` starts to copy a complete trial's files from `folder` to a durable place.

    The trial's lane is free from then on, but the study is told only by the first `settle` after the copy is done.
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
        self._folder, self._study, self._spec, self._problem = folder, study, job.spec, problem
        self._schema = schema_from_json(job.data_schema)
        self._plan, self._budget, self._on_end, self._archive = plan, budget, on_end, archive
        self._pruner = Pruner(plan.limits, by_latency=bool(job.spec.seconds < float("inf") or job.spec.max_latency_ms))
        self._running: dict[int, _Running] = {}
        self._archiving: deque[tuple[Future[None], _Running, EndedTrial]] = deque()
        self._first_ordered = float("inf")
        self._n_counted = 0
        self._longest = 0.0
        recovered = study.recover()
        seed = job.spec.seed + (len(recovered) << 32)  # a resumed job must draw anew
        self._sampler = Sampler(plan, seed, budget.lanes)
        for trial, ended in recovered:
            self._recover(ended.record)
            self._sampler.recall(trial, ended.record)
            self._count(ended)

    @property
    def n_running(self) -> int:
        return len(self._running)

    @property
    def has_started(self) -> bool:
        """Whether a worker has one."""
        return any(running.started is not None for running in self._running.values())

    @property
    def busy_lanes(self) -> Counter[float]:
        return Counter(running.order.gpus for running in self._running.values())

    @property
    def wants_more(self) -> bool:
        n_open = len(self._running) + len(self._archiving)
        if self._spec.trials is not None and self._n_counted + n_open >= self._spec.trials:
            return False
        return not (self.complete or n_open) or self._next_allowance()[1] is not None

    def begin(self, gpus: float = 0.0) -> TrialOrder | None:
        """The next trial, or None if no more are needed unless a running one fails."""
        proposal = self._sampler.propose(self.records) if self.wants_more else None
        if proposal is None:
            return None
        spec, (deadline, seconds) = self._spec, self._next_allowance(proposal.time_factor)
        number = self._study.begin(proposal)
        seed = int(np.random.SeedSequence([spec.seed, number]).generate_state(1)[0])
        order = TrialOrder(
            number,
            proposal.family.name,
            proposal.config,
            self._plan.metric.name,
            seed,
            seconds or 0.0,
            deadline,
            spec.max_params,
            gpus=gpus,
        )
        if not self.complete:
            # This may be the job's only model. Later deadlines allow for the test rows by the measured speed.
            order = replace(order, least_seconds=_FIRST_MODEL_SECONDS, n_test_rows=self._budget.n_test_rows)
        self._running[number] = _Running(proposal, order, time.time())
        self._first_ordered = min(self._first_ordered, time.time())
        return order

    def mark_started(self, number: int, grace: float = 0.0) -> None:
        """A worker has taken the trial, and may need `grace` seconds before it can begin."""
        if number in self._running:
            self._running[number].started = time.time() + grace

    def handle_report(self, number: int, report: Report) -> bool:
        """Take a trial's report, and say whether it is to go on."""
        if number not in self._running:  # it was given up
            return False
        running, news = self._running[number], report.news
        running.worker = report.worker or None
        if isinstance(news, TrialFailure):
            self._end(number, "failed", report.seconds, reason=news.reason)
        elif isinstance(news, TrialResult):
            self._complete(number, news, report.seconds)
        else:
            kind, running.last_rung = running.proposal.family.name, news
            weak = bool(self.complete) and self._pruner.is_weak(kind, news)
            self._pruner.add(kind, news)
            if not weak:
                return True
            self._end(number, "pruned", report.seconds, reason="It was behind its family's earlier trials.")
        return False

    def lose(self, number: int, reason: str) -> None:
        """The trial's worker is gone, or never came."""
        if number in self._running:
            self._sampler.repeat(self._running[number].proposal)
            self._end(number, "failed", time.time() - self._running[number].ordered, reason=reason)

    def give_up_hung(self) -> list[int]:
        """Fail the trials that are far past their time, and return their numbers."""
        hung = []
        for number, running in list(self._running.items()):
            limit = self._spec.trial_timeout or self._hang_seconds(running.order)
            if running.started is not None and (seconds := time.time() - running.started) > limit:
                self._end(number, "failed", seconds, reason=f"It hung, or was too slow: no result in {limit:.0f} s.")
                hung.append(number)
        return hung

    def settle(self, wait: bool = False) -> None:
        """Record the complete trials whose files are now durable."""
        while self._archiving and (wait or self._archiving[0][0].done()):
            copy, running, ended = self._archiving.popleft()
            copy.result()
            self._record(running, ended)

    def stop_running(self, reason: str, state: TrialState) -> None:
        self.settle(wait=True)
        for number, running in list(self._running.items()):
            self._end(number, state, time.time() - running.ordered, reason=reason)

    def is_out_of_time(self) -> bool:
        if not self._running or not all(self._budget.is_overrun(r.order.deadline) for r in self._running.values()):
            return False
        waited = time.time() - max(self._first_ordered, self._budget.started + self._budget.seconds)
        return bool(self.complete) or waited > _PATIENCE_FOR_A_FIRST_MODEL

    def why_none_finished(self) -> str:
        reasons = Counter(record.reason for record in self.records)
        return f"No trial finished. {reasons.most_common(1)[0][0] if reasons else 'None was started.'}"

    def _next_allowance(self, factor: float = 1.0) -> tuple[Deadline, float | None]:
        deadline, n_ended = self._budget.training_deadline(self.complete), self._n_counted + len(self._archiving)
        return deadline, self._budget.allowance(deadline, n_ended, self._problem.input_kind, factor)

    def _hang_seconds(self, order: TrialOrder) -> float:
        if order.seconds == float("inf"):
            return max(_UNTIMED_HANG_SECONDS, 10 * self._longest) if self.complete else order.seconds
        return 2 * order.seconds + _HANG_GRACE_SECONDS

    def _recover(self, record: TrialRecord) -> None:
        files = self._folder.trial(record.number)
        if record.state != "complete":
            shutil.rmtree(files, ignore_errors=True)  # stored just before a crash, and never recorded
        elif not files.exists():
            record.state, record.reason = "failed", "Its model was lost before it reached durable storage."

    def _complete(self, number: int, result: TrialResult, seconds: float) -> None:
        store_trial(self._folder.trial(number), result, self._schema, self._problem)
        self._end(number, "complete", seconds, result=result)

    def _end(
        self,
        number: int,
        state: TrialState,
        seconds: float,
        result: TrialResult | None = None,
        reason: str | None = None,
    ) -> None:
        running = self._running[number]
        proposal, rung, metric = running.proposal, running.last_rung, self._plan.metric
        record = TrialRecord(
            number=number,
            family=proposal.family.public_name,
            config=asdict(proposal.config),
            state=state,
            started=time.time() - seconds,
            seconds=seconds,
            reason=reason,
            worker=running.worker,
            gpus=running.order.gpus,
        )
        if result is not None:
            record.error, record.scores = metric.as_error(result.scores[metric.name]), result.scores
            record.fold_sizes, record.frozen_params = list(result.fold_sizes), result.frozen_params
            record.params, _ = total_size([record], all_folds=False)
            record.metrics = result.metrics
            record.latency_ms, record.seconds_per_row = result.latency_ms, result.seconds_per_row
        elif rung is not None and np.isfinite(rung.error):
            record.error, record.params, record.latency_ms = rung.error, rung.params, rung.latency_ms
        last = result or rung
        ended = EndedTrial(record, last.curve, last.artifacts) if last else EndedTrial(record)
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
        self._n_counted += record.state != "failed"
        if record.state == "complete":
            self.complete.append(record)
            self._longest = max(self._longest, record.seconds)
        self._on_end(ended)
