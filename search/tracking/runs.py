"""The layout in MLflow: a parent run for a job, a child run for each trial. Every write may be repeated."""

import getpass
import json
import math
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from treetune.inputs.problem import Problem
from treetune.models.registry import FAMILIES
from treetune.search.job.metric_function import MetricFunction
from treetune.search.job.records import JobRecord, JobState, JobSummary, Pick, Scores, TrialRecord
from treetune.search.job.remote_data import shown
from treetune.search.job.spec import DATA_KEYS, JobSpec
from treetune.search.system.redaction import redacted
from treetune.search.tracking.access import refusal_status
from treetune.search.tracking.client import EXPERIMENT, artifacts_at, ensure_experiment, open_client

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Run

    from treetune.search.storage.study import EndedTrial

_LIBRARIES = ("treetune", "torch", "ray", "optuna", "mlflow", "numpy", "pandas")
_RUN_STATUS = {"complete": "FINISHED", "finished": "FINISHED", "failed": "FAILED"}
_TRIAL_TAG = "treetune.trial"
_MAX_TEXT = 4000
_LONGEST_DATASET_NAME = 200
_OF_EVERY_PICK = ("val_error", "val_accuracy", "test_error", "test_accuracy", "params", "leaves", "latency_ms")


class JobRun:
    """A job's parent run, and the child runs of its trials.

    Args:
        job: Names the store, among much else.
        run_id: The parent run, if it is known. Otherwise `schedule` or `open` finds or makes it.
        problem: The job's, by which the settings that had no effect on a trial are left out.
    """

    def __init__(self, job: JobRecord, run_id: str | None = None, problem: Problem | None = None) -> None:
        self._job = job
        self._problem = problem
        self.run_id = run_id
        self._children: dict[int, str] = {}  # run ids, by the trial's number
        self._ended: set[int] = set()
        self._artifact_uris: dict[str, str] = {}  # by run id
        self._children_are_stale = True

    @cached_property
    def client(self) -> "MlflowClient":
        """The client for the job's own store."""
        return open_client(self._job.tracking_uri)

    @cached_property
    def experiment_id(self) -> str:
        """The experiment that holds the job."""
        return ensure_experiment(self.client, self._job.spec.experiment or EXPERIMENT)

    def mark_children_stale(self) -> None:
        """Look in MLflow before making another child run, since a write that failed may yet have landed."""
        self._children_are_stale = True

    def schedule(self) -> str:
        """Mark the parent run as waiting for its coordinator, and return its id."""
        run_id = self._parent()
        self.client.update_run(run_id, "SCHEDULED")
        return run_id

    def open(self) -> None:
        """Mark the parent run as running, and log the job's settings and the libraries' versions."""
        run_id = self._parent()
        self.client.update_run(run_id, "RUNNING")
        spec = _as_shown(self._job.spec)
        params = {key: value for key, value in spec.model_dump(exclude_none=True).items() if value not in ({}, [])}
        if self._job.spec.blueprint:
            params["refit_of"] = self._job.spec.blueprint.model
        # MLflow lets no parameter change, so the new limits of an extended job are only in its job.yaml.
        logged = self.client.get_run(run_id).data.params
        params = {key: value for key, value in params.items() if key not in logged}
        tags = {"treetune.data_digest": self._job.data_digest, "treetune.state": "running"}
        tags |= {f"treetune.version.{library}": version(library) for library in _LIBRARIES}
        self._log(run_id, params, tags=tags)
        self._log_dataset(run_id)
        self.client.log_dict(run_id, spec.model_dump(exclude_defaults=True), "job.yaml")
        from treetune.search.tracking.logged_models import prepare_packaging  # it imports pandas

        prepare_packaging()

    def log_trial(self, ended: "EndedTrial") -> None:
        """Log a trial as a child run, unless it is already there in full. So a resumed job offers them all again."""
        record = ended.record
        self._parent()  # if making it was refused, no trial's run must be left without one
        self._refresh_children()
        if record.number in self._ended:
            return
        if record.number not in self._children:
            self._children[record.number] = self._create_child(record)
        run_id = self._children[record.number]
        status = _run_status(record.state)
        end_time = _milliseconds(record.started + record.seconds)
        try:
            self._log(run_id, self._params_in_effect(record), _trial_metrics(record), curve=_curve(ended))
            self._log_dataset(run_id)
            self._log_documents(run_id, ended.artifacts)
        except Exception as error:
            if is_final_refusal(error):
                self.client.set_terminated(run_id, status, end_time)
            raise
        self.client.set_terminated(run_id, status, end_time)
        self._ended.add(record.number)

    def log_picks(self, picks: Mapping[str, Pick]) -> None:
        """Log each pick that is still in a folder, and give it its `models:/` URI."""
        for name, pick in picks.items():
            if not pick.model_uri.startswith("models:/"):
                pick.model_uri = self.log_model(name, Path(pick.model_uri), pick)

    def log_model(self, name: str, folder: Path, pick: Pick | None = None) -> str:
        """Log the saved model in `folder` under `name`, with the scores of `pick`, and return its URI."""
        tags = {"treetune.job": str(self._job.spec.name), "treetune.pick": name}
        # A model's metrics are also its run's, where one that `best` lacks would pass for that pick's.
        metrics = {key: value for key, value in _numbers_of(pick).items() if key in _OF_EVERY_PICK} if pick else {}
        from treetune.search.tracking.logged_models import log_model  # it imports pandas

        return log_model(self.client, self.experiment_id, str(self.run_id), name, folder, tags, metrics)

    def log_report(self, page: str) -> None:
        """Log the HTML of the job's report."""
        self.client.log_text(str(self.run_id), page, "report.html")

    def close(self, state: JobState, summary: JobSummary, records: Sequence[TrialRecord]) -> None:
        """Log the scores of the picks and baselines and the leaderboard of `records`, and end the parent run."""
        try:
            self._log_results(summary, records)
        except Exception as error:
            if is_final_refusal(error):
                self.end(state)
            raise
        self.end(state)

    def _log_results(self, summary: JobSummary, records: Sequence[TrialRecord]) -> None:
        run_id = str(self.run_id)
        scored: dict[str, Scores] = {**summary.picks, **summary.baselines}
        metrics: dict[str, float] = {}
        for name, scores in scored.items():
            metrics |= {f"{name}.{key}": value for key, value in _numbers_of(scores).items()}
        self._log(run_id, metrics=metrics)
        if summary.picks:  # at a later step than the logged models' own, so that they are the ones that the run shows
            best = {key: value for key, value in _numbers_of(summary.picks["best"]).items() if key in _OF_EVERY_PICK}
            self._log(run_id, metrics=best | {"seconds": summary.seconds}, step=1)
        ranked = sorted(records, key=lambda record: (record.state != "complete", record.rank))
        leaderboard = [record.model_dump(exclude_none=True) for record in ranked]
        self.client.log_text(run_id, json.dumps(leaderboard, indent=1), "leaderboard.json")
        if summary.sweep:
            result = summary.as_dict()
            self.client.log_dict(run_id, {key: result[key] for key in ("sweep", "sweep_design")}, "sweep.json")
        self.client.set_tag(run_id, "treetune.metric", summary.metric, synchronous=True)
        self._log_warnings(summary)

    def end(self, state: JobState) -> None:
        """End the parent run in the job's `state`."""
        self.client.set_tag(str(self.run_id), "treetune.state", state, synchronous=True)
        self.client.set_terminated(str(self.run_id), _run_status(state))

    def end_leftovers(self) -> None:
        """End the runs that a crash left open, for a job that will never be resumed."""
        self._refresh_children()
        for number in self._children.keys() - self._ended:
            self.client.set_terminated(self._children[number], "KILLED")
        if self.client.get_run(str(self.run_id)).info.status in ("RUNNING", "SCHEDULED"):
            self.end("interrupted")

    def _log_warnings(self, summary: JobSummary) -> None:
        """Log the warnings as tags, which are set even if empty, since a resumed job may drop some."""
        # The gravest come first, in case the tag is cut short.
        warnings = sorted(summary.warning_details, key=lambda warning: warning.kind != "quality")
        tags = {
            "treetune.warnings": "\n".join(redacted(warning.text) for warning in warnings)[:_MAX_TEXT],
            "treetune.warning_kinds": ",".join(sorted({warning.kind for warning in warnings})),
        }
        self._log(str(self.run_id), tags=tags)

    def _params_in_effect(self, record: TrialRecord) -> dict[str, Any]:
        family = FAMILIES[record.registered_family]
        idle = family.idle_settings(family.configure(record.config), self._problem) if self._problem else set()
        return {"family": record.family} | {name: value for name, value in record.config.items() if name not in idle}

    def _log_dataset(self, run_id: str) -> None:
        from mlflow.entities import Dataset, DatasetInput, InputTag

        job = self._job
        source = shown(job.spec.data) if job.spec.data else ""
        name = PurePosixPath(source).name[:_LONGEST_DATASET_NAME] or "DataFrame"
        dataset = Dataset(name, job.data_digest[:8] or "unread", "local", json.dumps({"uri": source}))
        self.client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])

    def _parent(self) -> str:
        if self.run_id is None:
            found = self.client.search_runs([self.experiment_id], f"tags.`treetune.id` = '{self._job.id}'")
            if found:
                self.run_id = found[0].info.run_id
            else:
                tags = {"treetune.id": self._job.id}
                self.run_id = self._create_run(str(self._job.spec.name), "job", self._job.started, tags)
        return self.run_id

    def _refresh_children(self) -> None:
        """Find the trials' runs that an earlier coordinator, or a write that seemed to fail, has made."""
        if not self._children_are_stale:
            return
        for run in self._child_runs():
            if _TRIAL_TAG not in run.data.tags:  # the user's own
                continue
            number = int(run.data.tags[_TRIAL_TAG])
            self._children[number] = run.info.run_id
            self._artifact_uris[run.info.run_id] = run.info.artifact_uri
            if run.info.status != "RUNNING":
                self._ended.add(number)
        self._children_are_stale = False

    def _child_runs(self) -> Iterator["Run"]:
        wanted = f"tags.mlflow.parentRunId = '{self.run_id}'"
        page = self.client.search_runs([self.experiment_id], wanted)
        yield from page
        while page.token:
            page = self.client.search_runs([self.experiment_id], wanted, page_token=page.token)
            yield from page

    def _create_child(self, record: TrialRecord) -> str:
        tags = {
            "mlflow.parentRunId": str(self.run_id),
            _TRIAL_TAG: str(record.number),
            "treetune.family": record.family,
            "treetune.state": record.state,
        }
        if record.worker:
            tags["treetune.worker"] = record.worker
        if record.reason:
            tags["treetune.reason"] = redacted(record.reason)[:_MAX_TEXT]
        return self._create_run(record.title, "trial", record.started, tags)

    def _create_run(self, name: str, kind: str, started: float, tags: Mapping[str, str]) -> str:
        tags = {"treetune.job": str(self._job.spec.name), "treetune.kind": kind, **tags}
        tags["mlflow.user"] = self._job.user or current_user()
        created = self.client.create_run(self.experiment_id, _milliseconds(started), tags, name).info
        self._artifact_uris[created.run_id] = created.artifact_uri
        return str(created.run_id)

    def _log_documents(self, run_id: str, documents: Mapping[str, Any]) -> None:
        """Log JSON files. The client's `log_text` would first fetch the whole run, to learn where they go."""
        with tempfile.TemporaryDirectory() as scratch:
            for name, document in documents.items():
                path = Path(scratch, name)
                path.write_text(json.dumps(document, indent=1))
                artifacts_at(self.client, self._artifact_uris[run_id]).log_artifact(str(path))

    def _log(
        self,
        run_id: str,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, str] | None = None,
        curve: Sequence["Metric"] = (),
        step: int = 0,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now = _milliseconds(time.time())
        finite = [Metric(key, value, now, step) for key, value in (metrics or {}).items() if math.isfinite(value)]
        self.client.log_batch(
            run_id,
            metrics=[*curve, *finite],
            params=[Param(key, _as_text(value)) for key, value in (params or {}).items()],
            tags=[RunTag(key, value) for key, value in (tags or {}).items()],
            synchronous=True,
        )


