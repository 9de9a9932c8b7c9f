"""One job from its first trial, or from where it was left, to its logged picks."""

import errno
import logging
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any, Protocol

from treetune.inputs.dataset import Dataset, Examples
from treetune.search.coordination.trials import StopTrials, Trials
from treetune.search.errors import LeaseLostError
from treetune.search.job.records import FamilyStanding, JobRecord, JobState, TrialCounts
from treetune.search.planning.budget import Budget
from treetune.search.planning.plan import Plan, make_plan
from treetune.search.reporting.page import render_report
from treetune.search.results.baselines import Baselines, is_baseline_warning
from treetune.search.results.front import COSTS, pareto_front
from treetune.search.results.picks import save_picks
from treetune.search.storage.job_store import JobStore
from treetune.search.storage.study import EndedTrial, Study
from treetune.search.system.redaction import brief
from treetune.search.system.workspace import JobFolder
from treetune.search.tracking.runs import JobRun
from treetune.search.tracking.tracker import Tracker

logger = logging.getLogger(__name__)

_PUBLISH_SECONDS = 1.0
_CANCEL_CHECK_SECONDS = 0.2
_HEAD_START_SECONDS = 5.0
_PROMOTION_SECONDS = 8.0
_BASELINE_PATIENCE = (1.0, 60.0)
_MLFLOW_PATIENCE = (2.0, 35.0)  # at the end of a job that someone waits for, within what is left of its budget


class Runner(Protocol):
    """What trains a job's trials."""

    @property
    def n_lanes(self) -> int: ...

    def run(self, trials: Trials, dataset: Dataset, plan: Plan, job: JobRecord, on_step: Callable[[], None]) -> None:
        """Until `trials` has no more to begin and all have ended, or `on_step` raises."""


@dataclass(frozen=True)
class Post:
    """Where and how a coordinator works."""

    store: JobStore
    folder: JobFolder
    clock_start: float
    """When the job would have started, had it never waited in a queue or lain interrupted."""
    is_orphaned: Callable[[], bool] = lambda: False
    """Whether the command that it works for is gone."""
    archive_trial: Callable[[JobRun, int], None] | None = None
    """Where `folder` is not durable: copies a trial's files to a place that is."""
    on_trials_over: Callable[[], None] = lambda: None
    mlflow_patience: float | None = None


