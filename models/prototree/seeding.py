"""A start for the tree from how alike the classes look. From random leaves, it stalls on a frozen backbone."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from torch import Tensor, nn

from treetune.models.prototree.topology import Topology
from treetune.models.prototree.tree import ProtoTree

LEAST_GROUP = 8
_SHRINKAGE = 0.5
_FIRST_THRESHOLD = 0.2


@dataclass(frozen=True)
class Seed:
    topology: Topology
    counts: Tensor
    """[leaves, classes]"""
    directions: Tensor
    """[prototypes, channels]: the linear discriminant of each fork's right side from its left."""
    group_leaves: Tensor
    """[groups]: the leaf of each class, or part of a class."""
    centre: Tensor
    discriminants: Tensor
    offsets: Tensor
    """The groups' scores are (x - centre) @ discriminants.T + offsets."""
    score_spread: float
    """The standard deviation of a typical row's scores."""


def seed_from_classes(
    pooled: Tensor, y: Tensor, n_classes: int, depth: int, max_leaves: int, least_group: int = LEAST_GROUP
) -> Seed:
    """Ward's hierarchy of the classes, by the distances of linear discriminant analysis. `pooled` is [N, channels].

    Where there are leaves to spare, each class is first parted into groups that look alike, of `least_group` rows
    or more.
    """
    centre = pooled.mean(0)
    pooled = (pooled - centre).double()
    n_parts = max(1, min(max_leaves, 2**depth) // n_classes)
    classes = [(y == code).nonzero().flatten() for code in y.unique()]
    groups = [part for rows in classes for part in _parts(pooled, rows, min(n_parts, len(rows) // least_group))]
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
    group_leaves = torch.zeros(len(groups), dtype=torch.long)

    def grow(members: list[int], levels: int) -> Topology:
        if len(members) == 1 or not levels:
            group_leaves[members] = len(counts)
            counts.append(y[torch.cat([groups[member] for member in members])].bincount(minlength=n_classes))
            return len(counts) - 1
        left, right = ([members[n] for n in side] for side in _two_sides(whitened[members], room=2 ** (levels - 1)))
        directions.append(discriminants[right].mean(0) - discriminants[left].mean(0))
        return len(directions) - 1, grow(left, levels - 1), grow(right, levels - 1)

    topology = grow(list(range(len(groups))), depth)
    stacked = torch.stack(directions) if directions else pooled[:0]
    offsets = -whitened.square().sum(1) / 2
    return Seed(
        topology,
        torch.stack(counts).float(),
        F.normalize(stacked, dim=1).float(),
        group_leaves,
        centre,
        discriminants.float(),
        offsets.float(),
        max(float((pooled @ discriminants.T + offsets).std(1, correction=0).mean()), 1e-6),
    )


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


def _parts(pooled: Tensor, rows: Tensor, n_parts: int) -> tuple[Tensor, ...]:
    """One class's rows, cut evenly along their main direction."""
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
