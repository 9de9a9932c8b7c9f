"""Frozen backbones' features: read from the cache or computed on all workers, once a job, and shared by its trials."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from treetune.inputs.dataset import Dataset, Examples, Features
from treetune.inputs.files import progress
from treetune.inputs.shards.files import save_rows
from treetune.inputs.shards.rows import chunks_of, take
from treetune.models.answers.likeness import Likeness, summaries
from treetune.models.settings.backbone import FrozenBackbone, View
from treetune.search.job.kept_features import KeptFeatures, trim_cache
from treetune.search.job.records import JobRecord
from treetune.search.system.workspace import JobFolder
from treetune.workers.features import compute_features
from treetune.workers.shards import in_object_store, stored_rows

_IMAGES_A_TASK = 32
_IMAGES_A_GPU_TASK = 256
_MOST_TASKS = 500  # each result is a shard, which every trial must look up
_STEP_SECONDS = 0.25
_IMAGES_FOR_THE_LIKENESS = 4_000

# Without max_calls=0, Ray starts a new process for each task that asks for a GPU.
_compute: Any = ray.remote(num_cpus=1, max_calls=0)(compute_features)


@dataclass(frozen=True, eq=False)
class _Part:
    """The images of one task: as this process reads them, and as a worker does."""

    images: NDArray[Any]
    for_a_worker: NDArray[Any]
    view: View
    roughly: bool = False


def with_features(
    dataset: Dataset,
    backbones: set[FrozenBackbone],
    folder: JobFolder,
    job: JobRecord,
    on_step: Callable[[], None],
    gpus: float = 0.0,
) -> Dataset:
    """Return the dataset as workers can read it, with each backbone's features, which stay in Ray's object store.

    The job's folder gains the test images' features, so that their scoring takes a known and short time, and each
    backbone's `Likeness`.

    Args:
        dataset: Holds the images.
        backbones: Those that the job's trials may use.
        folder: Holds their weights, and the test images.
        job: Holds their costs.
        on_step: Is called while waiting, and may raise to give up.
        gpus: The share of a GPU that each task asks for.
    """
    stored = replace(dataset, examples=replace(dataset.examples, x=in_object_store(dataset.examples.x)))
    if not backbones:
        return stored
    training = _cut(dataset.examples.x, stored.examples.x, gpus)
    test = Examples.load(folder.test_data).x if folder.test_data.exists() else None
    testing = [] if test is None else _cut(test, in_object_store(test), gpus)
    features = {}
    for backbone in backbones:
        cost = job.backbones[backbone.key]
        weights = np.fromfile(folder.backbone(backbone.key), dtype=np.uint8)
        parts = [replace(part, view=view, roughly=cost.in_bfloat16) for view in backbone.views for part in training]
        parts[0] = training[0]  # a logged model is checked by its exact answers to the first images
        references = _features_of([*parts, *testing], backbone, weights, on_step, gpus)
        x = _joined(references[: len(parts)], parts)
        if testing:
            save_rows(folder.test_features(backbone.key), _joined(references[len(parts) :], testing))
        folder.likeness(backbone.key).write_text(json.dumps(vars(_likeness(x, len(dataset.folds), backbone))))
        features[backbone.key] = Features(x, weights, cost.params)
    trim_cache()
    return replace(stored, features=features)


def _cut(images: NDArray[Any], stored: NDArray[Any], gpus: float) -> list[_Part]:
    size = max(_IMAGES_A_GPU_TASK if gpus else _IMAGES_A_TASK, len(images) // _MOST_TASKS)
    slices = [slice(start, start + size) for start in range(0, len(images), size)]
    return [_Part(take(images, rows), take(stored, rows), View()) for rows in slices]


def _features_of(
    parts: Sequence[_Part],
    backbone: FrozenBackbone,
    weights: NDArray[np.uint8],
    on_step: Callable[[], None],
    gpus: float,
) -> list["ray.ObjectRef[Any]"]:
    """Return each part's features in the object store, once all are there and in the cache."""
    step = progress.begin("computing image features", len(parts))
    kept = KeptFeatures(backbone, weights)
    shared_weights = ray.put(weights)
    compute = _compute.options(num_gpus=gpus)
    references = []
    unfinished = {}
    for part in parts:
        found = kept.read(part.images[:], part.view, part.roughly)
        if found is None:
            references.append(
                compute.remote(backbone, shared_weights, part.for_a_worker, part.view, part.roughly, gpus)
            )
            unfinished[references[-1]] = part
        else:
            references.append(ray.put(found))
            step.n_done += 1
        on_step()
    while unfinished:
        for reference in ray.wait(list(unfinished), timeout=_STEP_SECONDS)[0]:
            part = unfinished.pop(reference)
            kept.write(part.images[:], part.view, part.roughly, ray.get(reference))
            step.n_done += 1
        on_step()
    return references


def _joined(references: Sequence["ray.ObjectRef[Any]"], parts: Sequence[_Part]) -> NDArray[Any]:
    return stored_rows(references, [len(part.images) for part in parts])


def _likeness(features: NDArray[Any], n_images: int, backbone: FrozenBackbone) -> Likeness:
    sample = take(features, slice(0, n_images, 1 + n_images // _IMAGES_FOR_THE_LIKENESS))
    return Likeness.of(np.concatenate([summaries(chunk, backbone.class_token) for chunk in chunks_of(sample)]))
