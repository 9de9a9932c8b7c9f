"""Setting a new tree's weights so that it starts out as its seed says, or with its prototypes on real patches."""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.models.prototree.evidence import Evidence
from treetune.models.prototree.learning.seeding import Seed
from treetune.models.prototree.topology import Topology, leaves_of
from treetune.models.prototree.tree import ProtoTree
from treetune.models.training.rows import Rows

_FIRST_THRESHOLD = 0.2
_SCORE_SPREAD = 4.3
_WEIGHT_SPREAD = 0.5
_FIRST_DISTANCE = 1.0
_SCALING_ROUNDS = 4
_SCALING_ROWS = 64


@torch.no_grad()
def plant_linear(seed: Seed, tree: ProtoTree, add_on: nn.Conv2d) -> None:
    """Give each prototype an axis of `add_on`, its own as far as they go, that measures its fork's discriminant."""
    weight = add_on.weight[:, :, 0, 0]
    axes = torch.arange(len(seed.directions)) % len(weight)
    scaled = seed.directions * weight.norm(dim=1).mean()
    weight.index_fill_(0, axes, 0).index_add_(0, axes, scaled)
    tree.prototypes.zero_().scatter_(1, axes[:, None], 1.0)
    tree.counts.copy_(seed.counts)
    if tree.thresholds is not None:
        tree.thresholds.fill_(_FIRST_THRESHOLD)


@torch.no_grad()
def plant_evidence(seed: Seed, tree: ProtoTree, evidence: Evidence) -> None:
    """Start `evidence` as linear discriminant analysis, with codes under which the tree follows its answer."""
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
    present_codes = tree.below[1] @ codes  # for each fork, the sum of those on its "present" side
    tree.prototypes.copy_(F.normalize(present_codes, dim=1))
    tree.counts.copy_(seed.counts)
    if tree.thresholds is not None:
        tree.thresholds.copy_(thresholds)


@torch.no_grad()
def plant_on_patches(tree: ProtoTree, add_on: nn.Conv2d, rows: Rows) -> None:
    """Start each prototype as the strongest patch of a random image, and scale `add_on` so that forks are undecided.

    The paper's prototypes start in the middle of the embedding, which is where empty patches lie. They match those,
    and no gradient reaches the object.
    """
    tree.to(rows.device.where).eval()
    sources = rows.take(torch.randint(rows.n, (len(tree.prototypes),)))
    body = tree.features.get_submodule("body")
    maps = (body(x).flatten(2) for x, _ in sources.chunks())
    strongest = torch.cat([h.take_along_dim(h.norm(dim=1, keepdim=True).argmax(2, keepdim=True), 2) for h in maps])
    embed = cast(nn.Sequential, tree.features)[1:]
    others, _ = rows.fetch(torch.randperm(rows.n)[:_SCALING_ROWS])
    tree.prototypes.copy_(embed(strongest[..., None]).flatten(1))
    for _ in range(_SCALING_ROUNDS):
        distance = -tree.nearest(others)[0].median()
        add_on.weight.mul_((_FIRST_DISTANCE / distance).clamp(0.1, 2))
        tree.prototypes.copy_(embed(strongest[..., None]).flatten(1))


def leaf_codes(topology: Topology, width: int) -> tuple[Tensor, Tensor]:
    """Make a unit vector for each leaf, [leaves, width], and a threshold on the cosine for each fork, [prototypes].

    Any leaf on a fork's "present" side can serve as its prototype: the others on that side are above the threshold,
    and those on the "absent" side are below it. With more leaves than `width`, that holds only roughly.
    """
    n_leaves = len(leaves_of(topology))
    cosines = torch.eye(n_leaves)
    thresholds = torch.zeros(n_leaves - 1)

    def separate(subtree: Topology, cosine: float) -> None:
        """Give the two sides of a fork that cosine with each other, and its "present" side a higher one within."""
        if isinstance(subtree, int):
            return
        prototype, absent, present = subtree
        gap = (1 - cosine) / (1 + _most_present_turns(present))
        thresholds[prototype] = cosine + gap / 2
        left = torch.tensor(leaves_of(absent))
        right = torch.tensor(leaves_of(present))
        cosines[left[:, None], right] = cosine
        cosines[right[:, None], left] = cosine
        separate(absent, cosine)
        separate(present, cosine + gap)

    separate(topology, 0.0)
    # The rows of the Cholesky factor have those cosines, and a rotation keeps them.
    rotation = nn.init.orthogonal_(torch.empty(n_leaves, width))
    codes = torch.linalg.cholesky(cosines) @ rotation
    return F.normalize(codes, dim=1), thresholds


def _most_present_turns(tree: Topology) -> int:
    if isinstance(tree, int):
        return 0
    _, absent, present = tree
    return max(_most_present_turns(absent), 1 + _most_present_turns(present))
