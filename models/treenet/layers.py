"""Layers that hold one copy for each head. Their output is [heads, B, ...]."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_LEAST_WIDE = 8


class HeadwiseLinear(nn.Module):
    """Every head's linear layer as one batched product. The input is [heads, B, d_in], or a shared [B, d_in]."""

    def __init__(self, n_heads: int, d_in: int, d_out: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(d_in)
        self.weight = nn.Parameter(torch.empty(n_heads, d_in, d_out).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(n_heads, 1, d_out).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        """Apply each head's weights. [heads, B, d_in] or [B, d_in] -> [heads, B, d_out]"""
        return self._apply_weight(x, self.weight)

    def _apply_weight(self, x: Tensor, weight: Tensor) -> Tensor:
        n_heads, d_in, d_out = weight.shape
        if not self.training or d_out >= _LEAST_WIDE:
            return torch.baddbmm(self.bias, x.expand(n_heads, -1, -1), weight)
        # BLAS is several times slower on a product with few columns than on its transpose.
        if x.ndim == 2:
            outputs = torch.addmm(self.bias.view(-1, 1), weight.mT.reshape(-1, d_in), x.T)
            return outputs.view(n_heads, d_out, -1).mT
        return torch.baddbmm(self.bias.mT, weight.mT.contiguous(), x.expand(n_heads, -1, -1).mT).mT


class SignedLinear(HeadwiseLinear):
    """A layer for monotone columns, whose outputs have the given signs if its inputs have.

    A unit of sign 1 never falls as the columns move the way that must raise the answer, and one of sign -1 never
    rises. A free one, of sign 0, does not see their values at all. So a weight between two signed units has the
    product of their signs, one from a signed unit to a free one is 0, and one from a free unit may be anything.

    Args:
        n_heads: The number of copies. The output of a single one may be the input of all heads.
        signs_in: The sign of each input, [d_in].
        signs_out: The sign of each output, [d_out].
    """

    is_free: Tensor
    signs: Tensor

    def __init__(self, n_heads: int, signs_in: Tensor, signs_out: Tensor) -> None:
        super().__init__(n_heads, len(signs_in), len(signs_out))
        self.register_buffer("is_free", (signs_in[:, None] == 0).float(), persistent=False)
        self.register_buffer("signs", signs_in[:, None] * signs_out, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Apply each head's weights. [heads, B, d_in] or [B, d_in] -> [heads, B, d_out]"""
        return self._apply_weight(x, self.weight * self.is_free + self.weight.abs() * self.signs)


def hidden_signs(width: int) -> Tensor:
    """Return the signs of a hidden layer of ReLUs, which keep them: a quarter rise, a quarter fall, and half are free.

    Rising units give the answer convex bends and falling ones concave bends. The free ones decide where those lie.
    """
    return torch.tensor([1.0, 0.0, -1.0, 0.0])[torch.arange(width) % 4]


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
