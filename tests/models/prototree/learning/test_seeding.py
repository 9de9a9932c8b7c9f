import pytest
import torch

from treetune.models import ProtoTree
from treetune.models.prototree.evidence import Evidence
from treetune.models.prototree.learning.planting import leaf_codes, plant_evidence
from treetune.models.prototree.learning.projection import anchor, nearest_patches, release
from treetune.models.prototree.learning.seeding import seed_from_classes
from treetune.models.prototree.topology import forks_of, full_tree, leaves_of
from treetune.models.training.rows import Rows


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
    tree = ProtoTree(evidence, 16, 12, [seed.topology], "cosine")
    rows = Rows.of(x[:120], y[:120])
    plant_evidence(seed, tree, evidence)
    anchor(tree, rows, *nearest_patches(tree, rows))
    release(tree)
    assert (tree.hard(x[120:], greedy=True).argmax(1) == y[120:]).float().mean() > 0.95
