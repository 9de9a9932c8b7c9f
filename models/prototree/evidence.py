"""A pretrained backbone's patches, embedded by the classes that they are evidence for.

A fork must tell a whole group of classes from another by its likeness to one patch. In a linear embedding it cannot:
the noise of every class in both groups adds up. A softmax first silences the classes that a patch does not look like.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.models.prototree.seeding import Seed
from treetune.models.prototree.topology import Topology, leaves_of
from treetune.models.prototree.tree import ProtoTree
from treetune.models.training.precision import full_precision

_WINDOW_SHARE = 0.7
_SCORE_SPREAD = 4.3
_WEIGHT_SPREAD = 0.5


class Windows(nn.Module):
    """Each patch is the root mean square of a window that lies inside the map. A `side` of 0 suits it to the map.

    Cells are pooled before they are scaled, or the nearly empty ones of the background would weigh as much as the
    object's. Square roots then tame the network's few large channels.
    """

    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def forward(self, h: Tensor) -> Tensor:
        cells = int(min(h.shape[2:]))
        side = min(self.side or round(_WINDOW_SHARE * cells), cells)
        squares = F.avg_pool2d(h.float() * h.abs(), side, 1)  # a transformer's features have signs to keep
        return signed_roots(squares * (squares.abs() + 1e-6).rsqrt())


def signed_roots(h: Tensor) -> Tensor:
    """Scaled so that each cell's mean square is 1."""
    scaled: Tensor = F.normalize(h * (h.abs() + 1e-4).rsqrt(), dim=1) * h.shape[1] ** 0.5
    return scaled


class Evidence(nn.Module):
    """A patch becomes a mix of codes, one for each group of look-alike images. [B, C, H, W] -> [B, width, H, W]"""

    centre: Tensor
    gain: Tensor

    def __init__(self, channels: int, n_groups: int, width: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels, 1, 1))
        self.register_buffer("gain", torch.ones(()))
        self.dropout = nn.Dropout2d(dropout)
        self.scores = nn.Linear(channels, n_groups)
        self.codes = nn.Linear(n_groups, width)

    def forward(self, h: Tensor) -> Tensor:
        with full_precision(h):
            scores = self.scores(self.gain * self.dropout(h - self.centre).movedim(1, -1))
            embedded: Tensor = self.codes(scores.softmax(-1)).movedim(-1, 1)
        return embedded

    def support(self, h: Tensor, prototype: Tensor) -> Tensor:
        """Each patch's evidence for the prototype's classes before the softmax, which is flat once sure. [B, cells]"""
        likeness = prototype @ self.codes.weight
        weights = (likeness - likeness.mean()) @ self.scores.weight
        return weights @ (self.gain * (h - self.centre)).flatten(2)


@torch.no_grad()
def plant_evidence(seed: Seed, tree: ProtoTree, evidence: Evidence) -> None:
    """Start as linear discriminant analysis, with codes under which the tree follows its answer."""
    # The gain lets one learning rate suit any backbone's scale.
    sharpening = _SCORE_SPREAD / seed.score_spread
    spread = seed.discriminants.square().mean().sqrt().clamp(min=1e-9)
    evidence.centre.copy_(seed.centre[:, None, None])
    evidence.gain.copy_(sharpening * spread / _WEIGHT_SPREAD)
    evidence.scores.weight.copy_(seed.discriminants * _WEIGHT_SPREAD / spread)
    evidence.scores.bias.copy_(sharpening * seed.offsets)

    codes, thresholds = leaf_codes(seed.topology, evidence.codes.out_features)
    evidence.codes.weight.copy_(codes[seed.group_leaves].T)
    evidence.codes.bias.zero_()
    tree.prototypes.copy_(F.normalize(tree.below[1] @ codes, dim=1))
    tree.counts.copy_(seed.counts)
    if tree.thresholds is not None:
        tree.thresholds.copy_(thresholds)


def leaf_codes(topology: Topology, width: int) -> tuple[Tensor, Tensor]:
    """A unit vector for each leaf, and a threshold on the cosine for each fork.

    Any leaf on a fork's "present" side can serve as its prototype: the others on that side are above the threshold,
    and those on the "absent" side are below it. With more leaves than `width`, that holds only roughly.
    """
    n_leaves = len(leaves_of(topology))
    cosines, thresholds = torch.eye(n_leaves), torch.zeros(n_leaves - 1)

    def part(tree: Topology, shared: float) -> None:
        if isinstance(tree, int):
            return
        fork, absent, present = tree
        gap = (1 - shared) / (1 + _most_present_turns(present))
        thresholds[fork] = shared + gap / 2
        left, right = torch.tensor(leaves_of(absent)), torch.tensor(leaves_of(present))
        cosines[left[:, None], right] = cosines[right[:, None], left] = shared
        part(absent, shared)
        part(present, shared + gap)

    part(topology, 0.0)
    codes = torch.linalg.cholesky(cosines) @ nn.init.orthogonal_(torch.empty(n_leaves, width))
    return F.normalize(codes, dim=1), thresholds


def _most_present_turns(tree: Topology) -> int:
    return 0 if isinstance(tree, int) else max(_most_present_turns(tree[1]), 1 + _most_present_turns(tree[2]))
