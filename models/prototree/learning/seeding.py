"""A start for the tree from how alike the classes look. From random leaves, it stalls on a frozen backbone."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from treetune.models.prototree.topology import Topology

LEAST_GROUP = 8
_SHRINKAGE = 0.5


@dataclass(frozen=True)
class Seed:
    """A hierarchy of groups of images, and their linear discriminants. A group is a class, or a part of one."""

    topology: Topology
    counts: Tensor
    """[leaves, classes]"""
    directions: Tensor
    """[prototypes, channels]: the linear discriminant of each fork's right side from its left."""
    group_leaves: Tensor
    """[groups]: the leaf of each."""
    centre: Tensor
    discriminants: Tensor
    offsets: Tensor
    """The groups' scores are (x - centre) @ discriminants.T + offsets."""
    score_spread: float
    """The standard deviation of a typical row's scores."""


def seed_from_classes(
    pooled: Tensor, y: Tensor, n_classes: int, depth: int, max_leaves: int, least_group: int = LEAST_GROUP
) -> Seed:
    """Build Ward's hierarchy of the classes, by the distances of linear discriminant analysis.

    Args:
        pooled: Each image's mean patch, [N, channels].
        y: Their classes, [N].
        n_classes: The number of classes, of which `y` may lack some.
        depth: The tree's greatest height.
        max_leaves: Where this leaves room, each class is first parted into groups that look alike.
        least_group: The fewest rows that such a part may have.
    """
    centre = pooled.mean(0)
    centred = (pooled - centre).double()
    parts_per_class = max(1, min(max_leaves, 2**depth) // n_classes)
    groups = _groups(centred, y, parts_per_class, least_group)
    whitened_means, discriminants = _discriminant_analysis(centred, groups)
    offsets = -whitened_means.square().sum(1) / 2
    scores = centred @ discriminants.T + offsets

    hierarchy = _Hierarchy(whitened_means, depth)
    counts = torch.zeros(len(hierarchy.leaf_groups), n_classes)
    group_leaves = torch.zeros(len(groups), dtype=torch.long)
    for leaf, members in enumerate(hierarchy.leaf_groups):
        rows = torch.cat([groups[member] for member in members])
        counts[leaf] = y[rows].bincount(minlength=n_classes)
        group_leaves[members] = leaf
    directions = centred.new_zeros(len(hierarchy.fork_groups), centred.shape[1])
    for prototype, (left, right) in enumerate(hierarchy.fork_groups):
        directions[prototype] = discriminants[right].mean(0) - discriminants[left].mean(0)
    return Seed(
        topology=hierarchy.topology,
        counts=counts,
        directions=F.normalize(directions, dim=1).float(),
        group_leaves=group_leaves,
        centre=centre,
        discriminants=discriminants.float(),
        offsets=offsets.float(),
        score_spread=max(float(scores.std(1, correction=0).mean()), 1e-6),
    )


class _Hierarchy:
    """A tree of at most `depth` levels over groups, each of which is one of `points`."""

    def __init__(self, points: Tensor, depth: int) -> None:
        self._points = points
        self.leaf_groups: list[list[int]] = []
        """The groups in each leaf."""
        self.fork_groups: list[tuple[list[int], list[int]]] = []
        """The groups on the left of each prototype, and those on its right."""
        self.topology = self._grow(list(range(len(points))), depth)

    def _grow(self, members: list[int], levels: int) -> Topology:
        if len(members) == 1 or not levels:
            self.leaf_groups.append(members)
            return len(self.leaf_groups) - 1
        larger, smaller = _two_sides(self._points[members], room=2 ** (levels - 1))
        left = [members[index] for index in larger]
        right = [members[index] for index in smaller]
        prototype = len(self.fork_groups)
        self.fork_groups.append((left, right))
        return prototype, self._grow(left, levels - 1), self._grow(right, levels - 1)


def _groups(x: Tensor, y: Tensor, parts_per_class: int, least_group: int) -> list[Tensor]:
    """List the rows of each group. A class is cut evenly along its main direction, if it has the rows for that."""
    groups = []
    for label in y.unique():
        rows = (y == label).nonzero().flatten()
        n_parts = min(parts_per_class, len(rows) // least_group)
        if n_parts < 2:
            groups.append(rows)
        else:
            along_main_direction = torch.pca_lowrank(x[rows], q=1)[0][:, 0]
            groups.extend(rows[along_main_direction.argsort()].tensor_split(n_parts))
    return groups


def _discriminant_analysis(x: Tensor, groups: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Compute each group's whitened mean L⁻¹μ and its discriminant Σ⁻¹μ, both [groups, channels].

    Σ = L Lᵀ is the covariance within the groups, shrunk towards a multiple of the identity.
    """
    means = torch.stack([x[rows].mean(0) for rows in groups])
    residuals = torch.cat([x[rows] - mean for rows, mean in zip(groups, means, strict=True)])
    covariance = residuals.T @ residuals / len(residuals)
    ridge = (_SHRINKAGE * covariance.diag().mean() + 1e-9) * torch.eye(len(covariance))
    root = torch.linalg.cholesky((1 - _SHRINKAGE) * covariance + ridge)
    whitened_means = torch.linalg.solve_triangular(root, means.T, upper=False).T
    discriminants = torch.cholesky_solve(means.T, root).T
    return whitened_means, discriminants


def _two_sides(points: Tensor, room: int) -> tuple[list[int], list[int]]:
    """Make Ward's top split, evened out until each side fits in `room` leaves.

    The smaller side comes second: fewer classes are likelier to have one look in common.
    """
    from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree  # only training should wait for it

    top: ClusterNode = to_tree(linkage(points.numpy(), "ward"))
    larger, smaller = sorted((top.left.pre_order(), top.right.pre_order()), key=len, reverse=True)
    distances = torch.cdist(points[larger], points[smaller].mean(0, keepdim=True))[:, 0]
    nearest_last = [larger[index] for index in distances.argsort(descending=True)]
    n_kept = max(room, (len(points) + 1) // 2)
    return nearest_last[:n_kept], nearest_last[n_kept:] + smaller
