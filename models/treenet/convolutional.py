"""TreeNets on images."""

import copy

from torch import nn

from treetune.inputs.problem import Problem
from treetune.models.settings.backbone import QUICK, WHITENED
from treetune.models.treenet.config import TreeNetConfig
from treetune.models.treenet.layers import Branches, HeadwiseLinear
from treetune.models.vision.layers import GlobalMax, GlobalMean, Shape, shape_after
from treetune.models.vision.pretrained import tuned_stages
from treetune.models.vision.scratch_networks import quick_stages, small_stages, whitened_stages


def trunk_and_heads(
    config: TreeNetConfig, problem: Problem, shape: Shape, weights: bytes | None
) -> tuple[nn.Module, nn.Module]:
    """Build the two halves of a TreeNet for images.

    Args:
        config: The trial's settings.
        problem: The task, which gives the number of outputs.
        shape: That of an encoded image or, under a frozen backbone, of its features.
        weights: The pretrained backbone's, from which the tuned stages start.
    """
    trunk, branches = _trunk_and_branches(config, shape, weights)
    n_channels, *sides = shape_after(nn.Sequential(trunk, branches[0]), shape)
    pool = [GlobalMax() if config.backbone == WHITENED else GlobalMean()] if sides else []
    output = [nn.Dropout(config.dropout), HeadwiseLinear(config.heads, n_channels, problem.n_outputs)]
    if not len(branches[0]):
        return nn.Sequential(trunk, *pool), nn.Sequential(*output)
    return trunk, nn.Sequential(Branches(nn.Sequential(branch, *pool) for branch in branches), *output)


def _trunk_and_branches(
    config: TreeNetConfig, shape: Shape, weights: bytes | None
) -> tuple[nn.Sequential, list[nn.Sequential]]:
    """Build the stages that all heads share, and those that each has to itself."""
    if config.frozen is not None:
        tuned = tuned_stages(config.frozen, weights)
        return nn.Sequential(), [copy.deepcopy(tuned) for _ in range(config.heads)]
    networks = [_scratch_stages(config, shape) for _ in range(config.heads)]
    trunk = nn.Sequential(*networks[0][: config.share_depth])
    return trunk, [nn.Sequential(*stages[config.share_depth :]) for stages in networks]


def _scratch_stages(config: TreeNetConfig, shape: Shape) -> list[nn.Module]:
    if config.backbone == QUICK:
        return quick_stages(shape)
    return (whitened_stages if config.backbone == WHITENED else small_stages)(shape, config.width, config.depth)
