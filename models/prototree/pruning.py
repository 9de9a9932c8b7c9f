"""Removing leaves, and with each of them a prototype."""

from treetune.models.prototree.topology import Topology, forks_of, leaves_of, without
from treetune.models.prototree.tree import ProtoTree


def prune(tree: ProtoTree, max_prototypes: int) -> None:
    """Remove leaves that say nothing, merge twins that say the same, then remove the least used down to the cap."""
    sureness, classes = tree.log_leaves().exp().max(1)
    n_classes, top = tree.counts.shape[1], classes.tolist()
    unsure = (sureness <= min(2 / n_classes, (1 + 1 / n_classes) / 2)).nonzero().flatten().tolist()
    topology = _remove(tree.topology, set(unsure) - {int(sureness.argmax())})
    while True:
        leaves = leaves_of(topology)
        pairs = [(a, b) for _, a, b in forks_of(topology) if isinstance(a, int) and isinstance(b, int)]
        if twins := [(a, b) for a, b in pairs if top[a] == top[b]]:
            for kept, merged in twins:
                tree.counts[kept] += tree.counts[merged]
            topology = _remove(topology, {merged for _, merged in twins})
        elif len(leaves) - 1 > max_prototypes:
            said = [top[leaf] for leaf in leaves]
            # A class's only leaf goes last.
            least = min(leaves, key=lambda leaf: (said.count(top[leaf]) == 1, float(tree.counts[leaf].sum())))
            topology = _remove(topology, {least})
        else:
            tree.shrink_to(topology)
            return


def _remove(topology: Topology, leaves: set[int]) -> Topology:
    rest = without(topology, leaves)
    return topology if rest is None else rest
