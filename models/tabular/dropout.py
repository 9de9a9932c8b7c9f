"""Dropout that draws fewer random numbers."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16
_UNITS_A_DRAW = 4


class QuickDropout(nn.Dropout):
    """Dropout in which one draw of 64 bits decides on four units.

    On a CPU, torch's own makes a draw for each unit, which takes longer than a small dense layer does.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Drop the share `p` of the units in training, and scale up the others."""
        if not self.training or self.p == 0:
            return input
        if input.device.type != "cpu" or self.p == 1:
            return super().forward(input)
        n_units = input.numel()
        draws = input.new_empty(-(-n_units // _UNITS_A_DRAW), dtype=torch.int64).random_(-(2**63), None)
        levels = draws.view(torch.int16)[:n_units].view(input.shape).float()
        lowest_kept = round(self.p * _LEVELS) - _LEVELS // 2
        scale = 1 / (1 - self.p)
        # The levels are whole numbers, so this is 0 or 1. A comparison and its cast would take longer.
        kept = levels.sub_(lowest_kept - 1).clamp_min_(0).clamp_max_(1)
        return input * kept.mul_(scale).to(input.dtype)
