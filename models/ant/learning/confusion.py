"""Two groups of classes, each of which a leaf confuses mostly among themselves."""

import torch
import torch.nn.functional as F
from torch import Tensor

from treetune.models.ant.tree import ANT, Path
from treetune.models.training.rows import Rows

_LEAST_SHARE = 0.25  # of an even share of the leaf's rows; rarer classes do not shape the groups


@torch.no_grad()
def leaf_confusion(tree: ANT, path: Path, rows: Rows) -> Tensor:
    """Total the probabilities that a leaf gives the rows of each class, as far as they reach it. [true, predicted]"""
    place = tree.root.leaf_paths().index(path)
    totals = []
    for x, y in rows.chunks():
        arrival = list(tree.eval().arrivals(x))[place]
        given = arrival.log_reach.exp()[:, None] * arrival.output.softmax(-1)
        totals.append(F.one_hot(y, given.shape[1]).T.float() @ given)
    return torch.stack(totals).sum(0).cpu()


def two_groups(confusion: Tensor) -> Tensor | None:
    """Mark the classes of one group with 1 and the others with 0, by the normalised cut of their confusions.

    Returns:
        None if fewer than three classes come here. The router would then be the whole answer.
    """
    sizes = confusion.sum(1)
    is_present = sizes >= _LEAST_SHARE * sizes.mean()
    if is_present.sum() < 3:
        return None
    affinity = (confusion + confusion.T).fill_diagonal_(0) + 1e-9
    among_present = affinity[is_present][:, is_present]
    scale = among_present.sum(1).rsqrt()
    fiedler = torch.linalg.eigh(scale[:, None] * among_present * scale).eigenvectors[:, -2]
    sides: Tensor = affinity[:, is_present] @ fiedler.sign()  # a rare class joins those that it is confused with
    sides[is_present] = fiedler
    return (sides > 0).float()
