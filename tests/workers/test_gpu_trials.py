"""Whole trials on a simulated GPU."""

import pickle
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from simulated_gpu import SimulatedGPU
from support import prepared, saved_model, tiny_backbone

from treetune.inputs.dataset import Features
from treetune.models import TreeNet
from treetune.models.metrics import DEFAULT_METRICS
from treetune.models.predictor import Predictor
from treetune.models.registry import FAMILIES
from treetune.models.training import graphs
from treetune.models.training.device import Device, OutOfMemoryError
from treetune.models.vision.pretrained import FeatureExtractor, fetch_weights
from treetune.workers import gpus as worker_gpus
from treetune.workers.messages import TrialOrder
from treetune.workers.trial import Trial

GROWING = {"width": 4, "growth_epochs": 1, "max_levels": 2, "min_gain": 0.0, "frontier": "level"}
CONVOLUTIONS = {"router": "conv", "transformer": "conv", "batch_norm": True, "augment": "shift_flip"}
TRIALS = {
    "ant": ("ant", "multiclass", GROWING | {"embedding": "periodic", "learning_rate": 0.05}),
    "ant on images": ("ant", "images", GROWING | CONVOLUTIONS | {"max_levels": 1}),
    "dndt": ("dndt", "binary", {"mode": "tree", "cuts.age": 3, "cuts.plan": 1}),
    "dndt forest": ("dndt", "several", {"mode": "joint", "trees": 4}),
    "prototree": ("prototree", "images", {"depth": 2, "width": 8, "max_side": 8}),
    "prototree of the paper": ("prototree", "images", {"depth": 2, "width": 8, "routing": "distance", "anchor_at": 1}),
    "treenet": ("treenet", "regression", {"width": 8, "embedding": "bins", "diversity": "bagging"}),
    "treenet on images": ("treenet", "images", {"width": 4, "depth": 2, "loss": "cmcl"}),
}


def run(data, family, params, gpus=1.0, **hooks):
    config = FAMILIES[family].configure({"epochs": 2, "batch_size": 32} | params)
    order = TrialOrder(0, family, config, DEFAULT_METRICS[data.dataset.problem.task], seed=0, gpus=gpus)
    return Trial(order, data.dataset, **hooks).run()


def through_pickles(data, scaling, fold):
    """As Ray would carry them. The simulated GPU refuses to pickle its tensors."""

    def carried(value):
        return pickle.loads(pickle.dumps(value))

    carried(scaling)
    return lambda work, jobs: [carried(work(data, carried(job))) for job in jobs]


def waits_in_steps(gpu):
    return [stack for stack in gpu.waits if {"compute_gradients", "step", "set_progress"} & set(stack)]


def check_trial(data, family, params):
    with SimulatedGPU().plugged_in() as gpu:
        result = run(data, family, params, make_mapper=through_pickles)
    assert result.metrics["gpu_peak_mb"] > 0
    assert not waits_in_steps(gpu)
    assert gpu.allocated == 0
    if family != "parts":  # which takes no steps
        assert 0 < gpu.most_events_waiting <= 3
        assert (("cuda", torch.bfloat16) in gpu.autocasts) == (data.dataset.problem.input_kind == "image")
    x = data.dataset.examples.x[data.dataset.validation_rows(0)]
    np.testing.assert_allclose(Predictor(saved_model(data, result)).predict_encoded(x), result.predictions, rtol=1e-3)


@pytest.mark.parametrize("name", TRIALS)
def test_a_trial_never_waits_in_a_step_and_its_model_answers_the_same_on_a_cpu(name):
    family, kind, params = TRIALS[name]
    check_trial(prepared(kind, n_rows=30 if kind == "images" else 60), family, params)


def test_a_readable_tree_trains_on_the_cpu_of_a_gpu_worker():
    data = prepared("regression", n_rows=60)
    params = {"rounds": 1, "teacher_rows": 0}
    with SimulatedGPU().plugged_in() as gpu:
        result = run(data, "readable", params)
    assert gpu.allocated == 0
    assert result.members[0].structure == run(data, "readable", params, gpus=0.0).members[0].structure


@pytest.mark.parametrize(
    ("family", "own"),
    [
        ("prototree", {"depth": 2}),
        ("prototree", {"depth": 2, "routing": "distance", "anchor_at": 1.0, "hidden": 8}),
        ("parts", {}),
        ("treenet", {"tuned_stages": 1}),
    ],
)
def test_frozen_features_are_computed_and_trained_on_there(family, own, tmp_path):
    data = prepared("images", n_rows=30)
    params = tiny_backbone(tmp_path) | {"mirror": False} | own
    backbone = FAMILIES[family].configure(params).frozen
    weights = fetch_weights(backbone)
    images = data.dataset.examples.x
    extractor = FeatureExtractor(backbone, weights)
    with SimulatedGPU().plugged_in() as gpu:
        features = extractor.extract(images, Device.find())
    assert gpu.peak > images.nbytes
    dataset = replace(data.dataset, features={backbone.key: Features(features, np.frombuffer(weights, np.uint8), 0)})
    check_trial(replace(data, dataset=dataset), family, params)


def test_the_simulation_catches_what_cuda_would():
    with SimulatedGPU().plugged_in() as gpu:
        there = torch.ones(3, device="cuda")
        with pytest.raises(RuntimeError, match="same device"):
            there + torch.ones(3)
        with pytest.raises(RuntimeError, match="same device"):
            torch.ones(3)[there.long()]
        with pytest.raises(TypeError):
            pickle.dumps(torch.nn.Linear(1, 1).to("cuda"))
        gpu.waits.clear()
        float(there.sum())
        there[[0, 1]]
        there[there > 0]
        torch.ones(1).to("cuda")
    assert len(gpu.waits) == 4


