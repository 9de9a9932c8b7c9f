from collections import OrderedDict

import pytest
import torch
from support import STRIPES, prepared, run_trial, saved_model, stripes
from torch import nn

from treetune.models import Predictor, ProtoTree
from treetune.models.prototree.evidence import Evidence
from treetune.models.prototree.learning.planting import leaf_codes, plant_evidence
from treetune.models.prototree.learning.projection import anchor, nearest_patches, release
from treetune.models.prototree.learning.pruning import prune
from treetune.models.prototree.learning.seeding import seed_from_classes
from treetune.models.prototree.pooling import Windows
from treetune.models.prototree.regions import find_region
from treetune.models.prototree.topology import forks_of, full_tree, leaves_of
from treetune.models.training.rows import Rows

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
    x, y = torch.rand(50, 4, 2, 2), torch.randint(3, (50,))
    for _ in range(3):
        for batch in zip(x.split(16), y.split(16), strict=True):
            tree.loss(batch).backward()
        assert tree.counts.sum().item() == pytest.approx(50, rel=1e-4)


def test_greedy_turns_can_miss_the_likeliest_leaf():
    tree = worked_example()
    tree.prototypes.data = -torch.tensor([[0.55], [0.01], [0.55]]).log()
    assert [tree.chosen_leaves(ORIGIN, greedy).item() for greedy in (True, False)] == [3, 0]


@pytest.mark.parametrize(
    ("counts", "cap", "n_leaves"),
    [
        ([[9, 0, 0], [0, 9, 0], [0, 0, 9], [0, 0, 0]], 9, 3),
        ([[9, 0, 0], [8, 0, 0], [0, 9, 0], [0, 0, 9]], 9, 3),
        ([[9, 0, 0], [0, 9, 0], [7, 0, 0], [0, 0, 5]], 2, 3),
        ([[0, 0, 0]] * 4, 9, 1),
    ],
    ids=["unsure", "twins", "cap", "all-unsure"],
)
def test_pruning_really_removes_prototypes_and_keeps_every_class_it_can(counts, cap, n_leaves):
    tree = ProtoTree(nn.Identity(), 4, 3, 2)
    tree.counts.copy_(torch.tensor(counts))
    prune(tree, cap)
    assert (tree.n_leaves, len(tree.prototypes)) == (n_leaves, n_leaves - 1)
    assert len(set(tree.counts.argmax(1).tolist())) == n_leaves
    torch.testing.assert_close(reach(tree, torch.rand(1, 4, 2, 2)).sum(1), torch.ones(1))


@pytest.mark.parametrize(("routing", "at_source"), [("distance", 0.0), ("cosine", 1.0)])
def test_a_projected_prototype_is_its_source_patch(routing, at_source):
    tree, x, y = ProtoTree(nn.Conv2d(3, 4, 1), 4, 4, 2, routing), torch.rand(20, 3, 3, 3), torch.arange(20) % 4
    tree.counts.copy_(9 * torch.eye(4))
    sources, cells = nearest_patches(tree, Rows.of(x, y))
    anchor(tree, Rows.of(x, y), sources, cells)
    release(tree)
    assert tree.nearest(x[sources])[0].diag().tolist() == pytest.approx([at_source] * 3, abs=1e-5)
    assert y[sources[1]] in (0, 1)
    assert y[sources[2]] in (2, 3)


@pytest.mark.parametrize(("depth", "n_leaves"), [(1, 2), (2, 4), (5, 4)])
def test_the_seed_joins_look_alike_classes_within_the_height(depth, n_leaves):
    y = torch.arange(80) % 4
    pooled = torch.tensor([[0.0, 0], [20, 0], [0, 3], [20, 3]])[y] + 0.5 * torch.randn(80, 2)
    seed = seed_from_classes(pooled, y, 4, depth, max_leaves=4)
    sides = {tuple(seed.counts[leaves_of(side)].sum(0).nonzero().flatten().tolist()) for side in seed.topology[1:]}
    assert (sides, len(seed.counts), len(seed.directions)) == ({(0, 2), (1, 3)}, n_leaves, n_leaves - 1)


