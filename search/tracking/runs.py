"""The layout in MLflow: a parent run for a job, a child run for each trial. Every write may be repeated."""

import json
import math
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treetune.search.job.records import JobRecord, JobState, JobSummary, Pick, Scores, TrialRecord
from treetune.search.job.remote_data import shown
from treetune.search.job.spec import DATA_KEYS
from treetune.search.system.redaction import redacted
from treetune.search.tracking.client import artifacts_at, ensure_experiment, open_client
from treetune.search.tracking.logged_models import log_model, prepare_packaging

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from treetune.search.storage.study import EndedTrial

EXPERIMENT = "treetune"
_LIBRARIES = ("treetune", "torch", "ray", "optuna", "mlflow", "numpy", "pandas")
_RUN_STATUS = {"complete": "FINISHED", "finished": "FINISHED", "failed": "FAILED"}
_MAX_TEXT = 4000


class JobRun:
    def __init__(self, job: JobRecord, run_id: str | None = None) -> None:
        self._job, self.run_id = job, run_id
        self._children: dict[int, str] = {}
        self._ended: set[int] = set()
        self._artifact_uris: dict[str, str] = {}
        self._in_doubt = True

    @cached_property
    def client(self) -> "MlflowClient":
        return open_client(self._job.tracking_uri)

    @cached_property
    def experiment_id(self) -> str:
        return ensure_experiment(self.client, EXPERIMENT)

    def doubt(self) -> None:
        """A write that failed may yet have landed, so look before making a run again."""
        self._in_doubt = True

    def schedule(self) -> str:
        run_id = self._parent()
        self.client.update_run(run_id, "SCHEDULED")
        return run_id

    def open(self) -> None:
        run_id, spec = self._parent(), self._job.spec
        self.client.update_run(run_id, "RUNNING")
        spec = spec.model_copy(update={key: shown(at) for key in DATA_KEYS if (at := getattr(spec, key))})
        given = spec.model_dump(exclude_none=True)
        tags = {"treetune.data_digest": self._job.data_digest, "treetune.state": "running"}
        tags |= {f"treetune.version.{library}": version(library) for library in _LIBRARIES}
        self._log(run_id, {key: value for key, value in given.items() if value not in ({}, [])}, tags=tags)
        self.client.log_dict(run_id, spec.model_dump(exclude_defaults=True), "job.yaml")
        prepare_packaging()

    def log_trial(self, ended: "EndedTrial") -> None:
        """Does nothing for a trial that is already there in full, so a resumed job offers them all again."""
        from mlflow.entities import Metric

        record = ended.record
        self._survey()
        if record.number in self._ended:
            return
        if record.number not in self._children:
            tags = {
                "mlflow.parentRunId": str(self.run_id),
                "treetune.trial": str(record.number),
                "treetune.family": record.family,
                "treetune.state": record.state,
                "treetune.worker": record.worker,
                "treetune.reason": record.reason and redacted(record.reason)[:_MAX_TEXT],
            }
            name, tags = f"{record.family}-{record.number}", {key: tag for key, tag in tags.items() if tag}
            self._children[record.number] = self._create_run(name, "trial", record.started, tags)
        run_id = self._children[record.number]
        curve = [
            Metric(key, value, _ms(record.started + progress * record.seconds), round(1000 * progress))
            for progress, *losses in ended.curve
            for key, value in zip(("train_loss", "val_loss"), losses, strict=True)
        ]
        status, end_time = _RUN_STATUS.get(record.state, "KILLED"), _ms(record.started + record.seconds)
        try:
            self._log(run_id, {"family": record.family, **record.config}, _trial_metrics(record), curve=curve)
            self._log_documents(run_id, ended.artifacts)
        except Exception as error:
            if is_final_refusal(error):
                self.client.set_terminated(run_id, status, end_time)
            raise
        self.client.set_terminated(run_id, status, end_time)
        self._ended.add(record.number)

    def log_picks(self, picks: Mapping[str, Pick]) -> None:
        for name, pick in picks.items():
            if not pick.model_uri.startswith("models:/"):
                pick.model_uri = self.log_model(name, Path(pick.model_uri), pick)

    def log_model(self, name: str, folder: Path, pick: Pick | None = None) -> str:
        tags = {"treetune.job": str(self._job.spec.name), "treetune.pick": name}
        described = pick.model_dump(exclude_none=True, exclude={"model_uri"}) if pick else {}
        metrics = {key: value for key, value in described.items() if isinstance(value, int | float)}
        return log_model(self.client, self.experiment_id, str(self.run_id), name, folder, tags, metrics)

    def log_report(self, page: str) -> None:
        self.client.log_text(str(self.run_id), page, "report.html")

    def close(self, state: JobState, summary: JobSummary, records: Sequence[TrialRecord]) -> None:
        run_id = str(self.run_id)
        scored: dict[str, Scores] = {**summary.picks, **summary.baselines}
        metrics = {
            f"{name}.{key}": value
            for name, scores in scored.items()
            for key, value in scores.model_dump().items()
            if isinstance(value, int | float)
        }
        self._log(run_id, metrics=metrics)
        ranked = sorted(records, key=lambda record: (record.state != "complete", record.rank))
        leaderboard = [record.model_dump(exclude_none=True) for record in ranked]
        self.client.log_text(run_id, json.dumps(leaderboard, indent=1), "leaderboard.json")
        self.client.set_tag(run_id, "treetune.metric", summary.metric)
        self.end(state)

    def end(self, state: JobState) -> None:
        self.client.set_tag(str(self.run_id), "treetune.state", state)
        self.client.set_terminated(str(self.run_id), _RUN_STATUS.get(state, "KILLED"))

    def end_leftovers(self) -> None:
        """End the runs that a crash left open, for a job that will never be resumed."""
        self._survey()
        for number in self._children.keys() - self._ended:
            self.client.set_terminated(self._children[number], "KILLED")
        if self.client.get_run(str(self.run_id)).info.status in ("RUNNING", "SCHEDULED"):
            self.end("interrupted")

    def _parent(self) -> str:
        if self.run_id is None:
            found = self.client.search_runs([self.experiment_id], f"tags.`treetune.id` = '{self._job.id}'")
            name, tags = str(self._job.spec.name), {"treetune.id": self._job.id}
            self.run_id = found[0].info.run_id if found else self._create_run(name, "job", self._job.started, tags)
        return self.run_id

    def _survey(self) -> None:
        """Find the children that an earlier coordinator, or a write that seemed to fail, has made."""
        wanted, page = f"tags.mlflow.parentRunId = '{self.run_id}'", None
        while self._in_doubt:
            runs = self.client.search_runs([self.experiment_id], wanted, page_token=page)
            for run in runs:
                number = int(run.data.tags["treetune.trial"])
                self._children[number] = run.info.run_id
                self._artifact_uris[run.info.run_id] = run.info.artifact_uri
                if run.info.status != "RUNNING":
                    self._ended.add(number)
            self._in_doubt = bool(page := runs.token)

    def _create_run(self, name: str, kind: str, started: float, tags: Mapping[str, str | None]) -> str:
        tags = {"treetune.job": str(self._job.spec.name), "treetune.kind": kind, **tags}
        created = self.client.create_run(self.experiment_id, _ms(started), tags, name).info
        self._artifact_uris[created.run_id] = created.artifact_uri
        return str(created.run_id)

    def _log_documents(self, run_id: str, documents: Mapping[str, Any]) -> None:
        """The client's `log_text` would first fetch the whole run, only to learn where its artifacts are."""
        with tempfile.TemporaryDirectory() as scratch:
            for name, document in documents.items():
                (path := Path(scratch, name)).write_text(json.dumps(document, indent=1))
                artifacts_at(self.client, self._artifact_uris[run_id]).log_artifact(str(path))

    def _log(
        self,
        run_id: str,
        params: Mapping[str, Any] | None = None,
        metrics: Mapping[str, float] | None = None,
        tags: Mapping[str, str] | None = None,
        curve: Sequence[Any] = (),
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now = _ms(time.time())
        finite = [Metric(key, value, now, 0) for key, value in (metrics or {}).items() if math.isfinite(value)]
        self.client.log_batch(
            run_id,
            metrics=[*curve, *finite],
            params=[Param(key, _as_text(value)) for key, value in (params or {}).items()],
            tags=[RunTag(key, value) for key, value in (tags or {}).items()],
        )


def is_final_refusal(error: Exception) -> bool:
    """Whether MLflow would refuse the same write for ever."""
    return getattr(error, "error_code", None) == "INVALID_PARAMETER_VALUE"


def _trial_metrics(record: TrialRecord) -> dict[str, float]:
    metrics = {"seconds": record.seconds, **record.metrics}
    metrics |= {"gpus": record.gpus} if record.gpus else {}
    metrics |= {f"val_{name}": score for name, score in record.scores.items()}
    if record.error is not None:
        metrics |= {"val_error": record.error, "params": record.params}
    if record.fold_sizes:
        metrics |= {"leaves": record.fold_sizes[0][1], "latency_ms": record.latency_ms}
    return metrics


def _as_text(value: Any) -> str:
    return (json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else str(value))[:_MAX_TEXT]


def _ms(seconds: float) -> int:
    return round(1000 * seconds)
