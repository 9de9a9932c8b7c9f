import copy
import itertools
import time

import pytest
import torch
from support import prepared, run_trial
from torch import nn

from treetune.models import ANT
from treetune.models.ant.learning import candidates
from treetune.models.ant.learning.growth import Growth, OpenLeaf
from treetune.models.ant.learning.leaves import prune_unreached, routed_targets
from treetune.models.ant.parts import Parts
from treetune.models.ant.tree import Fork, Node
from treetune.models.base.learner import FitContext, SerialMapper
from treetune.models.registry import FAMILIES
from treetune.models.training.deadline import Deadline
from treetune.models.training.devices import precision
from treetune.models.training.loop import evaluate
from treetune.models.training.rows import Rows
from treetune.models.vision.image_encoding import augmented

FAMILY = FAMILIES["ant"]
SMALL = {"width": 4, "growth_epochs": 2, "epochs": 1, "learning_rate": 0.02, "batch_size": 32, "max_levels": 3}
CONV = {**SMALL, "router": "conv", "transformer": "conv", "batch_norm": True}


def grow(kind, **params):
    """An untrained root, grown; and a copy of it from before."""
    torch.manual_seed(0)
    dataset = prepared(kind).dataset
    config = FAMILY.configure(params)
    scaling = FAMILY.learner(config, dataset.problem).scaling()
    scaling.fit(dataset, 0)
    data = scaling.training_data(dataset, 0)
    parts = Parts(config, dataset.problem)
    tree = parts.tree({"edge": [config.width]})
    before = copy.deepcopy(tree)
    growth = Growth(tree, evaluate(tree, data.validation), parts, data, FitContext(SerialMapper(data)), Deadline())
    growth.run()
    return growth, before, data


