"""Tying prototypes to patches of real training images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from treetune.models.prototree.tree import ProtoTree
from treetune.models.training.rows import Rows


@torch.no_grad()
def nearest_patches(tree: ProtoTree, rows: Rows) -> tuple[Tensor, Tensor]:
    """Find each prototype's nearest patch among the images of the classes below it, or among all if there are none.

    Returns:
        The row and the cell of each patch, both [prototypes] and on the CPU.
    """
    tree.eval()
    eligible_classes = _classes_below(tree)
    chunks = [(*tree.nearest(x), eligible_classes[y]) for x, y in rows.chunks()]
    closeness, cells, eligible = map(torch.cat, zip(*chunks, strict=True))  # each [rows, prototypes]
    ruled_out = ~eligible & eligible.any(0)
    best_rows = closeness.masked_fill(ruled_out, -torch.inf).argmax(0)
    best_cells = cells.gather(0, best_rows[None])[0]
    return best_rows.cpu(), best_cells.cpu()


def anchor(tree: ProtoTree, rows: Rows, sources: Tensor, cells: Tensor) -> None:
    """Make each prototype a patch, which it follows from now on as the features train.

    Args:
        tree: Is changed in place.
        rows: The training images.
        sources: The row of each prototype's patch, [prototypes].
        cells: The cell of that patch, [prototypes].
    """
    if len(cells):
        tree.anchors = (rows.fetch(sources)[0], cells.to(rows.device.where))
    else:
        tree.anchors = None


@torch.no_grad()
def release(tree: ProtoTree) -> None:
    """Keep the anchored patches' values as the prototypes, and drop the anchors."""
    if tree.anchors is not None:
        inputs, _ = tree.anchors
        _, prototypes = tree.eval().patches_and_prototypes(inputs[:0])  # an empty batch: only the anchors are needed
        tree.prototypes.copy_(prototypes)
    tree.anchors = None


def _classes_below(tree: ProtoTree) -> Tensor:
    """Mark the classes that some leaf below each prototype favours, [classes, prototypes].

    With cosine routing, only the leaves on its "present" side count.
    """
    leaves_below = tree.below[1] if tree.routing == "cosine" else tree.below.sum(0)
    top_classes = F.one_hot(tree.counts.argmax(1), tree.counts.shape[1]).float()
    return (leaves_below @ top_classes).T > 0
