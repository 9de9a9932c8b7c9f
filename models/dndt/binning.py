"""Soft binning and the Kronecker product. The batch is the last axis inside, where it vectorises best."""

from collections.abc import Sequence
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FAR_AWAY = 1e9


def bin_scores(x: Tensor, cuts: Tensor) -> Tensor:
    """o_i = i·x - (β_1 + ... + β_{i-1}), less the x that all share. [..., B], [..., n] -> [..., n + 1, B]"""
    intercepts = F.pad(-cuts.sort(-1).values.cumsum(-1), (1, 0))
    slopes = torch.arange(cuts.shape[-1] + 1, dtype=x.dtype, device=x.device)
    return torch.addcmul(intercepts[..., None], slopes[:, None], x[..., None, :])


def kronecker(factors: Sequence[Tensor]) -> Tensor:
    """[..., n_i, B] each -> [..., Π n_i, B], the first factor varying slowest."""
    return reduce(lambda left, right: (left[..., :, None, :] * right[..., None, :, :]).flatten(-3, -2), factors)


class SoftBinning(nn.Module):
    """Sorts each of its inputs softly into the intervals between learned cut points.

    Args:
        n_cuts: How many cut points each input has. They start evenly spaced in (0, 1), so scale inputs to that.
        n_trees: Independent copies, each with its own cuts.
        gumbel: Draw one-hot bins in training, with the soft bins' gradient; and use the hard bins in eval mode.
        learn_sharpness: Give each input of each tree its own learned multiple of 1 / temperature.
    """

    temperature: Tensor
    unused: Tensor
    padded_places: Tensor

    def __init__(
        self,
        n_cuts: Sequence[int],
        temperature: float = 0.1,
        *,
        n_trees: int = 1,
        gumbel: bool = False,
        learn_sharpness: bool = False,
    ) -> None:
        super().__init__()
        if not n_cuts or min(n_cuts) < 0 or max(n_cuts) < 1 or temperature <= 0:
            raise ValueError(f"Binning needs a cut and a positive temperature, not {n_cuts} and {temperature}.")
        self.n_cuts, self.n_trees, self.gumbel = tuple(n_cuts), n_trees, gumbel
        counts, places = torch.tensor(n_cuts)[:, None], torch.arange(max(n_cuts))
        self.register_buffer("unused", places >= counts, persistent=False)
        self.register_buffer("temperature", torch.tensor(float(temperature)))
        self.cuts = nn.Parameter(((places + 1) / (counts + 1))[~self.unused].repeat(n_trees, 1))
        self.log_sharpness = nn.Parameter(torch.zeros(n_trees, len(n_cuts), 1)) if learn_sharpness else None
        # Where each input's cuts lie in `cuts`, padded to a rectangle so that all inputs are binned at once.
        padded_places = ((~self.unused).flatten().cumsum(0) - 1).clamp(min=0)
        self.register_buffer("padded_places", padded_places, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Leaf memberships. [B, inputs] -> [B, trees · leaves]"""
        return kronecker(self.bins(x.T.expand(self.n_trees, -1, -1))).flatten(0, 1).T

    def padded_cuts(self) -> Tensor:
        """[trees, inputs, most cuts]; the padding lies beyond all data."""
        if min(self.n_cuts) == max(self.n_cuts):
            return self.cuts.view(self.n_trees, *self.unused.shape)
        padded = self.cuts.index_select(1, self.padded_places).view(self.n_trees, *self.unused.shape)
        return padded.masked_fill(self.unused, _FAR_AWAY)

    def bins(self, x: Tensor, hard: bool = False) -> list[Tensor]:
        """[trees, inputs, B] -> for each input, [trees, its cuts + 1, B]"""
        sharpness = 1 / self.temperature
        if self.log_sharpness is not None:
            sharpness = sharpness * self.log_sharpness.exp()
        if max(self.n_cuts) == 1 == min(self.n_cuts) and not (hard or self.gumbel):
            above = torch.addcmul(-self.padded_cuts() * sharpness, x, sharpness).sigmoid()  # the softmax of two
            return [torch.stack([1 - one, one], 1) for one in above.unbind(1)]
        scores = bin_scores(x * sharpness, self.padded_cuts() * sharpness)
        if hard or (self.gumbel and not self.training):
            bins = torch.zeros_like(scores).scatter_(-2, scores.argmax(-2, keepdim=True), 1.0)
        elif self.gumbel:
            bins = F.gumbel_softmax(scores, hard=True, dim=-2)
        else:
            bins = scores.softmax(-2)
        widest = max(self.n_cuts)
        return [one if n == widest else one[:, : n + 1] for one, n in zip(bins.unbind(1), self.n_cuts, strict=True)]
