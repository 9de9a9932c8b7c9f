import pytest
import torch
from support import STRIPES, prepared, run_trial, saved_model, stripes
from torch import nn

from treetune.models import Predictor, ProtoTree
from treetune.models.prototree.pooling import Windows

ORIGIN = torch.zeros(1, 1, 1, 1)


def worked_example():
    tree = ProtoTree(nn.Identity(), 1, 2, 2)
    tree.prototypes.data = torch.tensor([[0.5], [1.0], [2.0]])
    tree.counts.copy_(torch.tensor([[2.0, 0], [0, 2], [1, 0], [0, 0]]))
    return tree


def reach(tree, x):
    return tree.log_reach(tree.log_turns(tree.nearest(x)[0])).exp()


def test_routing_and_both_hard_modes_match_the_formulas():
    tree = worked_example()
    assert reach(tree, ORIGIN)[0].tolist() == pytest.approx([0.248720, 0.144749, 0.524446, 0.082085], abs=1e-6)
    assert tree(ORIGIN).exp()[0].tolist() == pytest.approx([0.660769, 0.339231], abs=1e-6)
    assert [tree.chosen_leaves(ORIGIN, greedy).item() for greedy in (True, False)] == [2, 2]


def test_the_leaf_update_matches_the_formulas():
    tree = worked_example()
    tree.epoch_rows = 1
    assert tree.loss((ORIGIN, torch.tensor([0]))).item() == pytest.approx(0.414350, abs=1e-6)
    assert tree.counts[:, 0].tolist() == pytest.approx([0.331541, 0.026113, 0.580233, 0.062113], abs=1e-6)


@pytest.mark.parametrize("routing", ["distance", "cosine"])
def test_the_counts_sum_to_the_rows_after_each_epoch(routing):
    tree = ProtoTree(nn.Identity(), 4, 3, 3, routing, epoch_rows=50)
    x = torch.rand(50, 4, 2, 2)
    y = torch.randint(3, (50,))
    for _ in range(3):
        for batch in zip(x.split(16), y.split(16), strict=True):
            tree.loss(batch).backward()
        assert tree.counts.sum().item() == pytest.approx(50, rel=1e-4)


def test_greedy_turns_can_miss_the_likeliest_leaf():
    tree = worked_example()
    tree.prototypes.data = -torch.tensor([[0.55], [0.01], [0.55]]).log()
    assert [tree.chosen_leaves(ORIGIN, greedy).item() for greedy in (True, False)] == [3, 0]


@pytest.mark.parametrize(("cells", "side", "patches"), [(7, 0, 3), (16, 0, 6), (1, 0, 1), (7, 2, 6), (4, 9, 1)])
def test_a_window_lies_inside_the_map(cells, side, patches):
    assert Windows(side)(torch.randn(2, 4, cells, cells)).shape == (2, 4, patches, patches)


def test_a_faint_background_hardly_changes_a_window():
    bare = torch.zeros(1, 2, 3, 3)
    bare[0, 0, 1, 1] = 10
    cluttered = bare + torch.tensor([0, 0.01])[:, None, None]
    assert torch.cosine_similarity(Windows(3)(bare), Windows(3)(cluttered)).item() > 0.99


@pytest.mark.parametrize("params", [{"prototypes": 2}, {"routing": "distance", "anchor_at": 1.0, "width": 8}])
def test_a_trained_tree_holds_real_training_photos_and_explains_itself(params, tmp_path):
    data = prepared("images")
    result = run_trial(data, "prototree", {"depth": 3, "epochs": 12, "batch_size": 32, **params})
    assert 1 <= result.metrics["prototypes"] <= params.get("prototypes", 7)
    assert {"path_length", "val_greedy_fidelity", "val_likeliest_leaf_fidelity"} <= result.metrics.keys()
    saved_model(data, result).write(tmp_path)
    model = Predictor.load(tmp_path)
    training = data.dataset.examples.x[data.dataset.training_rows(0)]
    for photo in model.members[0].tree.source_images.numpy():
        assert (training == photo).all(axis=(1, 2, 3)).any()

    root = model.explain().root
    assert [label for label, _ in root.edges] == ["present", "absent"]
    assert root.card.pictures[0].box is not None
    x, _ = stripes(3, seed=5)
    *forks, leaf = model.explain(x, row=1).steps
    assert all(len(step.pictures) == 2 for step in forks)
    assert model.predict(x, inference="greedy")[1] in leaf.title
    assert any(label in leaf.title for label in STRIPES)
