"""Frozen backbones' features: computed once a job, on all workers, and shared by its trials."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import ray

from treetune.inputs.dataset import Dataset, Features
from treetune.models.settings.backbone import FrozenBackbone
from treetune.search.job.records import JobRecord
from treetune.search.system.workspace import JobFolder
from treetune.workers.features import compute_features

_IMAGES_A_TASK = 32
_IMAGES_A_GPU_TASK = 256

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
    """`on_step` is called while waiting, and may raise to give up. Each task asks for the share `gpus`."""
    if not backbones:
        return dataset
    shared, features = ray.put(dataset), {}
    compute, size = _compute.options(num_gpus=gpus), _IMAGES_A_GPU_TASK if gpus else _IMAGES_A_TASK
    for backbone in backbones:
        weights = np.fromfile(folder.backbone(backbone.key), dtype=np.uint8)
        weights_reference = ray.put(weights)
        tasks = [
            compute.remote(backbone, weights_reference, shared, slice(start, start + size), mirrored, gpus)
            for mirrored in ([False, True] if backbone.mirror else [False])
            for start in range(0, dataset.problem.n_rows, size)
        ]
        while ray.wait(tasks, num_returns=len(tasks), timeout=0.25, fetch_local=False)[1]:
            on_step()
        features[backbone.key] = Features(np.concatenate(ray.get(tasks)), weights, job.backbones[backbone.key].params)
    return replace(dataset, features=features)
