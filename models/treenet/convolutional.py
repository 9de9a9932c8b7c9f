"""TreeNets on images."""

import copy

from torch import nn

from treetune.inputs.problem import Problem
from treetune.models.settings.backbone import QUICK
from treetune.models.treenet.family import TreeNetConfig
from treetune.models.treenet.layers import Branches, HeadwiseLinear
from treetune.models.vision.layers import GlobalMean, Shape, shape_after
from treetune.models.vision.pretrained import tuned_stages
from treetune.models.vision.scratch_networks import quick_stages, small_stages


def trunk_and_heads(
    config: TreeNetConfig, problem: Problem, shape: Shape, weights: bytes | None
) -> tuple[nn.Module, nn.Module]:
    """`shape` is that of an encoded image or, under a frozen backbone, of its features."""
    if config.frozen is not None:
        trunk, tuned = nn.Sequential(), tuned_stages(config.frozen, weights)
        own = [copy.deepcopy(tuned) for _ in range(config.heads)]
    else:
        networks = [_scratch_stages(config, shape) for _ in range(config.heads)]
        trunk = nn.Sequential(*networks[0][: config.share_depth])
        own = [nn.Sequential(*stages[config.share_depth :]) for stages in networks]
    d, *sides = shape_after(nn.Sequential(trunk, own[0]), shape)
    pool = [GlobalMean()] if sides else []
    output = [nn.Dropout(config.dropout), HeadwiseLinear(config.heads, d, problem.n_outputs)]
    if not len(own[0]):
        return nn.Sequential(trunk, *pool), nn.Sequential(*output)
    return trunk, nn.Sequential(Branches(nn.Sequential(stages, *pool) for stages in own), *output)


def _scratch_stages(config: TreeNetConfig, shape: Shape) -> list[nn.Module]:
    return quick_stages(shape) if config.backbone == QUICK else small_stages(shape, config.width, config.depth)
