"""Out-of-fold predictions of configs on a table. Each config is trained once, and then read from a folder."""

import hashlib
import math
import time
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.metrics import DEFAULT_METRICS
from treetune.models.registry import FAMILIES
from treetune.models.settings.config import TrainingConfig
from treetune.models.settings.default_spaces import table_training
from treetune.search.job.spec import make_spec
from treetune.search.planning.family_plan import plan_family
from treetune.workers.messages import TrialOrder
from treetune.workers.trial import Trial

TRIAL_SECONDS = 16.0
VALIDATION_ROWS = 1400
MOST_FOLDS = 3


@dataclass(frozen=True)
class Predicted:
    """A config's predictions for the first folds' validation rows, and the CPU seconds that all folds would take."""

    predictions: np.ndarray
    seconds: float


class StoredPredictions:
    """One table's predictions, in a folder of its own under `store`."""

    def __init__(self, data: Path, table: dict[str, Any], store: Path) -> None:
        self.name: str = table["name"]
        self._folder = store / self.name
        if not (self._folder / "dataset").exists():
            prepared = prepare_table(data / "tables" / self.name / "train.csv", [table["target"]], task=table["task"])
            self._folder.mkdir(parents=True, exist_ok=True)
            prepared.dataset.save(self._folder / "dataset")
        self.dataset = Dataset.load(self._folder / "dataset")
        self.problem = self.dataset.problem
        enough = math.ceil(VALIDATION_ROWS / len(self.dataset.validation_rows(0)))
        self._folds = range(min(enough, MOST_FOLDS, self.dataset.n_folds))

    @cached_property
    def y(self) -> np.ndarray:
        return np.concatenate([self.dataset.examples.y[self.dataset.validation_rows(fold)] for fold in self._folds])

    def of(self, family: str, params: dict[str, Any]) -> Predicted:
        """Return the predictions of a config as a default search would move it into this table's space."""
        plan = plan_family(FAMILIES[family], make_spec({}), self.problem)
        usual = {} if family == "dndt" else table_training(self.problem)
        drawn = plan.moved_into_range(usual | params)
        config = plan.config(drawn)
        defaults = vars(plan.family.configure({}))
        unusual = sorted((name, value) for name, value in vars(config).items() if value != defaults[name])
        file = self._folder / f"{family}-{hashlib.sha256(repr(unusual).encode()).hexdigest()[:16]}.npz"
        if not file.exists():
            started = time.process_time()
            predictions = np.concatenate([self._train(family, config, fold) for fold in self._folds])
            seconds = (time.process_time() - started) * self.dataset.n_folds / len(self._folds)
            np.savez(file, predictions=predictions.astype(np.float32), seconds=seconds)
        with np.load(file) as stored:
            return Predicted(stored["predictions"].astype(np.float64), float(stored["seconds"]))

    def _train(self, family: str, config: TrainingConfig, fold: int) -> np.ndarray:
        dataset = self.dataset
        metric = DEFAULT_METRICS[self.problem.task]
        order = TrialOrder(
            0, family, config, metric, fold, TRIAL_SECONDS / dataset.n_folds, is_heat=dataset.n_folds > 1
        )
        that_fold_first = np.where(dataset.folds < 0, dataset.folds, (dataset.folds - fold) % dataset.n_folds)
        return Trial(order, replace(dataset, folds=that_fold_first)).carry_out().predictions