def current_user() -> str:
    """Return the login of whoever runs this process. A container's user may have none."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown"


def _as_shown(spec: JobSpec) -> JobSpec:
    """Return the settings without secrets, a function's code or a model's blueprint."""
    sources = {key: shown(source) for key in DATA_KEYS if (source := getattr(spec, key))}
    metric = spec.metric.name if isinstance(spec.metric, MetricFunction) else spec.metric
    return spec.model_copy(update={**sources, "metric": metric, "blueprint": None})


def is_final_refusal(error: Exception) -> bool:
    """Tell whether MLflow would refuse the same write for ever."""
    return refusal_status(error) is not None


def _run_status(state: str) -> str:
    return _RUN_STATUS.get(state, "KILLED")


def _numbers_of(scores: Scores) -> dict[str, float]:
    return {key: value for key, value in scores.model_dump().items() if isinstance(value, int | float)}


def _curve(ended: "EndedTrial") -> list["Metric"]:
    """Return a trial's losses, with thousandths of its training for steps."""
    from mlflow.entities import Metric

    points = []
    for progress, train_loss, val_loss in ended.curve:
        timestamp = _milliseconds(ended.record.started + progress * ended.record.seconds)
        step = round(1000 * progress)
        points += [Metric("train_loss", train_loss, timestamp, step), Metric("val_loss", val_loss, timestamp, step)]
    return points


def _trial_metrics(record: TrialRecord) -> dict[str, float]:
    metrics = {"seconds": record.seconds, **record.metrics}
    if record.gpus:
        metrics["gpus"] = record.gpus
    metrics |= {f"val_{name}": score for name, score in record.scores.items()}
    if record.error is not None:
        metrics |= {"val_error": record.error, "params": record.params}
    if record.fold_sizes:
        _, n_leaves = record.own_size
        metrics |= {"leaves": n_leaves, "latency_ms": record.latency_ms}
    return metrics


def _as_text(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value)
    return text[:_MAX_TEXT]


def _milliseconds(seconds: float) -> int:
    return round(1000 * seconds)
