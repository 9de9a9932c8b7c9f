"""One job from its first trial, or from where it was left, to its picks."""

import errno
import logging
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.files import progress
from treetune.search.coordination.context import JobContext, Runner
from treetune.search.coordination.delivery import Delivery
from treetune.search.coordination.provenance import record_provenance
from treetune.search.coordination.trials import StopTrials, Trials
from treetune.search.errors import LeaseLostError
from treetune.search.job.records import FamilyStanding, JobState, TrialCounts
from treetune.search.planning.budget import Budget
from treetune.search.planning.plan import make_plan
from treetune.search.results.comparing.baselines import Baselines
from treetune.search.results.front import COSTS, pareto_front
from treetune.search.results.margins import Blocks
from treetune.search.results.picks import save_picks
from treetune.search.results.sweep_results import SweepResults
from treetune.search.results.verdicts.rare_classes import missed_class_warnings
from treetune.search.results.verdicts.shortcomings import STOP_REASONS, family_warnings, quality_warnings
from treetune.search.storage.study import EndedTrial, Study
from treetune.search.storage.trial_store import StoredTrials
from treetune.search.system.redaction import brief

logger = logging.getLogger(__name__)

_PUBLISH_SECONDS = 1.0
_CANCEL_CHECK_SECONDS = 0.2
_HEAD_START_SECONDS = 5.0
_PROMOTION_SECONDS = 8.0
_LEAST_BASELINE_PATIENCE = 1.0
_MOST_BASELINE_PATIENCE = 60.0


