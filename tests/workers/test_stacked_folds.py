"""A trial's folds as one batched model."""

from dataclasses import replace

import numpy as np
import pytest
from simulated_gpu import SimulatedGPU
from support import prepared

from treetune.models.metrics import DEFAULT_METRICS
from treetune.models.registry import FAMILIES
from treetune.models.treenet.network import TreeNet
from treetune.workers.folds.trainer import FoldTrainer
from treetune.workers.messages import TrialOrder

SMALL = {"width": 16, "depth": 2, "heads": 3, "learning_rate": 0.01}
ALIKE = {
    "periodic": ("treenet", "binary", SMALL | {"embedding": "periodic", "exact_values": True}),
    "bins": ("treenet", "regression", SMALL | {"activation": "silu", "embedding": "bins"}),
    "nothing shared": ("treenet", "several", SMALL | {"share_depth": 0, "diversity": "both"}),
    "all shared": ("treenet", "multiclass", SMALL | {"share_depth": 2, "loss": "probability_averaged"}),
    "mcl": ("treenet", "multiclass", SMALL | {"loss": "mcl", "k": 2}),
    "derived columns": ("treenet", "regression", SMALL | {"target_means": "all", "target_scale": "log"}),
    "joint forest": ("dndt", "multiclass", {"mode": "joint", "trees": 4, "anneal": 0.5}),
    "voting forest": ("dndt", "binary", {"mode": "vote", "trees": 3, "forest_cuts": 2}),
    "one tree": ("dndt", "regression", {"mode": "tree", "cuts.age": 3, "cuts.plan": 1}),
}


def trainer(dataset, family, params, gpus=0.0):
    config = FAMILIES[family].configure({"epochs": 4, "batch_size": 64} | params)
    return FoldTrainer(TrialOrder(0, family, config, DEFAULT_METRICS[dataset.problem.task], 0, gpus=gpus), dataset)


def assert_same_predictions(ours, theirs, tolerance=1e-4):
    for our, their in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our.predictions, their.predictions, atol=tolerance * their.predictions.std())


def check_agreement(dataset, family, params, tolerance=1e-4):
    stacked, separate = (trainer(dataset, family, params) for _ in range(2))
    folds = stacked.train_stacked(range(3))
    assert_same_predictions(folds, [separate.train(number) for number in range(3)], tolerance)
    assert stacked.best_epochs == separate.best_epochs
    np.testing.assert_allclose(stacked.curve, separate.curve, rtol=tolerance)
    return stacked


@pytest.mark.filterwarnings("error")  # vmap warns where it falls back to a loop
@pytest.mark.parametrize("name", ALIKE)
def test_stacked_folds_equal_separate_ones(name):
    family, kind, params = ALIKE[name]
    check_agreement(prepared(kind, n_folds=3, n_rows=300).dataset, family, params)


@pytest.mark.parametrize(("family", "params"), [("treenet", SMALL), ("dndt", {"trees": 4, "columns_per_tree": 2})])
def test_monotone_folds_agree_too(family, params):
    dataset = prepared("regression", n_folds=3, n_rows=300).dataset
    age, *others = dataset.problem.features
    problem = replace(dataset.problem, features=(replace(age, monotone=-1), *others))
    check_agreement(replace(dataset, problem=problem), family, params)


def test_each_fold_keeps_its_own_best_epoch():
    dataset = prepared(n_folds=3, n_rows=150).dataset
    noise = replace(dataset.examples, y=np.random.default_rng(0).permutation(dataset.examples.y))
    stacked = check_agreement(replace(dataset, examples=noise), "treenet", SMALL | {"epochs": 8}, tolerance=1e-3)
    assert len(set(stacked.best_epochs.values())) > 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("family", "params"), [("treenet", SMALL | {"dropout": 0.2}), ("dndt", {"trees": 8, "gumbel": True})]
)
def test_folds_of_unequal_size_that_draw_noise_learn_and_repeat(family, params):
    dataset = prepared(n_folds=3).dataset
    dataset = replace(dataset, folds=np.minimum(np.arange(400) % 5, 2).astype(np.int8))
    folds, again = (trainer(dataset, family, params | {"epochs": 12}).train_stacked(range(3)) for _ in range(2))
    assert_same_predictions(folds, again, tolerance=0)
    assert all((fold.predictions.argmax(1) == fold.validation.y).mean() > 0.8 for fold in folds)


