"""Means within categories: of the target, and of other columns."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from treetune.inputs.preparing.relevance import group_sums
from treetune.inputs.problem import Problem
from treetune.models.tabular.derived.cross_fitting import CrossFittedTable, FittingRows

PRIOR_ROWS = 5.0
"""Imagined rows at the overall mean, which keep the mean of a rare category near it."""


class CategorySlots(nn.Module):
    """A slot of its own for each value of some categories, with a new value and a gap among them."""

    sizes: Tensor
    offsets: Tensor

    def __init__(self, problem: Problem, places: list[int]) -> None:
        super().__init__()
        self.places = places
        sizes = [problem.features[place].n_categories for place in places]
        starts = np.cumsum([0, *(size + 2 for size in sizes)])
        self.n_slots = int(starts[-1])
        self.register_buffer("sizes", torch.tensor(sizes, dtype=torch.float32), persistent=False)
        self.register_buffer("offsets", torch.tensor(starts[:-1] + 1, dtype=torch.long), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """Return the slot of each of those cells. [B, columns] -> [B, categories]"""
        codes = x[:, self.places]
        return torch.where(codes.isnan(), self.sizes, codes).long() + self.offsets


def fit_means(slots: NDArray[np.intp], n_slots: int, rows: FittingRows) -> NDArray[np.float64]:
    """Fit each slot's mean target, shrunk towards the overall one, and then the logarithm of its count of rows.

    Args:
        slots: Those of each row, [N, n].
        n_slots: How many there are.
        rows: The same rows, with their targets.

    Returns:
        The fits for `CrossFittedTable.fill`, [N_PARTS + 1, slots, scores + 1].
    """
    fits = []
    for is_seen in rows.is_fitted_on.T:
        seen = slots[is_seen].ravel()
        targets = rows.targets[is_seen]
        # Each part's own mean would otherwise show through a rare slot, as the opposite of the part's targets.
        centred = targets - targets.sum(0) / max(len(targets), 1)
        counts = np.bincount(seen, minlength=n_slots)[:, None]
        sums = group_sums(seen, centred.repeat(slots.shape[1], axis=0), n_slots)
        counts_among_all = counts / max(is_seen.mean(), 1e-9)
        fits.append(np.hstack([sums / (counts + PRIOR_ROWS), np.log1p(counts_among_all)]))
    return np.stack(fits)


class TargetMeans(nn.Module):
    """The mean targets of each of some categories, and then the logarithm of each one's count."""

    def __init__(self, problem: Problem, places: list[int], n_scores: int) -> None:
        super().__init__()
        self.slots = CategorySlots(problem, places)
        self.table = CrossFittedTable(self.slots.n_slots, n_scores + 1)

    def fit(self, rows: FittingRows) -> None:
        self.table.fill(fit_means(self.slots(rows.x).numpy(), self.slots.n_slots, rows))

    def forward(self, x: Tensor, parts: Tensor | None) -> Tensor:
        """[B, columns] -> [B, categories * (scores + 1)]"""
        found = self.table(self.slots(x), parts)
        return torch.cat([found[..., :-1].flatten(1), found[..., -1]], 1)


class GroupNumbers(nn.Module):
    """Numbers less their mean within a category. A gap gives 0.

    Args:
        problem: The table's columns.
        pairs: The places of each number and its category.
    """

    means: Tensor

    def __init__(self, problem: Problem, pairs: list[tuple[int, int]]) -> None:
        super().__init__()
        self.numbers = [number for number, _ in pairs]
        self.slots = CategorySlots(problem, [category for _, category in pairs])
        self.register_buffer("means", torch.zeros(self.slots.n_slots))

    def fit(self, rows: FittingRows) -> None:
        numbers = rows.x[:, self.numbers].double()
        overall = numbers.nanmean(0).nan_to_num()
        is_known = ~numbers.isnan()
        slots = self.slots(rows.x)[is_known]
        sums = slots.bincount((numbers - overall)[is_known], minlength=len(self.means))
        counts = slots.bincount(minlength=len(self.means))
        self.means.copy_(overall.repeat_interleave(self.slots.sizes.long() + 2) + sums / (counts + 1))

    def forward(self, x: Tensor, parts: Tensor | None) -> Tensor:
        """[B, columns] -> [B, pairs]"""
        numbers = x[:, self.numbers]
        return torch.where(numbers.isnan(), 0.0, numbers - self.means[self.slots(x)])
