"""A start for the tree from how alike the classes look. From random leaves, it stalls on a frozen backbone."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from torch import Tensor, nn

from treetune.models.prototree.topology import Topology
from treetune.models.prototree.tree import ProtoTree

_SHRINKAGE = 0.5
_LEAST_GROUP = 8
_FIRST_THRESHOLD = 0.2


@dataclass(frozen=True)
class Seed:
    topology: Topology
    counts: Tensor
    """[leaves, classes]"""
    directions: Tensor
    """[prototypes, channels]: the linear discriminant of each fork's right side from its left."""


def seed_from_classes(pooled: Tensor, y: Tensor, n_classes: int, depth: int, max_leaves: int) -> Seed:
    """Ward's hierarchy of the classes, by the distances of linear discriminant analysis. `pooled` is [N, channels].

    Where there are leaves to spare, each class is first parted into groups that look alike.
    """
    pooled = (pooled - pooled.mean(0)).double()
    n_parts = max(1, min(max_leaves, 2**depth) // n_classes)
    groups = [part for code in y.unique() for part in _parts(pooled, (y == code).nonzero().flatten(), n_parts)]
    means = torch.stack([pooled[rows].mean(0) for rows in groups])
    residuals = torch.cat([pooled[rows] - mean for rows, mean in zip(groups, means, strict=True)])
    scatter = residuals.T @ residuals / len(residuals)
    ridge = (_SHRINKAGE * scatter.diag().mean() + 1e-9) * torch.eye(len(scatter))
    root = torch.linalg.cholesky((1 - _SHRINKAGE) * scatter + ridge)
    whitened, discriminants = (
        torch.linalg.solve_triangular(root, means.T, upper=False).T,
        torch.cholesky_solve(means.T, root).T,
    )
    counts: list[Tensor] = []
    directions: list[Tensor] = []

    def grow(members: list[int], levels: int) -> Topology:
        if len(members) == 1 or not levels:
            counts.append(y[torch.cat([groups[member] for member in members])].bincount(minlength=n_classes))
            return len(counts) - 1
        left, right = ([members[n] for n in side] for side in _two_sides(whitened[members], room=2 ** (levels - 1)))
        directions.append(discriminants[right].mean(0) - discriminants[left].mean(0))
        return len(directions) - 1, grow(left, levels - 1), grow(right, levels - 1)

    topology = grow(list(range(len(groups))), depth)
    stacked = torch.stack(directions) if directions else pooled[:0]
    return Seed(topology, torch.stack(counts).float(), F.normalize(stacked, dim=1).float())


@torch.no_grad()
def plant(seed: Seed, tree: ProtoTree, add_on: nn.Conv2d) -> None:
    """Give each prototype an axis of its own, as far as they go, that measures its fork's discriminant."""
    weight = add_on.weight[:, :, 0, 0]
    axes = torch.arange(len(seed.directions)) % len(weight)
    scaled = seed.directions * weight.norm(dim=1).mean()
    weight.index_fill_(0, axes, 0).index_add_(0, axes, scaled)
    tree.prototypes.zero_().scatter_(1, axes[:, None], 1.0)
    tree.counts.copy_(seed.counts)
    if tree.thresholds is not None:
        tree.thresholds.fill_(_FIRST_THRESHOLD)


def _parts(pooled: Tensor, rows: Tensor, most: int) -> tuple[Tensor, ...]:
    """One class's rows, cut evenly along their main direction."""
    n_parts = min(most, len(rows) // _LEAST_GROUP)
    if n_parts < 2:
        return (rows,)
    along = torch.pca_lowrank(pooled[rows], q=1)[0][:, 0]
    return rows[along.argsort()].tensor_split(n_parts)


def _two_sides(points: Tensor, room: int) -> tuple[list[int], list[int]]:
    """Ward's top split, evened out until each side fits in `room` leaves.

    The smaller side comes second: fewer classes are likelier to have one look in common.
    """
    top: ClusterNode = to_tree(linkage(points.numpy(), "ward"))
    larger, smaller = sorted((top.left.pre_order(), top.right.pre_order()), key=len, reverse=True)
    nearest_last = torch.cdist(points[larger], points[smaller].mean(0, keepdim=True))[:, 0].argsort(descending=True)
    ordered, keep = [larger[n] for n in nearest_last], max(room, (len(points) + 1) // 2)
    return ordered[:keep], ordered[keep:] + smaller
