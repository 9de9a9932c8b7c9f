import math

import pytest
import torch
from support import prepared, run_trial
from torch import nn

from treetune.models import ANT
from treetune.models.ant.learning.candidates import LocalLoss, frozen_outputs
from treetune.models.ant.tree import Fork, Node, stacked


def constant(*values):
    layer = nn.Linear(1, len(values))
    layer.weight.data.zero_()
    layer.bias.data = torch.tensor(values)
    return layer


def leaf(*probabilities):
    return Node(constant(*map(math.log, probabilities)))


def fork(left_probability, left, right):
    return Node(Fork(constant(math.log(left_probability / (1 - left_probability))), left, right))


def worked_example():
    return ANT(fork(0.8, leaf(0.9, 0.1), fork(0.3, leaf(0.2, 0.8), leaf(0.5, 0.5))))


def random_tree(task="classification", gaussian=False):
    def node(depth):
        end = Fork(nn.Linear(4, 1), node(depth - 1), node(depth - 1)) if depth else nn.Linear(4, 3)
        return Node(end, [nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh())])

    return ANT(node(2), task, gaussian=gaussian).eval()


def test_the_mixture_matches_the_formulas():
    tree = worked_example()
    x = torch.zeros(1, 1)
    assert stacked(tree.arrivals(x))[0].exp().flatten().tolist() == pytest.approx([0.8, 0.06, 0.14])
    assert tree(x).exp()[0].tolist() == pytest.approx([0.802, 0.198])
    assert tree.loss((x, torch.tensor([0]))).item() == pytest.approx(0.220647, abs=1e-6)
    assert tree.single_path(x).softmax(1)[0].tolist() == pytest.approx([0.9, 0.1])


@pytest.mark.parametrize("batch_size", [1, 9])
def test_leaf_probabilities_sum_to_one_also_after_pruning(batch_size):
    tree = random_tree()
    x = torch.randn(batch_size, 4)
    for n_leaves in (4, 3, 2, 1):
        assert tree.n_leaves == n_leaves
        torch.testing.assert_close(stacked(tree.arrivals(x))[0].exp().sum(0), torch.ones(batch_size))
        if n_leaves > 1:
            tree.remove_leaf(tree.root.leaf_paths()[0])


def test_a_single_path_runs_no_other_branch():
    tree = worked_example()
    calls = []
    tree.root.end.right.edge.register_forward_hook(lambda *_: calls.append("right"))
    tree.single_path(torch.zeros(5, 1))
    assert not calls
    tree(torch.zeros(5, 1))
    assert calls


def test_single_path_answers_come_back_in_the_rows_order():
    tree = random_tree()
    x = 5 * torch.randn(40, 4)
    assert len(list(tree.follow(x))) > 1
    torch.testing.assert_close(tree.single_path(x), torch.cat([tree.single_path(row[None]) for row in x]))


@pytest.mark.parametrize(("task", "gaussian"), [("classification", False), ("regression", False), ("regression", True)])
@pytest.mark.parametrize("path", ["", "RL"])
def test_the_cached_loss_equals_the_whole_trees(task, gaussian, path):
    tree = random_tree(task, gaussian) if path else ANT(Node(nn.Linear(4, 3)), task, gaussian=gaussian)
    x = torch.randn(20, 4)
    y = torch.randint(3, (20,)) if task == "classification" else torch.randn(20, 3)
    batch = (x, y)
    growth = Node(Fork(nn.Linear(4, 1), Node(nn.Linear(4, 3)), Node(nn.Linear(4, 3))), [nn.Linear(4, 4)])
    cached = LocalLoss(growth, tree.mixture).loss(frozen_outputs(tree, path, batch))
    tree.root.along(path)[-1].continue_with(growth)
    torch.testing.assert_close(cached, tree.loss(batch))


def test_growth_takes_the_best_candidate_only_if_it_gains():
    params = {"width": 4, "growth_epochs": 3, "epochs": 2, "min_gain": 0.02, "batch_size": 32, "learning_rate": 0.02}
    result = run_trial(prepared("multiclass"), "ant", params)
    steps = result.artifacts["growth.json"]
    assert steps[-1]["decision"] == "keep"
    assert len(steps) > 1
    for step in steps:
        best = min(step["candidates"], key=lambda candidate: candidate["val_loss"])
        gains = best["val_loss"] < 0.98 * step["val_loss_before"]
        assert step["decision"] == (best["kind"] if gains else "keep")
    assert result.metrics["refined_val_loss"] <= result.metrics["grown_val_loss"] + 1e-6
    assert result.metrics["grown_val_loss"] < result.metrics["root_val_loss"]


def test_growth_stays_within_the_parameter_limit():
    params = {"width": 4, "growth_epochs": 3, "epochs": 1, "min_gain": 0.0, "max_levels": 3}
    limit = run_trial(prepared(), "ant", params).fold_sizes[0][0] - 1
    assert run_trial(prepared(), "ant", params, max_params=limit).fold_sizes[0][0] <= limit
