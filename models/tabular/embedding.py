"""The trainable first layer over `DenseEncoder`'s output."""

import math

import torch
from torch import Tensor, nn

from treetune.inputs.problem import Problem
from treetune.models.settings.config import EmbeddingConfig
from treetune.models.settings.dense_layout import D_CATEGORY, D_NUMBER, D_VALUE, N_VALUES, N_WAVES, DenseLayout

_RANK_SPREAD = math.sqrt(12)  # gives evenly spread ranks a variance of one


def spread_ranks(ranks: Tensor) -> Tensor:
    """Centre ranks in [0, 1], and give them a variance of about one."""
    return (ranks - 0.5) * _RANK_SPREAD


class PeriodicBasis(nn.Module):
    """Cosines of learned frequency and phase, for each number."""

    def __init__(self, n_numbers: int, frequency: float) -> None:
        super().__init__()
        self.size = N_WAVES
        self.frequencies = nn.Parameter(frequency * torch.randn(n_numbers, N_WAVES, 1))
        self.phases = nn.Parameter(torch.empty(n_numbers, N_WAVES, 1).uniform_(-math.pi, math.pi))

    def forward(self, scaled: Tensor, ranks: Tensor) -> Tensor:
        """Expand the scaled numbers. [numbers, B] -> [numbers, waves, B]"""
        return torch.baddbmm(self.phases, self.frequencies, scaled[:, None], alpha=2 * math.pi).cos()


class BinBasis(nn.Module):
    """How far each number has come through each quantile bin."""

    centres: Tensor

    def __init__(self, n_bins: int) -> None:
        super().__init__()
        self.size = n_bins
        self.register_buffer("centres", torch.arange(n_bins)[:, None] + 0.5, persistent=False)

    def forward(self, scaled: Tensor, ranks: Tensor) -> Tensor:
        """Expand the numbers' ranks. [numbers, B] -> [numbers, bins, B]"""
        return (ranks[:, None] * self.size - self.centres).clamp_min_(-0.5).clamp_max_(0.5)


class TableEmbedding(nn.Module):
    """Scaled numbers and indicators as they are, beside learned vectors for numbers and large categories.

    Each output has a learned gain, by which training can quickly turn down a column that is only noise.
    """

    def __init__(self, problem: Problem, config: EmbeddingConfig) -> None:
        super().__init__()
        layout = DenseLayout.of(problem)
        n_numbers = len(layout.numbers)
        n_value_codes = n_numbers if config.exact_values else 0
        self._widths = [*layout.widths, n_value_codes]
        self._by_rank = config.numbers == "rank"
        self.d_out = layout.embedding_width(config)
        self.basis: PeriodicBasis | BinBasis | None = None
        if n_numbers and config.embedding != "none":
            if config.embedding == "periodic":
                self.basis = PeriodicBasis(n_numbers, config.frequency)
            else:
                self.basis = BinBasis(config.n_bins)
            mixing = torch.empty(n_numbers, D_NUMBER, self.basis.size).uniform_(-1, 1)
            self.weight = nn.Parameter(mixing / math.sqrt(self.basis.size))
        self.categories: nn.Embedding | None = None
        if layout.embedded:
            self.categories = nn.Embedding(layout.n_embedded_values, D_CATEGORY, padding_idx=0)
            self.categories.weight.data.mul_(0.1)
        self.values: nn.Embedding | None = None
        if n_numbers and config.exact_values:
            self.values = nn.Embedding(n_numbers * (N_VALUES + 1), D_VALUE)
            self.values.weight.data.zero_()
        self.gains = nn.Parameter(torch.ones(self.d_out))

    def forward(self, x: Tensor) -> Tensor:
        """Embed rows that `DenseEncoder` has encoded. [B, encoded] -> [B, d_out]"""
        # With the batch as the last axis, every part is contiguous as it is made, and joining them is a plain copy.
        scaled, ranks, indicators, codes, values = x.T.contiguous().split_with_sizes(self._widths)
        if self._by_rank:
            scaled = spread_ranks(ranks)
        parts = [scaled, indicators]
        if self.basis is not None:
            parts.append(torch.bmm(self.weight, self.basis(scaled, ranks)).flatten(0, 1))
        if self.categories is not None:
            parts.append(self.categories(codes.T.long()).flatten(1).T)
        if self.values is not None:
            parts.append(self.values(values.T.long()).flatten(1).T)
        return torch.cat(parts).T * self.gains
