"""Leaves that rise along a monotone column.

A higher value moves a row's membership towards higher bins and never back, whether the bins are soft or hard. So a
tree whose leaves rise from bin to bin, whatever the other columns' bins are, rises with the column itself.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from treetune.inputs.problem import Task


class LeafOrder(nn.Module):
    """The order that the leaves of some trees must keep.

    Args:
        signs: `Feature.monotone` of each tree's inputs, [trees, inputs].
        n_cuts: The number of cut points of each input.
        task: With "classification", there must be two classes.
    """

    signs: Tensor

    def __init__(self, signs: Tensor, n_cuts: Sequence[int], task: Task) -> None:
        super().__init__()
        self.register_buffer("signs", signs.float(), persistent=False)
        self._inputs: list[int] = signs.any(0).nonzero().flatten().tolist()
        self._n_bins = [n + 1 for n in n_cuts]
        self._task = task

    def forward(self, scores: Tensor) -> Tensor:
        """Return scores that keep the order, and are near the given ones. [trees, leaves, outputs] -> the same"""
        if self._task == "regression":
            return self._ordered(scores)
        half_log_odds = self._ordered(scores.diff(dim=-1) / 2)
        return torch.cat([-half_log_odds, half_log_odds], -1)

    def _ordered(self, scores: Tensor) -> Tensor:
        table = scores.reshape(len(scores), *self._n_bins, -1)  # [trees, each input's bins..., outputs]
        for place in self._inputs:  # ordering one input keeps the order of those before it
            signs = self.signs[:, place].view(-1, *[1] * (table.ndim - 1))
            table = torch.where(signs == 0, table, signs * _rising(signs * table, 1 + place))
        return table.reshape(scores.shape)


def _rising(table: Tensor, dim: int) -> Tensor:
    """Return the mean of the least rising table above `table` and the greatest below it."""
    above = table.cummax(dim).values
    below = table.flip(dim).cummin(dim).values.flip(dim)
    return (above + below) / 2
