import pytest
import torch
from torch import nn

from treetune.models import ProtoTree
from treetune.models.prototree.learning.projection import anchor, nearest_patches, release
from treetune.models.training.rows import Rows


@pytest.mark.parametrize(("routing", "at_source"), [("distance", 0.0), ("cosine", 1.0)])
def test_a_projected_prototype_is_its_source_patch(routing, at_source):
    tree = ProtoTree(nn.Conv2d(3, 4, 1), 4, 4, 2, routing)
    x = torch.rand(20, 3, 3, 3)
    y = torch.arange(20) % 4
    tree.counts.copy_(9 * torch.eye(4))
    sources, cells = nearest_patches(tree, Rows.of(x, y))
    anchor(tree, Rows.of(x, y), sources, cells)
    release(tree)
    assert tree.nearest(x[sources])[0].diag().tolist() == pytest.approx([at_source] * 3, abs=1e-5)
    assert y[sources[1]] in (0, 1)
    assert y[sources[2]] in (2, 3)
