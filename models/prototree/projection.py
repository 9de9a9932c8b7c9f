"""Tying prototypes to patches of real training images."""

import torch
from torch import Tensor

from treetune.models.prototree.tree import ProtoTree
from treetune.models.training.rows import Rows


@torch.no_grad()
def nearest_patches(tree: ProtoTree, rows: Rows) -> tuple[Tensor, Tensor]:
    """For each prototype, the row and the cell of its nearest patch among images of the classes below it.

    With cosine routing those are the classes on its "present" side. If there are none, any image will do.
    """
    tree.eval()
    below = tree.below[1] if tree.routing == "cosine" else tree.below.sum(0)
    top_classes = torch.nn.functional.one_hot(tree.counts.argmax(1), tree.counts.shape[1]).float()
    eligible = (below @ top_classes).T > 0
    found = [(*tree.nearest(x), eligible[y]) for x, y in rows.chunks()]
    closeness, cells, allowed = map(torch.cat, zip(*found, strict=True))
    best = closeness.masked_fill(~allowed & allowed.any(0), -torch.inf).argmax(0)
    return best.cpu(), cells.gather(0, best[None])[0].cpu()


def anchor(tree: ProtoTree, rows: Rows, sources: Tensor, cells: Tensor) -> None:
    """From now on each prototype is that patch, and moves with it as the features train."""
    tree.anchors = (rows.fetch(sources)[0], cells.to(rows.device.where)) if len(cells) else None


@torch.no_grad()
def release(tree: ProtoTree) -> None:
    """Keep the anchored patches' values as the prototypes."""
    if tree.anchors is not None:
        tree.prototypes.copy_(tree.eval().patches_and_prototypes(tree.anchors[0][:0])[1])
    tree.anchors = None