@pytest.mark.parametrize(
    ("family", "params", "n_stacked"),
    [
        ("treenet", SMALL, 2),
        ("treenet", {"width": 256, "heads": 8, "share_depth": 0}, 0),
        ("treenet", SMALL | {"loss": "mcl", "start": "trained"}, 0),
        ("ant", {"width": 4, "max_levels": 1, "growth_epochs": 1}, 0),
    ],
)
def test_a_cpu_stacks_only_small_models_of_one_shape(family, params, n_stacked):
    folds = trainer(prepared(n_folds=3, n_rows=120).dataset, family, params | {"epochs": 1})
    assert [fold.number for fold in folds.train_several([1, 2])] == [1, 2]
    assert folds.n_stacked == n_stacked


def test_a_loss_that_vmap_cannot_run_is_trained_fold_by_fold(monkeypatch):
    loss = TreeNet.loss
    monkeypatch.setattr(TreeNet, "loss", lambda network, batch: loss(network, batch) + 0 * float(batch[0].sum()))
    dataset = prepared(n_folds=3, n_rows=120).dataset
    several, separate = (trainer(dataset, "treenet", SMALL) for _ in range(2))
    assert_same_predictions(several.train_several(range(3)), map(separate.train, range(3)), tolerance=0)
    assert several.n_stacked == 0


LARGE = {"width": 256, "heads": 8, "share_depth": 0, "depth": 2, "epochs": 1, "diversity": "both"}


@pytest.mark.parametrize(("family", "params"), [("treenet", LARGE), ("dndt", {"trees": 4, "epochs": 1})])
def test_a_gpu_stacks_any_size_and_never_waits_in_a_step(family, params):
    dataset = prepared(n_folds=3, n_rows=120).dataset
    with SimulatedGPU().plugged_in() as gpu:
        there = trainer(dataset, family, params, gpus=1.0)
        folds = there.train_several(range(3))
    assert there.n_stacked == 3
    assert not [stack for stack in gpu.waits if {"backward", "step", "set_progress"} & set(stack)]
    assert_same_predictions(folds, map(trainer(dataset, family, params).train, range(3)), tolerance=1e-2)


def test_folds_that_do_not_fit_on_a_gpu_together_are_trained_one_by_one(monkeypatch):
    monkeypatch.setattr("treetune.models.training.device._CONTEXT_BYTES", 0)  # it would fill so small a GPU
    dataset = prepared(n_folds=3, n_rows=120).dataset
    with SimulatedGPU().plugged_in() as roomy:
        together = trainer(dataset, "treenet", LARGE, gpus=1.0).train_stacked(range(3))
    with SimulatedGPU(total_memory=int(0.8 * roomy.peak)).plugged_in():
        cramped = trainer(dataset, "treenet", LARGE, gpus=1.0)
        apart = cramped.train_several(range(3))
    assert (cramped.n_stacked, cramped.device.halvings) == (0, 0)
    assert_same_predictions(apart, together, tolerance=1e-2)


def test_a_stacked_model_holds_no_other_folds_weights():
    fold, _ = trainer(prepared(n_folds=3, n_rows=120).dataset, "treenet", SMALL).train_stacked([1, 2])
    assert all(tensor.untyped_storage().nbytes() == tensor.nbytes for tensor in fold.model.tree.parameters())
    assert not fold.model.tree.training


@pytest.mark.parametrize("family", ["treenet", "dndt"])
def test_each_fold_keeps_the_best_of_its_seeds(family):
    dataset = prepared("regression", n_folds=4, n_rows=300).dataset
    params = SMALL if family == "treenet" else {"trees": 4, "columns_per_tree": 2}
    one, four = (trainer(dataset, family, params | {"seeds": seeds}).train_several(range(4)) for seeds in (1, 4))
    errors = np.array([[np.square(fold.predictions - fold.validation.y).mean() for fold in own] for own in (one, four)])
    assert (errors[1] < 1.02 * errors[0]).all()  # the first of the four is the one
    assert errors[1].sum() < errors[0].sum()
    assert_same_predictions([trainer(dataset, family, params | {"seeds": 4}).train(3)], four[3:])
