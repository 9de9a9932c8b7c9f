"""Which head of a TreeNet is the best on which rows."""

import torch

from treetune.models.training.neural_tree import row_losses
from treetune.models.training.rows import Rows
from treetune.models.treenet.network import TreeNet

_DEAD_SHARE = 0.1  # of an even share of the wins


@torch.no_grad()
def count_wins(network: TreeNet, rows: Rows, n_classes: int) -> list[list[int]]:
    """Count the rows on which each head has the least loss, as [heads, classes]. A regression has one column."""
    n_columns = n_classes if network.task == "classification" else 1
    device = next(network.parameters()).device
    wins = torch.zeros(network.n_heads, n_columns, dtype=torch.long, device=device)
    for x, y in rows.chunks():
        best_heads = row_losses(network.eval().head_outputs(x), y, network.task).argmin(0)
        columns = y if y.ndim == 1 else torch.zeros_like(best_heads)
        wins.index_put_((best_heads, columns), wins.new_ones(()), accumulate=True)
    return [head_wins.tolist() for head_wins in wins]


def dead_heads(wins: list[list[int]]) -> list[bool]:
    """Say of each head whether it has less than a tenth of an even share of the wins."""
    totals = [sum(head_wins) for head_wins in wins]
    least = _DEAD_SHARE * sum(totals) / len(totals)
    return [total < least for total in totals]
