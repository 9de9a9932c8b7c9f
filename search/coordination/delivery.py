"""Getting a job's results to its user: MLflow's runs, the archive of trials, the report and the registry."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from treetune.inputs.dataset import Dataset
from treetune.inputs.problem import Problem
from treetune.search.coordination.context import JobContext
from treetune.search.job.records import GUESSING, JobRecord, JobState, JobSummary, TrialRecord
from treetune.search.promotion.candidates import JobCandidate
from treetune.search.promotion.job_pick import JobPick
from treetune.search.promotion.registry import promote
from treetune.search.reporting.page import render_report
from treetune.search.storage.study import EndedTrial
from treetune.search.system.redaction import brief
from treetune.search.tracking.runs import JobRun
from treetune.search.tracking.tracker import Tracker

logger = logging.getLogger(__name__)

# At the end of a job that someone waits for, an MLflow that is down gets what is left of the budget, within these.
_LEAST_MLFLOW_PATIENCE = 2.0
_MOST_MLFLOW_PATIENCE = 35.0
_UPLOADS_AT_ONCE = 4
_PRESSED_SHARE = 0.25  # of a core; logging as many trials takes more than that again, under the same GIL
_LOAD_WINDOW_SECONDS = 2.0


class Delivery:
    """Passes on what the coordinator has made. What fails here is noted in `summary`, and never costs a trial."""

    def __init__(self, context: JobContext, record: JobRecord, summary: JobSummary, problem: Problem) -> None:
        self._context = context
        self._summary = summary
        self._tracker = Tracker(JobRun(record, summary.run_id, problem))
        self._uploader = ThreadPoolExecutor(_UPLOADS_AT_ONCE, "uploader")
        self._artifacts: dict[int, dict[str, Any]] = {}
        self._load_since = time.monotonic(), time.thread_time()

    @property
    def run_id(self) -> str | None:
        """Of the job's run in MLflow, once there is one."""
        return self._tracker.run.run_id

    def start(self) -> None:
        """Begin to write to MLflow. Until then the writes wait."""
        self._tracker.start()

    def log_trial(self, ended: EndedTrial) -> None:
        """Queue a trial's run for MLflow, and keep its documents for the report."""
        self._artifacts[ended.record.number] = ended.artifacts
        self._tracker.write(lambda run: run.log_trial(ended))

    def give_way(self) -> None:
        """Hold the trials' runs back for as long as the calling thread is pressed to keep the lanes busy."""
        wall, busy = self._load_since
        elapsed = time.monotonic() - wall
        if elapsed > _LOAD_WINDOW_SECONDS:
            self._tracker.hold_back(time.thread_time() - busy > _PRESSED_SHARE * elapsed)
            self._load_since = time.monotonic(), time.thread_time()

    def stop_giving_way(self) -> None:
        """Log at full speed from now on."""
        self._tracker.hold_back(False)

    def archive_trial(self, number: int) -> Future[None]:
        """Start to copy a complete trial's files to the context's durable place."""
        copy = self._context.archive_trial
        assert copy is not None
        return self._uploader.submit(self._tracker.write_now_if_up, lambda run: copy(run, number))

    def close_run(self, state: JobState, records: Sequence[TrialRecord], dataset: Dataset, seconds_left: float) -> None:
        """Log the picks and the report, end the job's run, and wait for MLflow to have it all.

        Args:
            state: How the job ended.
            records: All its trials.
            dataset: For the report's errors of the best pick.
            seconds_left: Of the budget.
        """
        summary = self._summary
        self._tracker.write(lambda run: run.log_picks(summary.picks))
        summary.replace_warnings("tracking")
        self._write_report(state, records, dataset)
        self._tracker.write(lambda run: run.close(state, summary, records))
        patience = min(max(seconds_left, _LEAST_MLFLOW_PATIENCE), _MOST_MLFLOW_PATIENCE)
        why_missing = self._tracker.close(self._context.mlflow_patience or patience)
        summary.in_mlflow = why_missing is None
        if why_missing:
            warning = (
                f"MLflow at {summary.tracking_uri} lacks part of this job, which is safe on disk. "
                f"'treetune resume {summary.job}' writes the rest. {why_missing}"
            )
            summary.replace_warnings("tracking", [warning])

    def promote_best(self, name: str) -> None:
        """Promote the best pick, as the job's stored summary has it, under `name`, unless it only guesses."""
        job = self._context.job
        command = f"treetune promote {job.name} --as {name}"
        if self._summary.is_guessing(self._summary.picks["best"]):
            self._summary.error = f"The best pick was not promoted, since it {GUESSING}. To do so anyway: {command}"
            return
        try:
            self._summary.promoted = promote(JobCandidate(JobPick(job)), name).model_uri
        except Exception as error:  # the search itself is done, and must be recorded as that
            self._summary.error = f"The best pick was not promoted. {brief(error)} To try again: {command}"

    def _write_report(self, state: JobState, records: Sequence[TrialRecord], dataset: Dataset) -> None:
        folder = self._context.folder
        self._summary.replace_warnings("report")
        try:
            summary = self._summary.model_copy(update={"state": state})
            page = render_report(folder, summary, records, dataset, self._artifacts)
            self._tracker.write(lambda run: run.log_report(page))
            folder.report.write_text(page, encoding="utf-8")
        except Exception as error:  # the picks are what matters
            logger.exception("The report failed")
            self._summary.replace_warnings("report", [f"report.html could not be written: {brief(error)}"])