def test_a_trial_with_no_share_leaves_a_visible_gpu_alone():
    with SimulatedGPU().plugged_in() as gpu:
        result = run(prepared(n_rows=60), "treenet", {"width": 4}, gpus=0)
    assert gpu.peak == 0
    assert "gpu_peak_mb" not in result.metrics


def test_a_logical_gpu_is_the_cpu():
    with SimulatedGPU().plugged_in():
        assert [Device.find(0.5, index).is_gpu for index in (0, 1)] == [True, False]


WIDE = {"width": 32, "depth": 1, "share_depth": 1, "batch_size": 128, "epochs": 1}


def test_out_of_memory_halves_the_batch_and_the_trial_goes_on():
    data = prepared("images")
    with SimulatedGPU().plugged_in() as roomy:
        assert "batch_halvings" not in run(data, "treenet", WIDE).metrics
    with SimulatedGPU(total_memory=roomy.peak).plugged_in() as gpu:
        result = run(data, "treenet", WIDE, gpus=0.5)
    assert result.metrics["batch_halvings"] >= 1
    assert gpu.peak <= roomy.peak / 2


def test_a_trial_that_cannot_fit_fails_with_its_reason_and_frees_its_memory():
    with SimulatedGPU(total_memory=200_000).plugged_in() as gpu:
        with pytest.raises(OutOfMemoryError, match=r"even with batches of 1/16 .* --gpus-per-trial") as caught:
            run(prepared("images"), "treenet", WIDE)
        assert caught.value.__traceback__  # still held, as it is while a worker reports the failure
        assert gpu.allocated == 0 < gpu.peak


def test_a_pruned_trial_frees_its_memory():
    def prune(rung):
        assert rung.latency_ms > 0
        raise SystemExit  # no Exception, as when a trial is pruned

    with SimulatedGPU().plugged_in() as gpu:
        with pytest.raises(SystemExit) as caught:
            run(prepared(n_rows=60), "treenet", {"width": 4, "epochs": 6}, on_rung=prune)
        assert caught.value.__traceback__
        assert gpu.allocated == 0 < gpu.peak


@pytest.mark.parametrize(("n_bytes", "stays"), [(1000, True), (1001, False)])
def test_between_tasks_a_process_keeps_only_a_small_cache(n_bytes, stays, monkeypatch):
    monkeypatch.setattr(worker_gpus, "_SMALL_BYTES", 1000)
    cache = []

    def fill():
        cache.append(torch.zeros(n_bytes, dtype=torch.uint8, device="cuda"))

    with SimulatedGPU().plugged_in() as gpu:
        worker_gpus.run_task(Device.find(), fill, cache.clear)
        assert gpu.allocated == (n_bytes if stays else 0)


def test_a_task_ends_its_process_only_if_cuda_is_left_unusable(monkeypatch):
    def fail(*_):
        raise RuntimeError("CUDA error: device-side assert triggered")

    monkeypatch.setattr("os._exit", sys.exit)
    with SimulatedGPU().plugged_in():
        with pytest.raises(RuntimeError):
            worker_gpus.run_task(Device.find(), fail, list)
        with mock.patch("torch.cuda.synchronize", fail), pytest.raises(SystemExit):
            worker_gpus.run_task(Device.find(), fail, list)


LONG = {"epochs": 8, "batch_size": 8}
GRAPHED = {
    "soap, with a warm-up": ("treenet", "multiclass", 1, {"width": 12, "loss": "mcl", "warm_up": 0.6, "dropout": 0.25}),
    "batched folds": ("treenet", "regression", 4, {"width": 12, "embedding": "periodic"}),
    "a falling temperature": ("dndt", "binary", 1, {"mode": "tree", "cuts.age": 3, "anneal": 0.1}),
    "growth": ("ant", "multiclass", 1, GROWING | {"growth_epochs": 4, "max_levels": 1, "candidate_seeds": 2}),
}


def on_the_gpu(name):
    family, kind, n_folds, params = GRAPHED[name]
    with SimulatedGPU().plugged_in() as gpu:
        result = run(prepared(kind, n_folds, n_rows=60), family, LONG | params)
    assert gpu.allocated == 0
    return result


@pytest.mark.parametrize("name", GRAPHED)
def test_steps_from_a_graph_train_what_plain_steps_do(name, monkeypatch):
    graphed = on_the_gpu(name)
    monkeypatch.setenv(graphs.SWITCH, "0")
    plain = on_the_gpu(name)
    assert graphed.metrics["graphed_steps"] > 10 > plain.metrics["graphed_steps"]
    np.testing.assert_allclose(graphed.curve, plain.curve, rtol=0.02)


def test_a_step_that_cannot_be_captured_is_taken_plainly(monkeypatch):
    monkeypatch.setattr(TreeNet, "project", lambda network: next(network.parameters()).sum().item())
    fallen_back = on_the_gpu("soap, with a warm-up")
    monkeypatch.setenv(graphs.SWITCH, "0")
    assert fallen_back.metrics["graphed_steps"] == 0
    np.testing.assert_array_equal(fallen_back.predictions, on_the_gpu("soap, with a warm-up").predictions)
