"""Soft binning and the Kronecker product. The batch is the last axis inside, where it vectorises best."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FAR_AWAY = 1e9


def bin_scores(x: Tensor, cuts: Tensor) -> Tensor:
    """Score each bin: o_i = i·x - (β_1 + ... + β_{i-1}), less the x that all bins share.

    Args:
        x: The values to bin, [..., B].
        cuts: The cut points β in any order, [..., n].

    Returns:
        The scores, [..., n + 1, B]. The highest is that of the interval that holds x.
    """
    rising_cuts = cuts.sort(-1).values
    intercepts = F.pad(-rising_cuts.cumsum(-1), (1, 0))
    slopes = torch.arange(cuts.shape[-1] + 1, dtype=x.dtype, device=x.device)
    return torch.addcmul(intercepts[..., None], slopes[:, None], x[..., None, :])


def _highest_bins(scores: Tensor) -> Tensor:
    """Put each value wholly into the bin with the highest score. [..., bins, B] -> the same"""
    highest = scores.detach().max(-2, keepdim=True).indices  # argmax is many times slower along this axis
    return torch.zeros_like(scores).scatter(-2, highest, 1.0)


def kronecker(factors: Sequence[Tensor]) -> Tensor:
    """Form z = f_1 ⊗ ... ⊗ f_D, in which the first factor varies slowest. [..., n_d, B] each -> [..., Π n_d, B]"""
    product = factors[0]
    for factor in factors[1:]:
        product = (product[..., :, None, :] * factor[..., None, :, :]).flatten(-3, -2)
    return product


class SoftBinning(nn.Module):
    """A layer that sorts each of its inputs softly into the intervals between learned cut points.

    An input x with the cut points β_1 ≤ ... ≤ β_n has the bins f(x) = softmax(o / τ), where
    o_i = i·x - (β_1 + ... + β_{i-1}). Each combination of one bin for every input is a leaf.

    Args:
        n_cuts: How many cut points each input has. They start evenly spaced in (0, 1), so scale inputs to that.
        temperature: τ, in the inputs' units. The lower it is, the harder are the bins.
        n_trees: The number of independent copies, each with its own cuts.
        gumbel: Draw one-hot bins in training, with the soft bins' gradient; and use the hard bins in eval mode.
        learn_sharpness: Give each input of each tree its own learned multiple of 1 / τ.

    Attributes:
        cuts: The learned cut points, one input's after another's, [trees, Σ n_cuts]. They need not be sorted.
        temperature: τ, as a buffer that may be lowered in place.

    Raises:
        ValueError: If no input has a cut, a count is negative, or the temperature is not positive.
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
        self.n_cuts = tuple(n_cuts)
        self.n_trees = n_trees
        self.gumbel = gumbel

        # All inputs are binned at once, so their cuts are padded to a rectangle, [inputs, most cuts].
        counts = torch.tensor(n_cuts)[:, None]
        places = torch.arange(max(n_cuts))
        used = places < counts
        places_in_cuts = (used.flatten().cumsum(0) - 1).clamp(min=0)
        self.register_buffer("unused", ~used, persistent=False)
        self.register_buffer("padded_places", places_in_cuts, persistent=False)

        evenly_spaced = (places + 1) / (counts + 1)
        self.register_buffer("temperature", torch.tensor(float(temperature)))
        self.cuts = nn.Parameter(evenly_spaced[used].repeat(n_trees, 1))
        self.log_sharpness = nn.Parameter(torch.zeros(n_trees, len(n_cuts), 1)) if learn_sharpness else None

    def forward(self, x: Tensor) -> Tensor:
        """Compute each row's membership of each leaf, z = f_1(x_1) ⊗ ... ⊗ f_D(x_D).

        Args:
            x: The inputs, [B, inputs].

        Returns:
            The memberships, [B, trees · leaves]. Those of one tree sum to 1, and its first input varies slowest.
        """
        bins = self.bins(x.T.expand(self.n_trees, -1, -1))
        return kronecker(bins).flatten(0, 1).T

    def padded_cuts(self) -> Tensor:
        """Return the cut points as [trees, inputs, most cuts]. The padding lies beyond all data."""
        if min(self.n_cuts) == max(self.n_cuts):
            return self.cuts.view(self.n_trees, *self.unused.shape)
        padded = self.cuts.index_select(1, self.padded_places).view(self.n_trees, *self.unused.shape)
        return padded.masked_fill(self.unused, _FAR_AWAY)

    def bins(self, x: Tensor, hard: bool = False) -> list[Tensor]:
        """Compute each input's bins, f(x) = softmax(o / τ).

        Args:
            x: Each tree's inputs, with the batch last, [trees, inputs, B].
            hard: Put each value wholly into the interval that holds it.

        Returns:
            For each input, its membership of each bin, [trees, its cuts + 1, B].
        """
        sharpness = 1 / self.temperature
        if self.log_sharpness is not None:
            sharpness = sharpness * self.log_sharpness.exp()
        if all(n == 1 for n in self.n_cuts) and not (hard or self.gumbel):
            return self._two_soft_bins(x, sharpness)

        scores = bin_scores(x * sharpness, self.padded_cuts() * sharpness)
        if hard or (self.gumbel and not self.training):
            bins = _highest_bins(scores)
        elif self.gumbel:
            soft_bins = F.gumbel_softmax(scores, dim=-2)
            bins = _highest_bins(soft_bins) - soft_bins.detach() + soft_bins
        else:
            bins = scores.softmax(-2)
        return self._without_padding(bins)

    def _two_soft_bins(self, x: Tensor, sharpness: Tensor) -> list[Tensor]:
        """Bin at one cut, where the softmax is the cheaper sigmoid((x - β) / τ)."""
        above = torch.addcmul(-self.padded_cuts() * sharpness, x, sharpness).sigmoid()
        return [torch.stack([1 - upper, upper], 1) for upper in above.unbind(1)]

    def _without_padding(self, bins: Tensor) -> list[Tensor]:
        most_cuts = max(self.n_cuts)
        return [
            padded if n_cuts == most_cuts else padded[:, : n_cuts + 1]
            for padded, n_cuts in zip(bins.unbind(1), self.n_cuts, strict=True)
        ]