@pytest.mark.parametrize("options", [{}, {"cache_mb": 0}, {"augment": "shift", "augment_growth": True}])
def test_rejected_candidates_leave_every_weight_and_buffer_as_it_was(options):
    growth, before, _ = grow("images", **CONV | {"min_gain": 0.9, "learning_rate": 1e-4} | options)
    assert [(step["decision"], len(step["candidates"])) for step in growth.steps] == [("keep", 2)]
    assert any("running_mean" in name for name in before.state_dict())
    torch.testing.assert_close(growth.tree.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_beyond_the_memory_cap_growth_arrives_at_the_same_tree():
    cached, uncached = (grow("multiclass", **SMALL, cache_mb=size)[0] for size in (100, 0))
    assert cached.tree.structure() == uncached.tree.structure() != {"edge": [4]}
    assert cached.val_loss == pytest.approx(uncached.val_loss, rel=1e-3)


@pytest.mark.parametrize("frontier", ["leaf", "level"])
@pytest.mark.parametrize("kind", ["multiclass", "several"])
def test_the_loss_that_growth_reports_is_the_grown_trees(kind, frontier):
    growth, _, data = grow(kind, **SMALL, frontier=frontier, transformer="none", min_gain=0.0)
    assert growth.tree.n_leaves > 2
    assert growth.val_loss == pytest.approx(evaluate(growth.tree, data.validation), rel=1e-4)
    rescored = [step for step in growth.steps if "val_loss_rescored" in step]
    assert bool(rescored) == (frontier == "level")
    for step in rescored:
        assert (step["decision"] != "keep") == (step["val_loss_rescored"] < step["val_loss_before"])


def test_each_candidate_is_tried_at_several_seeds_and_widths():
    growth, _, _ = grow("binary", **SMALL | {"max_levels": 1}, candidate_seeds=2, candidate_widths=3)
    candidates = growth.steps[0]["candidates"]
    assert sorted(c["width"] for c in candidates if c["kind"] == "deepen") == [2, 2, 4, 4, 8, 8]
    assert len({candidate["seed"] for candidate in candidates}) == 12


@pytest.mark.parametrize(("ablation", "only"), [("router", "deepen"), ("transformer", "split")])
def test_an_ablation_offers_one_kind_of_growth(ablation, only):
    result = run_trial(prepared("images"), "ant", CONV | {ablation: "none"})
    assert {c["kind"] for step in result.artifacts["growth.json"] for c in step["candidates"]} == {only}


def test_refinement_gets_its_share_of_the_time_however_long_growth_would_take(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(time, "time", lambda: next(ticks) / 1000)  # a clock that runs as it is read
    endless = {"growth_epochs": 10**6, "patience": 10**6, "epochs": 10**6, "min_gain": 0.0}
    result = run_trial(prepared(), "ant", SMALL | endless, seconds=1.0)
    assert result.artifacts["growth.json"]
    assert result.metrics["growth_seconds"] < 0.4
    assert len(result.curve) > 10


def test_a_trial_that_is_pruned_has_handed_over_its_growth():
    rungs = []
    run_trial(prepared(), "ant", SMALL | {"epochs": 5}, on_rung=rungs.append)
    assert rungs[0].artifacts["growth.json"][0]["leaf"] == 0


def test_leaves_report_their_traffic_and_classes():
    result = run_trial(prepared("multiclass"), "ant", SMALL | {"transformer": "none", "epochs": 20})
    leaves = result.artifacts["leaves.json"]
    assert len(leaves) == result.fold_sizes[0][1] > 1
    assert sum(leaf["traffic"] for leaf in leaves) == pytest.approx(1)
    for leaf in filter(lambda leaf: leaf["traffic"], leaves):
        assert leaf["classes"].keys() <= {"007", "12", "B"}
        assert sum(leaf["classes"].values()) == pytest.approx(1)
    assert result.metrics["single_path_params"] < result.fold_sizes[0][0]
    assert 0 < result.metrics["val_single_path_error"] < 2


@pytest.mark.parametrize(("logit", "n_leaves"), [(30.0, 1), (0.1, 2)])
def test_a_leaf_is_pruned_if_no_row_reaches_it_and_the_mixture_does_not_need_it(logit, n_leaves):
    def constant(*values):
        layer = nn.Linear(1, len(values))
        layer.load_state_dict({"weight": torch.zeros(len(values), 1), "bias": torch.tensor(values)})
        return layer

    tree = ANT(Node(Fork(constant(logit), Node(constant(3.0, 0.0)), Node(constant(0.0, 3.0)))))
    rows = Rows.of(torch.zeros(10, 1), torch.arange(10) % 2)
    routed = routed_targets(tree, rows)
    pruned, _ = prune_unreached(tree, routed, rows, evaluate(tree, rows))
    assert pruned.n_leaves == n_leaves
    assert list(routed) == pruned.root.leaf_paths()[:1]


def test_augmentation_moves_images_and_not_their_labels():
    image = torch.zeros(1, 1, 16, 16)
    image[..., 8, 4] = 1
    x, y = augmented(Rows.of(image.repeat(128, 1, 1, 1), torch.arange(128)), "shift_flip").fetch(torch.arange(128))
    places = {tuple(found.tolist()) for found in x[:, 0].nonzero()[:, 1:]}
    assert (x.sum((1, 2, 3)) == 1).all()
    assert {column > 8 for _, column in places} == {True, False}
    assert len({row for row, _ in places}) > 2
    assert y.tolist() == list(range(128))


@pytest.mark.parametrize(("kind", "params"), [("multiclass", SMALL), ("several", SMALL), ("images", CONV)])
def test_candidates_of_one_shape_end_the_same_batched_as_apart(kind, params, monkeypatch):
    monkeypatch.setattr(precision, "has_bfloat16", lambda kind: False)
    _, tree, data = grow(kind, **params | {"max_levels": 0})
    config = FAMILY.configure(params | {"candidate_seeds": 3, "optimizer": "adamw"})
    parts = Parts(config, prepared(kind).dataset.problem)
    growth = Growth(tree, 1.0, parts, data, FitContext(SerialMapper(data)), Deadline())
    splits = growth._candidates(OpenLeaf(0, "", 0), "tree")[:3]
    apart = [candidates.train_candidate(data, candidate).val_loss for candidate in splits]
    monkeypatch.setattr(candidates, "train_candidate", None)
    assert [trained.val_loss for trained in candidates.train_alike(data, splits)] == pytest.approx(apart, rel=1e-3)
    assert len(set(apart)) == 3