class Coordinator:
    def __init__(self, post: Post, runner: Runner) -> None:
        self._post, self._runner, self._store, self._folder = post, runner, post.store, post.folder
        self._job, self._summary = self._store.read_record(), self._store.read_summary()
        self._dataset = Dataset.load(self._folder.dataset)
        self._test = Examples.load(self._folder.test_data) if self._folder.test_data.exists() else None
        spec, problem = self._job.spec, self._dataset.problem
        self._plan = make_plan(spec, problem)
        n_test_rows = len(self._test.y) if self._test else 0
        start_seconds = time.time() - post.clock_start - self._summary.seconds
        frozen_seconds = n_test_rows * sum(cost.seconds_per_image for cost in self._job.backbones.values())
        seconds = spec.seconds - (min(_PROMOTION_SECONDS, spec.seconds / 4) if spec.promote_as else 0)
        self._budget = Budget(
            post.clock_start, seconds, spec.trials, runner.n_lanes, n_test_rows, start_seconds, frozen_seconds
        )
        self._tracker = Tracker(JobRun(self._job, self._summary.run_id))
        self._artifacts: dict[int, dict[str, Any]] = {}
        self._published = self._cancel_checked = 0.0
        self._uploader = ThreadPoolExecutor(1, "uploader")
        study, archive = Study(self._store), post.archive_trial and partial(self._archive, post.archive_trial)
        self._trials = Trials(
            self._folder, study, self._job, problem, self._plan, self._budget, self._on_trial_end, archive
        )
        self._under_way = threading.Event()
        self._chores = threading.Thread(target=self._start_chores, daemon=True)
        self._baselines = Baselines(self._dataset, self._test, self._plan.metric, spec.seconds)

    def run(self) -> None:
        summary = self._summary
        summary.state, summary.error, summary.picks, summary.in_mlflow = "running", None, {}, False
        self._chores.start()
        state = self._guarded(self._search)
        self._note("Trials are over")
        self._post.on_trials_over()
        self._under_way.set()
        self._chores.join()
        state = self._guarded(lambda: self._conclude(state))
        self._note("Picks are made")
        self._close_run(state)
        if state == "finished" and self._job.spec.promote_as:
            self._promote(self._job.spec.promote_as)
        summary.state = state
        self._note(f"The job is {state}")
        self._publish()

    def _start_chores(self) -> None:
        """What the job's end needs. Their imports would keep Tune from starting the first trials."""
        self._under_way.wait(_HEAD_START_SECONDS)
        self._tracker.start()
        if self._test is not None:
            import_module("treetune.models.predictor")
        self._baselines.start()

    def _guarded(self, stage: Callable[[], JobState]) -> JobState:
        """Whatever breaks, the finished trials are kept and the job can be resumed."""
        try:
            return stage()
        except LeaseLostError:
            raise
        except Exception as error:
            logger.exception("The search broke off")
            job, cause = (
                self._store.name,
                f"{type(error).__name__}: {brief(error)}. See 'treetune logs {self._store.name}'.",
            )
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                cause = f"The disk is full, under {self._folder.path} or the temporary folder. Free some space."
            self._summary.error = f"The search broke off. {cause} 'treetune resume {job}' goes on from here."
            return "interrupted"

    def _search(self) -> JobState:
        self._note("Workers are there")
        try:
            self._on_step()
            self._runner.run(self._trials, self._dataset, self._plan, self._job, self._on_step)
        except StopTrials:
            pass
        return self._stopped_by() or "finished"

    def _conclude(self, state: JobState) -> JobState:
        reason = "The budget ran out." if state == "finished" else f"The job was {state}."
        self._trials.stop_running(reason, "failed" if state == "interrupted" else "pruned")
        complete = self._trials.complete
        self._summary.fronts = {cost: [record.number for record in pareto_front(complete, cost)] for cost in COSTS}
        shortfall = self._plan.limits.shortfall(complete, self._store.name)
        if complete and not shortfall:
            self._make_picks()
        elif state == "finished":
            self._summary.error = (
                shortfall or f"{self._trials.why_none_finished()} See 'treetune logs {self._store.name}'."
            )
            return "failed"
        elif shortfall and not self._summary.error:
            self._summary.error = shortfall
        return state

    def _close_run(self, state: JobState) -> None:
        summary, records = self._summary, self._trials.records
        self._tracker.write(lambda run: run.log_picks(summary.picks))
        self._write_report(state)
        self._tracker.write(lambda run: run.close(state, summary, records))
        least, most = _MLFLOW_PATIENCE
        missing = self._tracker.close(self._post.mlflow_patience or min(max(self._budget.seconds_left, least), most))
        summary.in_mlflow = missing is None
        summary.warnings = [warning for warning in summary.warnings if not warning.startswith("MLflow at")]
        if missing:
            summary.warnings.append(
                f"MLflow at {summary.tracking_uri} lacks part of this job, which is safe on disk. "
                f"'treetune resume {summary.job}' writes the rest. {missing}"
            )

    def _write_report(self, state: JobState) -> None:
        try:
            self._count_trials()
            summary = self._summary.model_copy(update={"state": state})
            page = render_report(self._folder, summary, self._trials.records, self._dataset, self._artifacts)
            self._tracker.write(lambda run: run.log_report(page))
            self._folder.report.write_text(page, encoding="utf-8")
        except Exception as error:  # the picks are what matters
            logger.exception("The report failed")
            self._summary.warnings.append(f"report.html could not be written: {brief(error)}")

    def _promote(self, name: str) -> None:
        from treetune.search.control.references import DEFAULT_PICK, JobPick
        from treetune.search.promotion.registry import promote

        self._publish()
        try:
            self._summary.promoted = promote(JobPick(self._store, DEFAULT_PICK), name).model_uri
        except Exception as error:  # the search itself is done, and must be recorded as that
            command = f"treetune promote {self._store.name} --as {name}"
            self._summary.error = f"The best pick was not promoted. {brief(error)} To try again: {command}"

    def _note(self, milestone: str) -> None:
        logger.info("%s after %.1f s", milestone, time.time() - self._post.clock_start)

    def _stopped_by(self) -> JobState | None:
        if self._store.cancel_requested():
            return "cancelled"
        return "interrupted" if self._post.is_orphaned() else None

    def _on_step(self) -> None:
        self._trials.settle()
        if self._trials.has_started:
            self._under_way.set()
        if time.time() - self._cancel_checked > _CANCEL_CHECK_SECONDS:
            self._cancel_checked = time.time()
            if self._stopped_by() or self._trials.is_out_of_time():
                raise StopTrials
        if time.time() - self._published > _PUBLISH_SECONDS:
            self._publish()

    def _archive(self, copy: Callable[[JobRun, int], None], number: int) -> Future[None]:
        return self._uploader.submit(self._tracker.write_now_if_up, lambda run: copy(run, number))

    def _on_trial_end(self, ended: EndedTrial) -> None:
        self._artifacts[ended.record.number] = ended.artifacts
        self._tracker.write(lambda run: run.log_trial(ended))
        self._published = min(self._published, time.time() - _PUBLISH_SECONDS + _CANCEL_CHECK_SECONDS)

    def _make_picks(self) -> None:
        summary, metric, complete = self._summary, self._plan.metric, self._trials.complete
        shutil.rmtree(self._folder.pick("best").parent, ignore_errors=True)  # from before a resume
        limits = replace(self._plan.limits, seconds_per_row=self._budget.scoring_seconds_per_row())
        summary.picks = save_picks(self._folder, complete, self._dataset, self._test, metric, limits)
        summary.warnings = [warning for warning in summary.warnings if not warning.startswith("No readable tree")]
        for pick in self._plan.pick_plans.keys() - summary.picks.keys():
            summary.warnings.append(limits.why_pick_is_missing(pick, complete, self._store.name))
        self._publish()  # usable from here on, whatever becomes of MLflow
        least, most = _BASELINE_PATIENCE
        # Half of what is left stays for the report and MLflow.
        patience = least if self._stopped_by() else min(max(self._budget.seconds_left / 2, least), most)
        summary.baselines, missing = self._baselines.finish(patience)
        summary.warnings = [warning for warning in summary.warnings if not is_baseline_warning(warning)] + missing

    def _count_trials(self) -> None:
        self._summary.trials = TrialCounts.model_validate(Counter(record.state for record in self._trials.records))

    def _publish(self) -> None:
        summary, records = self._summary, self._trials.records
        summary.run_id = self._tracker.run.run_id
        summary.running = self._trials.n_running if summary.state == "running" else 0
        summary.seconds = round(time.time() - self._post.clock_start, 1)
        self._count_trials()
        for family in summary.families:
            standing = summary.families[family] = FamilyStanding(trials=sum(r.family == family for r in records))
            if own := [record for record in self._trials.complete if record.family == family]:
                best = min(own, key=lambda record: record.rank)
                standing.best_trial, standing.val_error, standing.params = best.number, best.error, best.params
        self._store.write_summary(summary)
        self._published = time.time()
