"""The layout in MLflow: a parent run for a job, a child run for each trial. Every write may be repeated."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treetune.search.mlflow_models import log_model
from treetune.search.records import JobRecord, JobState, JobSummary, Pick, Scores, TrialRecord
from treetune.search.tracking_store import is_database, open_client
from treetune.search.workspace import treetune_home

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from treetune.search.trials import EndedTrial

EXPERIMENT = "treetune"
_LIBRARIES = ("treetune", "torch", "ray", "optuna", "mlflow", "numpy", "pandas")
_RUN_STATUS = {"complete": "FINISHED", "finished": "FINISHED", "failed": "FAILED"}
_MAX_TEXT = 4000


class JobRun:
    def __init__(self, job: JobRecord, run_id: str | None = None) -> None:
        self._job, self.run_id = job, run_id
        self._children: dict[int, str] = {}

    @cached_property
    def client(self) -> "MlflowClient":
        return open_client(self._job.tracking_uri)

    @cached_property
    def _experiment_id(self) -> str:
        if found := self.client.get_experiment_by_name(EXPERIMENT):
            if found.lifecycle_stage != "active":
                self.client.restore_experiment(found.experiment_id)
            return str(found.experiment_id)
        # A server chooses its own place. With a bare database, MLflow would write to the current folder.
        place = (treetune_home() / "artifacts").as_uri() if is_database(self._job.tracking_uri) else None
        return str(self.client.create_experiment(EXPERIMENT, place))

    def open(self) -> None:
        spec = self._job.spec
        if self.run_id is None:
            tags = {"treetune.data_digest": self._job.data_digest}
            tags |= {f"treetune.version.{library}": version(library) for library in _LIBRARIES}
            self.run_id = self._create_run(str(spec.name), "job", self._job.started, tags)
        given = spec.model_dump(exclude_none=True)
        self._log(self.run_id, params={key: value for key, value in given.items() if value not in ({}, [])})
        self.client.log_dict(self.run_id, spec.model_dump(exclude_defaults=True), "job.yaml")
        import_module("mlflow.pyfunc")  # now, and not at the end when time is short

    def log_trial(self, ended: "EndedTrial") -> None:
        from mlflow.entities import Metric

        record = ended.record
        if record.number not in self._children:
            tags = {
                "mlflow.parentRunId": str(self.run_id),
                "treetune.trial": str(record.number),
                "treetune.family": record.family,
                "treetune.state": record.state,
                **({"treetune.reason": record.reason[:_MAX_TEXT]} if record.reason else {}),
            }
            name = f"{record.family}-{record.number}"
            self._children[record.number] = self._create_run(name, "trial", record.started, tags)
        run_id = self._children[record.number]
        curve = [
            Metric(key, value, _ms(record.started + progress * record.seconds), round(1000 * progress))
            for progress, *losses in ended.curve
            for key, value in zip(("train_loss", "val_loss"), losses, strict=True)
        ]
        self.client.log_batch(run_id, metrics=curve)
        self._log(run_id, {"family": record.family, **record.config}, _trial_metrics(record))
        for name, document in ended.artifacts.items():
            self.client.log_text(run_id, json.dumps(document, indent=1), name)
        status = _RUN_STATUS.get(record.state, "KILLED")
        self.client.set_terminated(run_id, status, _ms(record.started + record.seconds))

    def log_picks(self, picks: Mapping[str, Pick]) -> None:
        for name, pick in picks.items():
            if not pick.model_uri.startswith("models:/"):
                pick.model_uri = self.log_model(name, Path(pick.model_uri), pick)

    def log_model(self, name: str, folder: Path, pick: Pick | None = None) -> str:
        tags = {"treetune.job": str(self._job.spec.name), "treetune.pick": name}
        described = pick.model_dump(exclude_none=True, exclude={"model_uri"}) if pick else {}
        metrics = {key: value for key, value in described.items() if isinstance(value, int | float)}
        return log_model(self.client, self._experiment_id, str(self.run_id), name, folder, tags, metrics)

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
        self.client.set_tag(run_id, "treetune.state", state)
        self.client.set_terminated(run_id, _RUN_STATUS.get(state, "KILLED"))

    def _create_run(self, name: str, kind: str, started: float, tags: dict[str, str]) -> str:
        tags = {"treetune.job": str(self._job.spec.name), "treetune.kind": kind, **tags}
        return str(self.client.create_run(self._experiment_id, _ms(started), tags, name).info.run_id)

    def _log(
        self, run_id: str, params: Mapping[str, Any] | None = None, metrics: Mapping[str, float] | None = None
    ) -> None:
        from mlflow.entities import Metric, Param

        now = _ms(time.time())
        self.client.log_batch(
            run_id,
            metrics=[Metric(key, value, now, 0) for key, value in (metrics or {}).items() if math.isfinite(value)],
            params=[Param(key, _as_text(value)) for key, value in (params or {}).items()],
        )


def _trial_metrics(record: TrialRecord) -> dict[str, float]:
    metrics = {"seconds": record.seconds, **record.metrics}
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
