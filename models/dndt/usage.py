"""Which cuts and columns trained trees really use."""

from dataclasses import dataclass

import torch
from torch import Tensor

from treetune.models.dndt.binning import kronecker
from treetune.models.dndt.trees import BinnedTrees, centred
from treetune.models.training.rows import Rows

_MAX_ROWS = 1024


@dataclass(frozen=True)
class ColumnUsage:
    """What all trees together make of one column."""

    cuts: int
    active_cuts: int
    """Those with training rows on both sides."""
    importance: float
    """The column's share of the variance in leaf scores. It is 0 if no cut is active."""


@torch.no_grad()
def column_usage(trees: BinnedTrees, train: Rows, n_columns: int) -> list[ColumnUsage]:
    """Measure on the rows `train` how each of the table's `n_columns` is used."""
    active = _count_active_cuts(trees, train)
    variances = _score_variances(trees, _bin_shares(trees, train))

    def by_column(values: Tensor) -> Tensor:
        """Add up [trees, inputs] to [columns]."""
        return torch.zeros(n_columns).index_add_(0, trees.columns.flatten().cpu(), values.flatten().float().cpu())

    cuts = by_column(torch.tensor(trees.binning.n_cuts).expand_as(active))
    active_cuts = by_column(active)
    importance = by_column(variances * (active > 0))
    importance /= importance.sum().clamp(min=1e-30)
    columns = zip(cuts.tolist(), active_cuts.tolist(), importance.tolist(), strict=True)
    return [ColumnUsage(int(n_cuts), int(n_active), share) for n_cuts, n_active, share in columns]


def _count_active_cuts(trees: BinnedTrees, train: Rows) -> Tensor:
    """Count the cuts that have rows on both sides, [trees, inputs]."""
    extremes = torch.cat([torch.stack(chunk[0].aminmax(dim=0)) for chunk in train.chunks()])
    lowest, highest = extremes.aminmax(dim=0)
    cuts = trees.binning.padded_cuts()
    is_active = (lowest[trees.columns][..., None] < cuts) & (cuts < highest[trees.columns][..., None])
    return is_active.sum(-1)


def _bin_shares(trees: BinnedTrees, train: Rows) -> list[Tensor]:
    """Estimate the share of rows in each bin: for each input, [trees, its bins, 1]."""
    sample = train.sample(_MAX_ROWS)
    x = sample.fetch(torch.arange(sample.n))[0]
    return [bins.mean(-1, keepdim=True) for bins in trees.bins(x, hard=True)]


def _score_variances(trees: BinnedTrees, bin_shares: list[Tensor]) -> Tensor:
    """Compute how much the score varies with each input's bin, were the inputs independent. [trees, inputs]"""
    scores = centred(trees.weight, trees.task)
    leaf_shares = kronecker(bin_shares)
    n_bins = [shares.shape[1] for shares in bin_shares]
    grid = scores.view(trees.n_trees, *n_bins, -1)  # an axis for each input, then the outputs
    variances = []
    for axis, shares in enumerate(bin_shares, start=1):
        along_axis = [-1 if other == axis else 1 for other in range(1, grid.ndim)]
        mean = (grid * shares.view(trees.n_trees, *along_axis)).sum(axis, keepdim=True)
        deviations = (grid - mean).view_as(scores)
        variances.append((deviations.square() * leaf_shares).sum((1, 2)))
    return torch.stack(variances, 1)
