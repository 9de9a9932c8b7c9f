"""Removing leaves, and with each of them a prototype."""

from collections import Counter

from torch import Tensor

from treetune.models.prototree.topology import Topology, forks_of, leaves_of, without
from treetune.models.prototree.tree import ProtoTree


def prune(tree: ProtoTree, max_prototypes: int) -> None:
    """Remove leaves that say nothing, merge twins that say the same, then remove the least used down to the cap."""
    top_probabilities, classes = tree.log_leaves().exp().max(1)
    top_classes = classes.tolist()
    topology = _remove(tree.topology, _uninformative(top_probabilities, n_classes=tree.counts.shape[1]))
    while True:
        leaves = leaves_of(topology)
        twins = _twins(topology, top_classes)
        if twins:
            for kept, merged in twins:
                tree.counts[kept] += tree.counts[merged]
            topology = _remove(topology, {merged for _, merged in twins})
        elif len(leaves) - 1 > max_prototypes:
            topology = _remove(topology, {_least_used(leaves, top_classes, tree.counts)})
        else:
            break
    tree.shrink_to(topology)


def _uninformative(top_probabilities: Tensor, n_classes: int) -> set[int]:
    """Select the leaves whose likeliest class is little above chance. The surest of all leaves is spared."""
    threshold = min(2 / n_classes, (1 + 1 / n_classes) / 2)
    unsure = (top_probabilities <= threshold).nonzero().flatten().tolist()
    return set(unsure) - {int(top_probabilities.argmax())}


def _twins(topology: Topology, top_classes: list[int]) -> list[tuple[int, int]]:
    """List the pairs of sibling leaves that favour the same class."""
    return [
        (left, right)
        for _, left, right in forks_of(topology)
        if isinstance(left, int) and isinstance(right, int) and top_classes[left] == top_classes[right]
    ]


def _least_used(leaves: list[int], top_classes: list[int], counts: Tensor) -> int:
    """Choose the leaf with the fewest rows. A class's only leaf goes last."""
    leaves_by_class = Counter(top_classes[leaf] for leaf in leaves)

    def worth(leaf: int) -> tuple[bool, float]:
        is_only_leaf = leaves_by_class[top_classes[leaf]] == 1
        return is_only_leaf, float(counts[leaf].sum())

    return min(leaves, key=worth)


def _remove(topology: Topology, leaves: set[int]) -> Topology:
    """Remove `leaves`, unless they are all that there are."""
    rest = without(topology, leaves)
    return topology if rest is None else rest
