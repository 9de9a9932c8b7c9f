"""The weights and validation predictions of complete trials."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.preparing.prepared import Samples
from treetune.inputs.problem import Problem
from treetune.inputs.schema import Schema
from treetune.models.saved import SavedModel
from treetune.search.system.workspace import JobFolder
from treetune.workers.messages import TrialResult

_REFIT = "refit"


def store_trial(folder: Path, result: TrialResult, schema: Schema, problem: Problem) -> None:
    """Write a trial's models and validation predictions to `folder`, which appears whole or not at all."""
    draft = folder.with_name(f".{folder.name}")
    n_folds = len(result.members)
    try:
        SavedModel(schema, problem, result.members, (1 / n_folds,) * n_folds).write(draft)
        if result.refit:
            SavedModel(schema, problem, (result.refit.member,), (1.0,)).write(draft / _REFIT)
        np.save(draft / "predictions.npy", result.predictions, allow_pickle=False)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def read_samples(folder: JobFolder) -> Samples:
    """Return the raw examples that every trial of the job has stored its answers to."""
    return dict(json.loads(folder.samples.read_text()))


@dataclass(frozen=True)
class StoredTrials:
    """The complete trials in a job's folder."""

    job: JobFolder

    def numbers(self) -> list[int]:
        """List their numbers, in order."""
        return sorted(int(path.name) for path in self.job.trial(0).parent.glob("[0-9]*"))

    def predictions(self, number: int) -> NDArray[np.float64]:
        """Return a trial's predictions for the validation rows."""
        return np.asarray(np.load(self.job.trial(number) / "predictions.npy"), dtype=np.float64)

    def one_model(self, number: int) -> SavedModel:
        """Return the model that a trial fitted on all rows, or else that of its first fold."""
        folder = self.job.trial(number)
        saved = SavedModel.read(folder / _REFIT if (folder / _REFIT).exists() else folder)
        return self._with_backbones(replace(saved, members=saved.members[:1], shares=(1.0,)))

    def ensemble(self, shares: Mapping[int, float]) -> SavedModel:
        """Join every fold of the trials in `shares`, which gives each trial's weight by its number."""
        trials = [(SavedModel.read(self.job.trial(number)), share) for number, share in shares.items()]
        joined = replace(
            trials[0][0],
            members=tuple(member for saved, _ in trials for member in saved.members),
            shares=tuple(share * part for saved, share in trials for part in saved.shares),
        )
        return self._with_backbones(joined)

    def _with_backbones(self, saved: SavedModel) -> SavedModel:
        """Add the weights of the members' backbones, of which the job keeps one copy for all its trials."""
        keys = sorted({member.backbone for member in saved.members if member.backbone})
        return replace(saved, backbones={key: self.job.backbone(key).read_bytes() for key in keys})
