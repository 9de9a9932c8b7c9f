"""A model that is to be promoted: one of a job, or one that was saved."""

import tempfile
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from treetune.inputs.cells import as_texts
from treetune.inputs.preparing.images.image_data import as_base64
from treetune.inputs.preparing.prepared import IMAGE_COLUMN, Samples
from treetune.inputs.schema import TableSchema
from treetune.models.explain.provenance import Provenance
from treetune.models.metrics import DEFAULT_METRICS, METRICS, Array
from treetune.models.predictor import Predictor
from treetune.models.sql.probes import make_probes
from treetune.search.evaluation.named_model import NamedModel
from treetune.search.job.metric_function import MetricFunction
from treetune.search.job.records import GUESSING, Scores
from treetune.search.promotion.gate import validation_tags
from treetune.search.promotion.job_pick import JobPick
from treetune.search.tracking.client import default_experiment, ensure_experiment, open_client
from treetune.search.tracking.logged_models import log_model
from treetune.search.tracking.runs import JobRun, current_user

if TYPE_CHECKING:
    from mlflow import MlflowClient

_N_MADE_UP = 8


class Candidate(ABC):
    """All that the registry needs of a model, wherever it comes from.

    Attributes:
        model: The model.
        metric: What it is compared with a champion by.
        tags: Those of its version, which say where it comes from and how it did.
        is_guessing: Whether its search found it no better than a constant.
    """

    model: NamedModel
    metric: str | MetricFunction
    tags: dict[str, str]
    is_guessing: bool

    @property
    @abstractmethod
    def client(self) -> "MlflowClient":
        """The store whose registry it goes to."""

    @abstractmethod
    def examples(self) -> tuple[Samples, Array]:
        """Return raw examples, and the probabilities or values that the logged model must give them."""

    @abstractmethod
    def logged_uri(self) -> str:
        """Return its `models:/` URI, after logging it if need be."""


class JobCandidate(Candidate):
    """A pick or a trial, which goes to the registry of its job's own store."""

    def __init__(self, chosen: JobPick) -> None:
        record = chosen.job.store.read_record()
        summary = chosen.job.store.read_summary()
        scores = chosen.scores()
        self._chosen = chosen
        self._run = JobRun(record, summary.run_id)
        self.model = NamedModel(f"{summary.job}:{chosen.pick}", chosen.read(), chosen.job)
        self.metric = record.spec.metric or summary.metric
        self.is_guessing = summary.is_guessing(scores)
        self.tags = {
            "treetune.job": summary.job,
            "treetune.pick": chosen.pick,
            "treetune.trial": ",".join(map(str, chosen.shares())),
            **validation_tags(self.model.saved, record.data_digest, record.split_digest, summary.metric, scores),
        }

    @property
    def client(self) -> "MlflowClient":
        return self._run.client

    def examples(self) -> tuple[Samples, Array]:
        saved = self.model.saved
        expected = np.average([member.sample_answers for member in saved.members], axis=0, weights=saved.shares)
        return self._chosen.job.read_samples(), expected

    def logged_uri(self) -> str:
        """A trial is logged only now, and so is a pick that was made while MLflow was down."""
        chosen = self._chosen
        summary = chosen.job.store.read_summary()
        pick = summary.picks.get(chosen.pick)
        if pick and pick.model_uri.startswith("models:/"):
            return pick.model_uri
        if self._run.run_id is None:
            self._run.open()
            self._run.end(summary.state)
        with tempfile.TemporaryDirectory() as scratch:
            self.model.saved.write(Path(scratch))
            return self._run.log_model(f"trial-{chosen.pick}" if chosen.is_trial else chosen.pick, Path(scratch), pick)


class SavedCandidate(Candidate):
    """A model from a folder, a URI or memory. It gets a run of its own, and is replayed on made-up examples."""

    def __init__(self, model: NamedModel) -> None:
        saved = model.saved
        provenance = Provenance.from_json(saved.provenance) if saved.provenance else None
        self.model = model
        self.metric = (
            provenance.metric if provenance and provenance.metric in METRICS else DEFAULT_METRICS[saved.problem.task]
        )
        self.is_guessing = provenance is not None and any(GUESSING in note for note in provenance.notes)
        self.tags = {"treetune.source": model.name}
        if provenance:
            scores = Scores.model_validate(vars(provenance.own_standing))
            self.tags |= {"treetune.job": provenance.job, "treetune.pick": provenance.pick}
            self.tags |= validation_tags(
                saved, provenance.data_digest, provenance.split_digest, provenance.metric, scores
            )

    @cached_property
    def client(self) -> "MlflowClient":
        return open_client()

    def examples(self) -> tuple[Samples, Array]:
        schema = self.model.saved.schema
        x: Array
        if isinstance(schema, TableSchema):
            samples = {name: as_texts(cells).tolist() for name, cells in make_probes(schema, {})[:_N_MADE_UP].items()}
            x = schema.encode(pd.DataFrame(samples))
        else:
            channels, height, width = schema.shape
            x = np.random.default_rng(0).integers(256, size=(_N_MADE_UP, height, width, channels), dtype=np.uint8)
            samples = {IMAGE_COLUMN: list(map(as_base64, x))}
        return samples, Predictor(self.model.saved).predict_encoded(x)

    def logged_uri(self) -> str:
        client = self.client
        experiment = ensure_experiment(client, default_experiment())
        tags = {"treetune.kind": "model", "treetune.source": self.model.name, "mlflow.user": current_user()}
        run_id = client.create_run(experiment, tags=tags, run_name="saved model").info.run_id
        client.set_terminated(run_id)
        with tempfile.TemporaryDirectory() as scratch:
            self.model.saved.write(Path(scratch))
            return log_model(client, experiment, run_id, "saved", Path(scratch), {}, {})