@pytest.mark.parametrize("topology", [full_tree(4), (0, (1, 0, 1), (2, (3, 2, 3), (4, 4, (5, 5, 6))))])
def test_any_leaf_on_the_present_side_can_be_a_forks_prototype(topology):
    codes, thresholds = leaf_codes(topology, width=16)
    cosines = codes @ codes.T
    for fork, absent, present in forks_of(topology):
        candidates = cosines[leaves_of(present)]
        assert candidates[:, leaves_of(present)].min() > thresholds[fork] + 0.1
        assert candidates[:, leaves_of(absent)].max() < thresholds[fork] - 0.1


@pytest.mark.parametrize("scale", [1e-2, 1e2])
def test_a_tree_of_real_patches_starts_out_right_at_any_scale_of_features(scale):
    y = torch.arange(240) % 12
    x = scale * (3 + torch.randn(12, 32)[y] + 0.3 * torch.randn(240, 32))[..., None, None]
    seed = seed_from_classes(x[:120].flatten(1), y[:120], 12, depth=6, max_leaves=12)
    evidence = Evidence(32, 12, width=16, dropout=0.5)
    tree, rows = ProtoTree(evidence, 16, 12, [seed.topology], "cosine"), Rows.of(x[:120], y[:120])
    plant_evidence(seed, tree, evidence)
    anchor(tree, rows, *nearest_patches(tree, rows))
    release(tree)
    assert (tree.hard(x[120:], greedy=True).argmax(1) == y[120:]).float().mean() > 0.95


@pytest.mark.parametrize(("cells", "side", "patches"), [(7, 0, 3), (16, 0, 6), (1, 0, 1), (7, 2, 6), (4, 9, 1)])
def test_a_window_lies_inside_the_map(cells, side, patches):
    assert Windows(side)(torch.randn(2, 4, cells, cells)).shape == (2, 4, patches, patches)


def test_a_faint_background_hardly_changes_a_window():
    bare = torch.zeros(1, 2, 3, 3)
    bare[0, 0, 1, 1] = 10
    cluttered = bare + torch.tensor([0, 0.01])[:, None, None]
    assert torch.cosine_similarity(Windows(3)(bare), Windows(3)(cluttered)).item() > 0.99


def test_a_region_is_where_the_pixels_matter_and_not_where_the_cell_is():
    class Elsewhere(nn.Module):
        """Its only cell sees only the bottom right corner."""

        def forward(self, x):
            return x[:, 14:, 14:].mean((1, 2))[..., None, None] / 255

    tree, image = ProtoTree(Elsewhere(), 1, 2, 1), torch.zeros(20, 20, 1, dtype=torch.uint8)
    image[14:, 14:], tree.prototypes.data = 255, torch.ones(1, 1)
    region = find_region(tree, nn.Identity(), image, prototype=0, cell=0)
    assert region.box == (12, 12, 20, 20)
    assert region.fall > 2 * region.random_fall


def test_a_wide_patchs_region_is_where_its_evidence_lies_however_sure_it_is():
    evidence = Evidence(1, 2, width=2, dropout=0)
    evidence.scores.weight.data, evidence.codes.weight.data = torch.tensor([[50.0], [-50.0]]), torch.eye(2)
    features = nn.Sequential(OrderedDict(body=nn.AdaptiveMaxPool2d(1), add_on=evidence))
    tree, image = ProtoTree(features, 2, 2, 1, "cosine"), torch.zeros(20, 20, 1, dtype=torch.uint8)
    image[14:18, 2:6], tree.prototypes.data = 255, torch.tensor([[1.0, 0.0]])
    region = find_region(tree, lambda pixels: pixels.movedim(-1, 1), image, prototype=0, cell=0)
    assert region.box == (11, 1, 19, 9)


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
