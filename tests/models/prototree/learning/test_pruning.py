import pytest
import torch
from torch import nn

from treetune.models import ProtoTree
from treetune.models.prototree.learning.pruning import prune


def reach(tree, x):
    return tree.log_reach(tree.log_turns(tree.nearest(x)[0])).exp()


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
