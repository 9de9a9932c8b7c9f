"""Frozen backbones' features: computed once a job, on all workers, and shared by its trials."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import ray

from treetune.inputs.dataset import Dataset, Features
from treetune.inputs.shards.rows import take
from treetune.models.settings.backbone import FrozenBackbone
from treetune.search.job.records import JobRecord
from treetune.search.system.workspace import JobFolder
from treetune.workers.features import compute_features
from treetune.workers.shards import stored_rows

_IMAGES_A_TASK = 32
_IMAGES_A_GPU_TASK = 256
_MOST_TASKS = 500  # each result is a shard, which every trial must look up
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
    """Return the dataset with each backbone's features of all its images, which stay where they were computed.

    Args:
        dataset: Holds the images. If they are sharded, they must be in Ray's object store.
        backbones: Those that the job's trials may use.
        folder: Holds their weights.
        job: Holds their sizes.
        on_step: Is called while waiting, and may raise to give up.
        gpus: The share of a GPU that each task asks for.
    """
    if not backbones:
        return dataset
    features = {}
    images = dataset.examples.x
    size = max(_IMAGES_A_GPU_TASK if gpus else _IMAGES_A_TASK, len(images) // _MOST_TASKS)
    parts = [take(images, slice(start, start + size)) for start in range(0, len(images), size)]
    compute = _compute.options(num_gpus=gpus)
    for backbone in backbones:
        weights = np.fromfile(folder.backbone(backbone.key), dtype=np.uint8)
        shared_weights = ray.put(weights)
        views = list(product([False, True] if backbone.mirror else [False], parts))
        tasks = [compute.remote(backbone, shared_weights, part, mirrored, gpus) for mirrored, part in views]
        _wait_for(tasks, on_step)
        x = stored_rows(tasks, [len(part) for _, part in views])
        features[backbone.key] = Features(x, weights, job.backbones[backbone.key].params)
    return replace(dataset, features=features)


def _wait_for(tasks: list["ray.ObjectRef[Any]"], on_step: Callable[[], None]) -> None:
    while True:
        _, unfinished = ray.wait(tasks, num_returns=len(tasks), timeout=_STEP_SECONDS, fetch_local=False)
        if not unfinished:
            return
        on_step()
