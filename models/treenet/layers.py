"""Layers that hold one copy for each head. Their output is [heads, B, ...]."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn


class HeadwiseLinear(nn.Module):
    """Every head's linear layer as one batched product. The input is [heads, B, d_in], or a shared [B, d_in]."""

    def __init__(self, n_heads: int, d_in: int, d_out: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(d_in)
        self.weight = nn.Parameter(torch.empty(n_heads, d_in, d_out).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(n_heads, 1, d_out).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        """Apply each head's weights. [heads, B, d_in] or [B, d_in] -> [heads, B, d_out]"""
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


class Branches(nn.Module):
    """Any modules side by side, each given the same input."""

    def __init__(self, branches: Iterable[nn.Module]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        """Stack the branches' outputs. [B, ...] -> [heads, B, ...]"""
        return torch.stack([branch(x) for branch in self.branches])


@torch.no_grad()
def copy_first_head(heads: nn.Module) -> None:
    """Give every head the first one's weights."""
    for module in heads.modules():
        if isinstance(module, HeadwiseLinear):
            for parameter in module.parameters():
                parameter[1:] = parameter[0]
        elif isinstance(module, Branches):
            for branch in module.branches:
                branch.load_state_dict(module.branches[0].state_dict())
