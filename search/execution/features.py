"""Frozen backbones' features: computed once a job, on all workers, and shared by its trials."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from treetune.inputs.dataset import Dataset, Features
from treetune.models.settings.backbone import FrozenBackbone
from treetune.search.job.records import JobRecord
from treetune.search.system.workspace import JobFolder
from treetune.workers.features import compute_features

_IMAGES_A_TASK = 32
_IMAGES_A_GPU_TASK = 256
_STEP_SECONDS = 0.25

# Without max_calls=0, Ray starts a new process for each task that asks for a GPU.
_compute: Any = ray.remote(num_cpus=1, max_calls=0)(compute_features)


def with_features(
    dataset: Dataset,
    backbones: set[FrozenBackbone],
    folder: JobFolder,
    job: JobRecord,
    on_step: Callable[[], None],
    gpus: float = 0.0,
) -> Dataset:
    """Return the dataset with each backbone's features of all its images.

    Args:
        dataset: Holds the images.
        backbones: Those that the job's trials may use.
        folder: Holds their weights.
        job: Holds their sizes.
        on_step: Is called while waiting, and may raise to give up.
        gpus: The share of a GPU that each task asks for.
    """
    if not backbones:
        return dataset
    shared_dataset = ray.put(dataset)
    features = {}
    for backbone in backbones:
        weights = np.fromfile(folder.backbone(backbone.key), dtype=np.uint8)
        tasks = _start_tasks(backbone, weights, shared_dataset, dataset.problem.n_rows, gpus)
        _wait_for(tasks, on_step)
        features[backbone.key] = Features(np.concatenate(ray.get(tasks)), weights, job.backbones[backbone.key].params)
    return replace(dataset, features=features)


def _start_tasks(
    backbone: FrozenBackbone, weights: NDArray[np.uint8], dataset: "ray.ObjectRef[Any]", n_rows: int, gpus: float
) -> list["ray.ObjectRef[Any]"]:
    """Start tasks for all images in their order, and then for their mirror images if the backbone wants those."""
    compute = _compute.options(num_gpus=gpus)
    size = _IMAGES_A_GPU_TASK if gpus else _IMAGES_A_TASK
    shared_weights = ray.put(weights)
    views = [False, True] if backbone.mirror else [False]
    tasks = []
    for mirrored in views:
        for start in range(0, n_rows, size):
            rows = slice(start, start + size)
            tasks.append(compute.remote(backbone, shared_weights, dataset, rows, mirrored, gpus))
    return tasks


def _wait_for(tasks: list["ray.ObjectRef[Any]"], on_step: Callable[[], None]) -> None:
    while True:
        _, unfinished = ray.wait(tasks, num_returns=len(tasks), timeout=_STEP_SECONDS, fetch_local=False)
        if not unfinished:
            return
        on_step()
