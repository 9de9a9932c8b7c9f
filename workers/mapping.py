"""A trial's `map` on Ray: idle workers take some of the jobs, and the trial runs the rest itself."""

import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError

from treetune.models.base.learner import JobT, ResultT
from treetune.models.training.device import Device
from treetune.models.training.rows import TrainingData
from treetune.models.training.scaling import Scaling
from treetune.workers.gpus import reserved_device, run_task
from treetune.workers.process import TASK_OPTIONS, prepare_process

logger = logging.getLogger(__name__)

_last_used: dict[tuple[str, str], TrainingData] = {}


@dataclass(frozen=True)
class FoldSource:
    """How any worker gets a fold's encoded rows.

    Args:
        dataset: The dataset in Ray's object store.
        scaling: What encodes its rows, fitted on this fold.
        fold: The fold's number.
        gpus: The share of a GPU that each job asks for.
        key: Tells this source from others in a worker's cache.
    """

    dataset: "ray.ObjectRef[Any]"
    scaling: Scaling
    fold: int
    gpus: float = 0.0
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def data(self, device: Device) -> TrainingData:
        """Return the fold's rows on `device`. This process keeps the last that it made."""
        key = self.key, str(device.where)
        if key not in _last_used:
            _last_used.clear()
            _last_used[key] = self.scaling.training_data(ray.get(self.dataset), self.fold, device)
        return _last_used[key]


def _announce_and_run(work: Callable[[TrainingData, Any], Any], source: FoldSource, job: Any) -> Iterator[Any]:
    """Yield a sign that the job has started, and then its result."""
    prepare_process()
    device = reserved_device(source.gpus)
    yield "started"
    yield run_task(device, lambda: work(source.data(device), job), _last_used.clear)


_task: Any = ray.remote(**TASK_OPTIONS)(_announce_and_run)


@dataclass(frozen=True)
class RayMapper:
    """A `Mapper` that waits only for jobs that have started, so that a full cluster cannot block it.

    Ray hands out the jobs from the first on, and this process takes back from the last on those not yet started.

    Args:
        data: The fold's rows in this process.
        source: How other workers get the same rows.
    """

    data: TrainingData
    source: FoldSource

    def __call__(self, work: Callable[[TrainingData, JobT], ResultT], jobs: Sequence[JobT]) -> list[ResultT]:
        if not jobs:
            return []
        remote_job = _task.options(num_gpus=self.source.gpus)
        offered = [remote_job.remote(work, self.source, job) for job in jobs[:-1]]
        results: dict[int, ResultT] = {}
        try:
            results[len(offered)] = work(self.data, jobs[-1])
            for place, task in reversed(list(enumerate(offered))):
                if not task.next_ready():
                    ray.cancel(task)
                    results[place] = work(self.data, jobs[place])
            for place, task in enumerate(offered):
                if place not in results:
                    results[place] = self._collect(task, work, jobs[place])
        except BaseException:
            for task in offered:
                ray.cancel(task)
            raise
        return [results[place] for place in range(len(jobs))]

    def _collect(self, task: Any, work: Callable[[TrainingData, JobT], ResultT], job: JobT) -> ResultT:
        """Wait for a job that another worker has started. If it fails there, run it here."""
        try:
            result: ResultT
            _, result = (ray.get(reference) for reference in task)
        except RayError as error:
            # Here a fault of the job itself is raised again, and a fault of its worker is not.
            logger.warning("A job is run again, after %s", type(error).__name__)
            return work(self.data, job)
        return result


def ray_mappers(dataset: "ray.ObjectRef[Any]", gpus: float) -> Callable[[TrainingData, Scaling, int], RayMapper]:
    """Return a `Trial`'s `make_mapper` for a dataset in Ray's object store. Each job asks for the share `gpus`."""

    def make_mapper(data: TrainingData, scaling: Scaling, fold: int) -> RayMapper:
        return RayMapper(data, FoldSource(dataset, scaling, fold, gpus))

    return make_mapper
