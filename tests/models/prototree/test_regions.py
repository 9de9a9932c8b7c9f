from collections import OrderedDict

import torch
from torch import nn

from treetune.models import ProtoTree
from treetune.models.prototree.evidence import Evidence
from treetune.models.prototree.regions import find_region


def test_a_region_is_where_the_pixels_matter_and_not_where_the_cell_is():
    class Elsewhere(nn.Module):
        """Its only cell sees only the bottom right corner."""

        def forward(self, x):
            return x[:, 14:, 14:].mean((1, 2))[..., None, None] / 255

    tree = ProtoTree(Elsewhere(), 1, 2, 1)
    image = torch.zeros(20, 20, 1, dtype=torch.uint8)
    image[14:, 14:] = 255
    tree.prototypes.data = torch.ones(1, 1)
    region = find_region(tree, nn.Identity(), image, prototype=0, cell=0)
    assert region.box == (12, 12, 20, 20)
    assert region.fall > 2 * region.random_fall


def test_a_wide_patchs_region_is_where_its_evidence_lies_however_sure_it_is():
    evidence = Evidence(1, 2, width=2, dropout=0)
    evidence.scores.weight.data = torch.tensor([[50.0], [-50.0]])
    evidence.codes.weight.data = torch.eye(2)
    features = nn.Sequential(OrderedDict(body=nn.AdaptiveMaxPool2d(1), add_on=evidence))
    tree = ProtoTree(features, 2, 2, 1, "cosine")
    image = torch.zeros(20, 20, 1, dtype=torch.uint8)
    image[14:18, 2:6] = 255
    tree.prototypes.data = torch.tensor([[1.0, 0.0]])
    region = find_region(tree, lambda pixels: pixels.movedim(-1, 1), image, prototype=0, cell=0)
    assert region.box == (11, 1, 19, 9)
