"""The first layer over `DenseEncoder`'s output, for a table with monotone columns."""

import torch
from torch import Tensor, nn

from treetune.inputs.problem import Problem
from treetune.models.settings.config import EmbeddingConfig
from treetune.models.settings.dense_layout import D_NUMBER, DenseLayout
from treetune.models.tabular.embedding import BinBasis, TableEmbedding, spread_ranks


def embedding_signs(problem: Problem, config: EmbeddingConfig) -> Tensor:
    """Return, for each output of `MonotoneEmbedding`, the `Feature.monotone` of its column, or 0 if it is free."""
    signs = torch.tensor([feature.monotone for feature in problem.features], dtype=torch.float32)
    free = torch.zeros(DenseLayout.of(problem).embedding_width(config))
    return torch.cat([free, signs[signs != 0].repeat_interleave(1 + D_NUMBER)])


class MonotoneEmbedding(nn.Module):
    """A `TableEmbedding` that is blind to the monotone columns' values, and then learned rising curves of each.

    Whether such a column has a gap or a code is not part of its value, so the first part still sees that.
    """

    is_free: Tensor
    places: Tensor

    def __init__(self, problem: Problem, config: EmbeddingConfig) -> None:
        super().__init__()
        layout = DenseLayout.of(problem)
        is_monotone = torch.tensor([problem.features[place].monotone != 0 for place in layout.numbers])
        free_numbers = (~is_monotone).float()
        parts = [free_numbers, free_numbers, torch.ones(sum(layout.widths[2:]))]
        if config.exact_values:
            parts.append(free_numbers)
        self.register_buffer("is_free", torch.cat(parts), persistent=False)
        self.register_buffer("places", is_monotone.nonzero().flatten(), persistent=False)
        self._n_numbers = len(layout.numbers)
        self._by_rank = config.numbers == "rank"
        self.free = TableEmbedding(problem, config)
        self.basis = BinBasis(config.n_bins)
        self.weight = nn.Parameter(torch.rand(len(self.places), D_NUMBER, config.n_bins) * 2 / config.n_bins)
        self.gains = nn.Parameter(torch.ones(len(self.places), 1 + D_NUMBER, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Embed rows that `DenseEncoder` has encoded. [B, encoded] -> [B, as many as `embedding_signs`]"""
        ranks = x.index_select(1, self._n_numbers + self.places).T
        scaled = spread_ranks(ranks) if self._by_rank else x.index_select(1, self.places).T
        curves = torch.bmm(self.weight.abs(), self.basis(scaled, ranks))
        rising = torch.cat([scaled[:, None], curves], 1) * self.gains.abs()
        return torch.cat([self.free(x * self.is_free), rising.flatten(0, 1).T], 1)