class Coordinator:
    """Has `runner` train a job's trials within the budget, makes the picks, and keeps the job's summary up to date."""

    def __init__(self, context: JobContext, runner: Runner) -> None:
        self._context = context
        self._runner = runner
        self._store = context.job.store
        self._folder = context.folder
        self._record = self._store.read_record()
        self._summary = self._store.read_summary()
        self._dataset = Dataset.load(self._folder.dataset)
        if self._record.spec.validation:  # a job of format 1 says so only in its spec
            self._dataset = replace(self._dataset, validation_is_given=True)
        self._test = Examples.load(self._folder.test_data) if self._folder.test_data.exists() else None
        self._plan = make_plan(self._record.spec, self._dataset.problem)
        self._budget = self._make_budget()
        self._delivery = Delivery(context, self._record, self._summary, self._dataset.problem)
        self._baselines = Baselines(self._dataset, self._test, self._plan.metric, self._record.spec.seconds)
        self._step = progress.Step()
        self._last_published = 0.0
        self._last_cancel_check = 0.0
        self._trials_have_started = threading.Event()
        self._trials = Trials(
            self._folder,
            Study(self._store),
            self._record,
            self._dataset,
            self._plan,
            self._budget,
            self._on_trial_end,
            self._delivery.archive_trial if context.archive_trial else None,
        )
        self._sweep = self._trials.sweep and SweepResults(
            self._trials.sweep, StoredTrials(self._folder), self._dataset, self._plan.metric, self._record.spec
        )

    def run(self) -> None:
        """Take the job to its end. The outcome is in its stored summary."""
        summary = self._summary
        summary.state = "running"
        summary.error = None
        summary.picks = {}
        summary.replace_warnings("quality")
        summary.replace_warnings("classes")
        summary.replace_warnings("families")
        summary.in_mlflow = False
        preparation = threading.Thread(target=self._prepare_for_the_end, daemon=True)
        preparation.start()

        state = self._guarded(self._search)
        self._log_milestone("Trials are over")
        self._context.on_trials_over()
        self._delivery.stop_giving_way()
        self._trials_have_started.set()
        preparation.join()

        state = self._guarded(lambda: self._conclude(state))
        self._log_milestone("Picks are made")
        self._update_summary()
        self._delivery.close_run(state, self._trials.records, self._dataset, self._budget.seconds_left)
        if state == "finished" and self._record.spec.promote_as:
            self._publish()
            self._delivery.promote_best(self._record.spec.promote_as)
        summary.state = state
        self._log_milestone(f"The job is {state}")
        self._publish()

    def _make_budget(self) -> Budget:
        spec = self._record.spec
        n_test_rows = len(self._test.y) if self._test else 0
        promotion_seconds = min(_PROMOTION_SECONDS, spec.seconds / 4) if spec.promote_as else 0
        return Budget(
            started=self._context.clock_start,
            seconds=spec.seconds - promotion_seconds,
            trials=spec.trials,
            lanes=self._runner.n_lanes,
            n_test_rows=n_test_rows,
            start_seconds=self._elapsed() - self._summary.seconds,
            frozen_params=sum(cost.params for cost in self._record.backbones.values()),
        )

    def _prepare_for_the_end(self) -> None:
        """Start MLflow and the baselines once a trial runs, since their imports would hold up the first ones."""
        self._trials_have_started.wait(_HEAD_START_SECONDS)
        self._delivery.start()
        if self._test is not None:
            import_module("treetune.models.loading")  # before the baselines: SciPy trips over a half-imported torch
        self._baselines.start()

    def _guarded(self, stage: Callable[[], JobState]) -> JobState:
        """Run a stage so that, whatever breaks, the finished trials are kept and the job can be resumed."""
        try:
            return stage()
        except LeaseLostError:
            raise
        except Exception as error:
            logger.exception("The search broke off")
            job = self._store.name
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                cause = f"The disk is full, under {self._folder.path} or the temporary folder. Free some space."
            else:
                cause = f"{type(error).__name__}: {brief(error)}. See 'treetune logs {job}'."
            self._summary.error = f"The search broke off. {cause} 'treetune resume {job}' goes on from here."
            return "interrupted"

    def _search(self) -> JobState:
        self._log_milestone("Workers are there")
        try:
            self._on_step()
            with progress.following() as self._step:
                self._runner.run(self._trials, self._dataset, self._plan, self._record, self._on_step)
        except StopTrials:
            pass
        finally:
            self._step = progress.Step()
        return self._stopped_as() or "finished"

    def _conclude(self, state: JobState) -> JobState:
        """End the trials that still run, and make the picks or say why there are none."""
        self._trials.stop_running(STOP_REASONS[state], "failed" if state == "interrupted" else "pruned")
        if self._sweep:
            self._sweep.conclude(self._summary)
        complete = self._trials.complete
        self._summary.fronts = {cost: [record.number for record in pareto_front(complete, cost)] for cost in COSTS}
        shortfall = self._plan.limits.shortfall(complete, self._store.name)
        if complete and not shortfall:
            self._make_picks()
            self._collect_baselines()
            self._warn_of_shortcomings(state)
            record_provenance(self._folder, self._record, self._summary, self._dataset, self._test)
        elif state == "finished":
            see_logs = f"See 'treetune logs {self._store.name}'."
            self._summary.error = shortfall or f"{self._trials.why_none_finished()} {see_logs}"
            return "failed"
        elif shortfall and not self._summary.error:
            self._summary.error = shortfall
        return state

    def _make_picks(self) -> None:
        complete = self._trials.complete
        shutil.rmtree(self._folder.pick("best").parent, ignore_errors=True)  # from before a resume
        limits = replace(self._plan.limits, seconds_per_row=self._budget.scoring_seconds_per_row())
        refit = self._plan.refit
        picks = save_picks(
            self._folder,
            complete,
            self._dataset,
            self._test,
            self._plan.metric,
            limits,
            refit,
            self._record.earlier_picks,
        )
        missing = [pick for pick in self._plan.pick_plans if pick not in picks]
        reasons = [limits.why_pick_is_missing(pick, complete, self._store.name) for pick in missing]
        if refit and len(complete) < len(refit.parts):
            reasons.append(
                f"Only {len(complete)} of the model's {len(refit.parts)} configs were trained, and share its weight."
            )
        for key in self._record.backbones:
            self._folder.test_features(key).unlink(missing_ok=True)
        self._summary.picks = picks
        self._summary.replace_warnings("picks", reasons)
        self._publish()  # usable from here on, whatever becomes of MLflow

    def _collect_baselines(self) -> None:
        # Half of what is left stays for the report and MLflow.
        affordable = 0.0 if self._stopped_as() else self._budget.seconds_left / 2
        patience = min(max(affordable, _LEAST_BASELINE_PATIENCE), _MOST_BASELINE_PATIENCE)
        self._summary.baselines, warnings = self._baselines.finish(patience)
        self._summary.replace_warnings("baselines", warnings)

    def _warn_of_shortcomings(self, state: JobState) -> None:
        summary = self._summary
        best = summary.picks["best"]
        predicted = StoredTrials(self._folder).blended_predictions(best.shares_by_trial)
        errors = Blocks(self._dataset).errors(predicted, self._plan.metric)
        summary.replace_warnings("quality", quality_warnings(summary, errors, self._baselines.errors))
        problem = self._dataset.problem
        y = self._dataset.validation_targets()
        summary.replace_warnings(
            "classes", missed_class_warnings(problem, y, predicted, best.decision(problem.positive))
        )
        n_trials = self._record.spec.trials
        is_owed_a_turn = state == "finished" and (n_trials is None or n_trials >= len(self._plan.families))
        summary.replace_warnings("families", family_warnings(self._plan, self._trials.records, is_owed_a_turn))

    def _stopped_as(self) -> JobState | None:
        """Return the state that the job ends in if it has been told to stop, and otherwise None."""
        if self._store.cancel_requested():
            return "cancelled"
        return "interrupted" if self._context.is_orphaned() else None

    def _on_step(self) -> None:
        self._trials.settle()
        self._delivery.give_way()
        if self._trials.has_started:
            self._trials_have_started.set()
        if time.time() - self._last_cancel_check > _CANCEL_CHECK_SECONDS:
            self._last_cancel_check = time.time()
            if self._stopped_as() or self._trials.is_out_of_time():
                raise StopTrials
        if time.time() - self._last_published > _PUBLISH_SECONDS:
            self._publish()

    def _on_trial_end(self, ended: EndedTrial) -> None:
        self._delivery.log_trial(ended)
        # The summary is then due soon, and trials that end together are published once.
        self._last_published = min(self._last_published, time.time() - _PUBLISH_SECONDS + _CANCEL_CHECK_SECONDS)

    def _publish(self) -> None:
        self._update_summary()
        self._store.write_summary(self._summary)
        self._last_published = time.time()

    def _update_summary(self) -> None:
        summary = self._summary
        summary.run_id = self._delivery.run_id
        summary.running = self._trials.n_running if summary.state == "running" else 0
        step = self._step
        summary.activity = f"{step.name}: {step.n_done / step.n_items:.0%}" if step.n_done < step.n_items else None
        summary.seconds = round(self._elapsed(), 1)
        summary.trials = TrialCounts.model_validate(Counter(record.state for record in self._trials.records))
        summary.families = {family: self._standing(family) for family in summary.families}
        if self._sweep:
            self._sweep.update(summary)

    def _standing(self, family: str) -> FamilyStanding:
        n_trials = sum(record.family == family for record in self._trials.records)
        complete = [record for record in self._trials.complete if record.family == family]
        if not complete:
            return FamilyStanding(trials=n_trials)
        best = min(complete, key=lambda record: record.rank)
        return FamilyStanding(trials=n_trials, best_trial=best.number, val_error=best.error, params=best.params)

    def _elapsed(self) -> float:
        return time.time() - self._context.clock_start

    def _log_milestone(self, milestone: str) -> None:
        logger.info("%s after %.1f s", milestone, self._elapsed())
