"""One job from its first trial to its logged picks."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import ray

from treetune.inputs.dataset import Dataset, Examples
from treetune.search.baselines import fit_baselines
from treetune.search.budget import Budget
from treetune.search.features import with_features
from treetune.search.picks import save_picks, score_baseline
from treetune.search.plan import make_plan
from treetune.search.records import FamilyStanding, JobState, TrialCounts
from treetune.search.selection import Limits
from treetune.search.tracker import Tracker
from treetune.search.trials import EndedTrial, Trials
from treetune.search.tuning import StopTrials, run_trials
from treetune.search.workspace import JobFolder

logger = logging.getLogger(__name__)

_PUBLISH_SECONDS = 1.0


class Coordinator:
    """Runs on a Ray that is already connected, with `slots` workers."""

    def __init__(self, folder: JobFolder, slots: int, scratch: Path, is_orphaned: Callable[[], bool]) -> None:
        self._folder, self._scratch, self._is_orphaned = folder, scratch, is_orphaned
        self._job, self._summary = folder.read_record(), folder.read_summary()
        self._dataset = Dataset.load(folder.dataset)
        self._test = Examples.load(folder.test_data) if folder.test_data.exists() else None
        spec, problem = self._job.spec, self._dataset.problem
        self._plan = make_plan(spec, problem)
        lanes = min(slots, spec.trials or slots, spec.parallel_trials or slots)
        n_test_rows = len(self._test.y) if self._test else 0
        start_seconds = time.time() - self._job.started
        frozen_seconds = n_test_rows * sum(cost.seconds_per_image for cost in self._job.backbones.values())
        self._budget = Budget(
            self._job.started, spec.seconds, spec.trials, lanes, n_test_rows, start_seconds, frozen_seconds
        )
        self._tracker = Tracker(self._job)
        self._trials = Trials(folder, self._job, problem, self._plan, self._budget, self._on_trial_end)
        background = ThreadPoolExecutor(1)
        if self._test is not None:
            background.submit(import_module, "treetune.models.predictor")  # not at the end, when time is short
        self._baselines = background.submit(fit_baselines, self._dataset)
        self._published = 0.0

    def run(self) -> None:
        state: JobState = "failed"
        try:
            self._note("Ray is up")
            ended = self._search()
            self._note("Trials are over")
            self._trials.stop_running("The budget ran out." if ended == "finished" else f"The job was {ended}.")
            if self._trials.complete:
                self._make_picks()
            elif ended == "finished":
                ended, self._summary.error = "failed", self._why_no_model()
            state = ended
        finally:
            self._note("Picks are made")
            self._summary.warnings += self._tracker.close(state, self._summary, self._trials.records)
            self._note("MLflow is written")
            self._summary.state = state
            self._publish()

    def _search(self) -> JobState:
        try:
            backbones = {backbone for plan in self._plan.families.values() for backbone in plan.backbones()}
            shared = ray.put(with_features(self._dataset, backbones, self._folder, self._job, self._on_step))
            run_trials(self._trials, shared, self._budget.lanes, self._scratch, self._on_step)
        except StopTrials:
            pass
        except Exception as error:  # the finished trials still make picks
            logger.exception("The search broke off")
            self._summary.error = f"The search broke off. {type(error).__name__}: {error} (log: {self._folder.log})"
            return "interrupted"
        return self._stopped_by() or "finished"

    def _note(self, milestone: str) -> None:
        logger.info("%s after %.1f s", milestone, time.time() - self._job.started)

    def _stopped_by(self) -> JobState | None:
        if self._folder.cancel_requested:
            return "cancelled"
        return "interrupted" if self._is_orphaned() else None

    def _on_step(self) -> None:
        if self._stopped_by() or self._trials.is_out_of_time():
            raise StopTrials
        if time.time() - self._published > _PUBLISH_SECONDS:
            self._publish()

    def _on_trial_end(self, ended: EndedTrial) -> None:
        self._tracker.log_trial(ended)
        self._published = 0.0

    def _make_picks(self) -> None:
        summary, metric = self._summary, self._plan.metric
        limits = Limits(self._job.spec.max_params or math.inf, self._budget.scoring_seconds_per_row())
        summary.picks = save_picks(self._folder, self._trials.complete, self._dataset, self._test, metric, limits)
        self._publish()  # usable from here on, whatever becomes of MLflow
        try:
            fitted = self._baselines.result(min(max(self._budget.seconds_left, 2), 600))
        except TimeoutError:
            fitted = fit_baselines(self._dataset, constant_only=True)
            summary.warnings.append("The linear baseline did not finish within the budget.")
        summary.baselines = {
            name: score_baseline(baseline, self._dataset, self._test, metric) for name, baseline in fitted.items()
        }

    def _why_no_model(self) -> str:
        reasons = Counter(record.reason for record in self._trials.records)
        commonest = reasons.most_common(1)[0][0] if reasons else "None was started."
        return f"No trial finished. {commonest} The log is {self._folder.log}."

    def _publish(self) -> None:
        summary, records = self._summary, self._trials.records
        summary.run_id, summary.running = self._tracker.run_id, self._trials.n_running
        summary.seconds = round(time.time() - self._job.started, 1)
        summary.trials = TrialCounts.model_validate(Counter(record.state for record in records))
        for family in summary.families:
            standing = summary.families[family] = FamilyStanding(trials=sum(r.family == family for r in records))
            if own := [record for record in self._trials.complete if record.family == family]:
                best = min(own, key=lambda record: record.rank)
                standing.best_trial, standing.val_error, standing.params = (
                    best.number,
                    best.error,
                    best.params,
                )
        self._folder.write_summary(summary)
        self._published = time.time()
