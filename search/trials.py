"""The life of a job's trials: begun, pruned or finished, stored, recorded. It knows nothing of Ray."""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from optuna.storages.journal import JournalFileBackend

from treetune.inputs.problem import Problem
from treetune.inputs.schema import schema_from_json
from treetune.models.deadline import Deadline
from treetune.search.budget import Budget
from treetune.search.plan import Plan
from treetune.search.pruning import Pruner
from treetune.search.records import JobRecord, TrialRecord, TrialState, total_size
from treetune.search.study import Proposal, Study
from treetune.search.trial_store import store_trial
from treetune.search.workspace import JobFolder
from treetune.workers.messages import CurvePoint, Report, Rung, TrialFailure, TrialOrder, TrialResult

logger = logging.getLogger(__name__)

_FAILURES_IN_A_ROW = 10
_FIRST_MODEL_SECONDS = 3.0
_PATIENCE_FOR_A_FIRST_MODEL = 120.0


@dataclass(frozen=True)
class EndedTrial:
    record: TrialRecord
    curve: tuple[CurvePoint, ...]
    artifacts: dict[str, Any]


@dataclass
class _Running:
    proposal: Proposal
    ordered: float
    deadline: Deadline
    last_rung: Rung | None = None


class Trials:
    def __init__(
        self,
        folder: JobFolder,
        job: JobRecord,
        problem: Problem,
        plan: Plan,
        budget: Budget,
        on_end: Callable[[EndedTrial], None],
    ) -> None:
        self.records: list[TrialRecord] = []
        self._folder, self._spec, self._problem = folder, job.spec, problem
        self._schema = schema_from_json(job.data_schema)
        self._plan, self._budget, self._on_end = plan, budget, on_end
        self._study = Study(plan, JournalFileBackend(str(folder.journal)), job.spec.seed)
        self._pruner = Pruner()
        self._running: dict[int, _Running] = {}
        self._first_ordered = float("inf")

    @property
    def n_running(self) -> int:
        return len(self._running)

    @property
    def complete(self) -> list[TrialRecord]:
        return [record for record in self.records if record.state == "complete"]

    def begin(self) -> TrialOrder | None:
        """The next trial, or None if no more are needed unless a running one fails."""
        spec, records = self._spec, self.records
        n_counted = sum(record.state != "failed" for record in records) + len(self._running)
        keeps_failing = [r.state for r in records[-_FAILURES_IN_A_ROW:]].count("failed") == _FAILURES_IN_A_ROW
        if keeps_failing or (spec.trials is not None and n_counted >= spec.trials):
            return None
        deadline = self._budget.training_deadline(records)
        seconds = self._budget.allowance(deadline, n_counted - len(self._running), self._problem.input_kind)
        if seconds is None and n_counted:
            return None
        proposal = self._study.propose(records)
        if proposal is None:
            return None
        number = len(records) + len(self._running)
        self._running[number] = _Running(proposal, time.time(), deadline)
        self._first_ordered = min(self._first_ordered, time.time())
        seed = int(np.random.SeedSequence([spec.seed, number]).generate_state(1)[0])
        order = TrialOrder(
            number,
            proposal.family,
            proposal.config,
            self._plan.metric.name,
            seed,
            seconds or 0.0,
            deadline,
            spec.max_params,
        )
        if self.complete:
            return order
        # This may be the job's only model. Later deadlines allow for the test rows by the measured speed.
        return replace(order, least_seconds=_FIRST_MODEL_SECONDS, n_test_rows=self._budget.n_test_rows)

    def hear(self, number: int, report: Report) -> bool:
        """Take a trial's report, and say whether it is to go on."""
        running, news = self._running[number], report.news
        if isinstance(news, TrialFailure):
            self._end(number, "failed", report.seconds, reason=news.reason)
        elif isinstance(news, TrialResult):
            self._complete(number, news, report.seconds)
        else:
            family, running.last_rung = running.proposal.family, news
            weak = bool(self.complete) and self._pruner.is_weak(family, news)
            self._pruner.add(family, news)
            if not weak:
                return True
            self._end(number, "pruned", report.seconds, reason="It was behind its family's earlier trials.")
        return False

    def lose(self, number: int, reason: str) -> None:
        """The trial's worker is gone."""
        if number in self._running:
            self._end(number, "failed", time.time() - self._running[number].ordered, reason=reason)

    def stop_running(self, reason: str) -> None:
        for number, running in list(self._running.items()):
            self._end(number, "pruned", time.time() - running.ordered, reason=reason)

    def is_out_of_time(self) -> bool:
        if not self._running or not all(self._budget.is_overrun(r.deadline) for r in self._running.values()):
            return False
        waited = time.time() - max(self._first_ordered, self._budget.started + self._budget.seconds)
        return bool(self.complete) or waited > _PATIENCE_FOR_A_FIRST_MODEL

    def _complete(self, number: int, result: TrialResult, seconds: float) -> None:
        try:
            store_trial(self._folder.trial(number), result, self._schema, self._problem)
        except OSError as error:
            self._end(number, "failed", seconds, reason=f"Its model could not be stored: {error}")
        else:
            self._end(number, "complete", seconds, result=result)

    def _end(
        self,
        number: int,
        state: TrialState,
        seconds: float,
        result: TrialResult | None = None,
        reason: str | None = None,
    ) -> None:
        running = self._running.pop(number)
        proposal, rung, metric = running.proposal, running.last_rung, self._plan.metric
        record = TrialRecord(
            number=number,
            family=proposal.family,
            config=asdict(proposal.config),
            state=state,
            started=time.time() - seconds,
            seconds=seconds,
            reason=reason,
        )
        if result is not None:
            record.error, record.scores = metric.as_error(result.scores[metric.name]), result.scores
            record.fold_sizes, record.frozen_params = list(result.fold_sizes), result.frozen_params
            record.params, _ = total_size([record], all_folds=False)
            record.metrics = result.metrics
            record.latency_ms, record.seconds_per_row = result.latency_ms, result.seconds_per_row
        elif rung is not None and np.isfinite(rung.error):
            record.error, record.params = rung.error, rung.params
        self._study.tell(proposal, record)
        self.records.append(record)
        logger.info("Trial %d (%s) %s after %.1f s: %s", number, record.family, state, seconds, reason or record.error)
        last = result or rung
        self._on_end(EndedTrial(record, last.curve if last else (), last.artifacts if last else {}))
