"""A job's trials on the Ray that this process is connected to."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ray

from treetune.inputs.dataset import Dataset
from treetune.search.coordination.trials import Trials
from treetune.search.execution.admission import Admission
from treetune.search.execution.features import with_features
from treetune.search.execution.tuning import run_trials
from treetune.search.job.records import JobRecord
from treetune.search.planning.plan import Plan
from treetune.search.system.workspace import JobFolder
from treetune.workers.trainable import run_trial


@dataclass(frozen=True)
class RayRunner:
    admission: Admission
    folder: JobFolder
    scratch: Path
    trainable: Callable[..., None] = run_trial

    @property
    def n_lanes(self) -> int:
        return self.admission.held_lanes().total()

    def run(self, trials: Trials, dataset: Dataset, plan: Plan, job: JobRecord, on_step: Callable[[], None]) -> None:
        if not trials.wants_more:
            return
        backbones = {backbone for family in plan.all_plans for backbone in family.backbones()}
        lanes = self.admission.held_lanes
        shared = ray.put(with_features(dataset, backbones, self.folder, job, on_step, gpus=max(lanes())))
        run_trials(self.trainable, trials, shared, lanes, self.scratch, on_step)
