"""Training one config without Ray."""

import dataclasses
import math
import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import numpy as np

from treetune.inputs.dataset import Dataset, Examples, Features
from treetune.inputs.preparing.prepared import PreparedData
from treetune.inputs.preparing.splits import assign_folds
from treetune.models.predictor import Predictor
from treetune.models.saved import SavedModel
from treetune.models.settings.backbone import FrozenBackbone
from treetune.models.training.neural_tree import count_parameters
from treetune.models.vision.pretrained import FeatureExtractor, fetch_weights
from treetune.models.vision.views import as_seen
from treetune.search.job.spec import make_spec
from treetune.search.planning.plan import make_plan
from treetune.workers.messages import TrialOrder, TrialResult
from treetune.workers.process import prepare_process
from treetune.workers.trial import Trial

T = TypeVar("T")

_features: dict[tuple[str, FrozenBackbone], Features] = {}


def train(
    data: PreparedData, family: str, pins: dict[str, Any], seconds: float = math.inf, seed: int = 0
) -> tuple[Predictor, TrialResult]:
    """Train the family's first starter under `pins`, as `--families FAMILY --trials 1 --set ...` does.

    Args:
        data: What to train on.
        family: Its public name.
        pins: Its fixed parameters.
        seconds: The trial's time.
        seed: The trial's.

    Returns:
        The predictor of all folds' models together, and the trial's result.
    """
    problem = data.dataset.problem
    plan = make_plan(make_spec({"families": family, "set": {family: pins}}), problem)
    searched = plan.families[family]
    config = searched.config(searched.starters()[0])
    order = TrialOrder(0, searched.family.name, config, plan.metric.name, seed=seed, seconds=seconds)
    dataset = data.dataset
    backbone = searched.family.frozen_backbone(config)
    if backbone is not None:
        dataset = dataclasses.replace(dataset, features={backbone.key: frozen_features(dataset, backbone)})
    result = Trial(order, dataset).run()
    shares = (1 / len(result.members),) * len(result.members)
    weights = {key: features.weights.tobytes() for key, features in dataset.features.items()}
    return Predictor(SavedModel(data.schema, problem, result.members, shares, weights)), result


def frozen_features(dataset: Dataset, backbone: FrozenBackbone) -> Features:
    """Return a frozen backbone's features of the dataset, which this process computes only once."""
    key = dataset.digest(), backbone
    if key not in _features:
        weights = fetch_weights(backbone)
        images = dataset.examples.x
        extractor = FeatureExtractor(backbone, weights)
        x = np.concatenate([extractor.extract(as_seen(images, view)) for view in backbone.views])
        _features[key] = Features(x, np.frombuffer(weights, np.uint8), count_parameters(extractor))
    return _features[key]


def subset(data: PreparedData, n_rows: int) -> PreparedData:
    """Return a random part of the training data, split again, with the same test data."""
    examples = data.dataset.examples
    rows = np.random.default_rng(0).permutation(len(examples.y))[:n_rows]
    problem = dataclasses.replace(data.dataset.problem, n_rows=len(rows))
    dataset = Dataset(problem, Examples(examples.x[rows], examples.y[rows]), assign_folds(examples.y[rows], 1, seed=0))
    return dataclasses.replace(data, dataset=dataset)


def held_out_test(data: PreparedData) -> Examples:
    """Return the test split, or end the benchmark if there is none."""
    if data.test is None:
        raise SystemExit("This benchmark's data must have a test split.")
    return data.test


def on_each_core(work: Callable[[Any], T], jobs: Iterable[Any]) -> Iterator[T]:
    """Yield `work(job)` for each job in order, from one process a core, each set up as a worker is."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn"), initializer=prepare_process) as pool:
        yield from pool.map(work, jobs)
