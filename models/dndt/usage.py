"""Which cuts and columns trained trees really use."""

from dataclasses import dataclass

import torch
from torch import Tensor

from treetune.models.dndt.binning import kronecker
from treetune.models.dndt.trees import BinnedTrees
from treetune.models.training.rows import Rows

_MAX_ROWS = 1024


@dataclass(frozen=True)
class ColumnUsage:
    cuts: int
    active_cuts: int
    """Those with training rows on both sides."""
    importance: float
    """The column's share of the variance in leaf scores. It is 0 if no cut is active."""


@torch.no_grad()
def column_usage(trees: BinnedTrees, train: Rows, n_columns: int) -> list[ColumnUsage]:
    extremes = torch.cat([torch.stack(chunk[0].aminmax(dim=0)) for chunk in train.chunks()])
    low, high = (bound[trees.columns][..., None] for bound in extremes.aminmax(dim=0))
    cuts = trees.binning.padded_cuts()
    active = ((low < cuts) & (cuts < high)).sum(-1)
    sample = train.sample(_MAX_ROWS).fetch(torch.arange(min(train.n, _MAX_ROWS)))[0]
    variances = _score_variances(trees, [bins.mean(-1, keepdim=True) for bins in trees.bins(sample, hard=True)])

    def by_column(values: Tensor) -> Tensor:
        return torch.zeros(n_columns).index_add_(0, trees.columns.flatten().cpu(), values.flatten().float().cpu())

    n_cuts = by_column(torch.tensor(trees.binning.n_cuts).expand_as(active))
    importance = by_column(variances * (active > 0))
    importance /= importance.sum().clamp(min=1e-30)
    rows = zip(n_cuts.tolist(), by_column(active).tolist(), importance.tolist(), strict=True)
    return [ColumnUsage(int(n), int(n_active), share) for n, n_active, share in rows]


def _score_variances(trees: BinnedTrees, shares: list[Tensor]) -> Tensor:
    """[trees, inputs]: how much the score varies with each input's bin, were the inputs independent."""
    scores: Tensor = trees.weight
    if trees.task == "classification":
        scores = scores - scores.mean(-1, keepdim=True)  # what all classes share changes no probability
    leaf_shares = kronecker(shares)
    grid = scores.view(len(scores), *(share.shape[1] for share in shares), -1)
    variances = []
    for axis, share in enumerate(shares, start=1):
        along = share.view(len(scores), *(-1 if other == axis else 1 for other in range(1, grid.ndim)))
        deviations = grid - (grid * along).sum(axis, keepdim=True)
        variances.append((deviations.view_as(scores).square() * leaf_shares).sum((1, 2)))
    return torch.stack(variances, 1)
