"""One worker's part in a trial, and the record that a trial ends with."""

import time
from dataclasses import asdict, dataclass, field

import numpy as np

from treetune.models.metrics import Metric
from treetune.search.job.records import TrialRecord, TrialState, total_size
from treetune.search.sampling.proposal import Proposal
from treetune.search.storage.study import EndedTrial
from treetune.workers.messages import FIRST_FOLD_ERROR, Rung, TrialOrder, TrialResult


@dataclass
class Stint:
    """A whole trial, its heat, the rest after its heat, or its refit.

    Args:
        proposal: The sampler's choice.
        order: What its worker is told.
        earlier_seconds: Those of the trial's heat, once that is over.
        last_rung: The standing that the trial last reported.
        ordered: When the order was made.
        started: When a worker took it, and then when that worker was ready.
        grace: While its worker is not ready, how long after `started` it must be. Otherwise 0.
        worker: Who last reported.
    """

    proposal: Proposal
    order: TrialOrder
    earlier_seconds: float = 0.0
    last_rung: Rung | None = None
    ordered: float = field(default_factory=time.time)
    started: float | None = None
    grace: float = 0.0
    worker: str | None = None

    @property
    def is_refit(self) -> bool:
        """Whether its trial has ended already, and is trained once more on all rows."""
        return self.order.precedent is not None

    def completed(self, seconds: float, result: TrialResult, metric: Metric) -> EndedTrial:
        """Record the trial as complete, after `seconds` of this stint."""
        record = self._record("complete", seconds)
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

    def ended_early(self, state: TrialState, seconds: float, reason: str) -> EndedTrial:
        """Record the trial as pruned or failed, with its last standing if it reached one."""
        record = self._record(state, seconds)
        record.reason = reason
        rung = self.last_rung
        if rung is None:
            return EndedTrial(record)
        if np.isfinite(rung.error):
            record.error = rung.error
            record.params = rung.params
            record.latency_ms = rung.latency_ms
            if self.order.is_heat:
                record.metrics = {FIRST_FOLD_ERROR: rung.error}
        return EndedTrial(record, rung.curve, rung.artifacts)

    def _record(self, state: TrialState, seconds: float) -> TrialRecord:
        seconds += self.earlier_seconds
        return TrialRecord(
            number=self.order.number,
            family=self.proposal.family.public_name,
            config=asdict(self.proposal.config),
            state=state,
            started=time.time() - seconds,
            seconds=seconds,
            worker=self.worker,
            gpus=self.order.gpus,
        )
