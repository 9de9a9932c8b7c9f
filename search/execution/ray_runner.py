"""A job's trials on the Ray that this process is connected to."""

from collections.abc import Callable
from dataclasses import dataclass

import ray

from treetune.inputs.dataset import Dataset
from treetune.search.coordination.trials import Trials
from treetune.search.execution.admission import Admission
from treetune.search.execution.features import with_features
from treetune.search.execution.lanes import LanePool
from treetune.search.job.records import JobRecord
from treetune.search.planning.plan import Plan
from treetune.search.system.workspace import JobFolder
from treetune.workers.lane import LaneWorker


@dataclass(frozen=True)
class RayRunner:
    """A coordinator's runner that trains trials on Ray's workers.

    Args:
        admission: How much of Ray the job may use.
        folder: Holds the weights of frozen backbones.
        worker_type: The actor that runs each lane's trials.
    """

    admission: Admission
    folder: JobFolder
    worker_type: type[LaneWorker] = LaneWorker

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
        shared = ray.put(with_features(dataset, backbones, self.folder, job, on_step, gpus=max(lanes())))
        LanePool(trials, shared, lanes, self.worker_type).run(on_step)
