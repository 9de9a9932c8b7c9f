"""A job's trials on the Ray that this process is connected to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
from treetune.workers.shards import in_object_store
from treetune.workers.trainable import run_trial


@dataclass(frozen=True)
class RayRunner:
    """A coordinator's runner that trains trials on Ray's workers.

    Args:
        admission: How much of Ray the job may use.
        folder: Holds the weights of frozen backbones.
        scratch: Where Tune may keep its files.
        trainable: The function that a worker runs for each trial.
    """

    admission: Admission
    folder: JobFolder
    scratch: Path
    trainable: Callable[..., None] = run_trial

    @property
    def n_lanes(self) -> int:
        """How many trials may run at once."""
        return self.admission.held_lanes().total()

    def run(self, trials: Trials, dataset: Dataset, plan: Plan, job: JobRecord, on_step: Callable[[], None]) -> None:
        """Run trials until `trials` has no more to begin and all have ended, or until `on_step` raises."""
        if not trials.wants_more:
            return
        backbones = {backbone for family in plan.all_plans for backbone in family.backbones()}
        lanes = self.admission.held_lanes
        dataset = replace(dataset, examples=replace(dataset.examples, x=in_object_store(dataset.examples.x)))
        shared = ray.put(with_features(dataset, backbones, self.folder, job, on_step, gpus=max(lanes())))
        run_trials(self.trainable, trials, shared, lanes, self.scratch, on_step)
