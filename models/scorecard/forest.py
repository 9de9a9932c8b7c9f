"""The scorecard as tensor operations.

A cell first gets a slot: its range among an axis's cuts, its category, or its kind of gap. A table gives what each slot
adds to the index of the term's leaf, which is how a hard DNDT's Kronecker product of one-hot bins is looked up.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.inputs.problem import Problem
from treetune.models.scorecard.card import Axis, Scorecard, scorecard_to_json
from treetune.models.training.neural_tree import NeuralTree

_ONE_BIN = Axis(column=0, missing_bin=0)
"""Fills up a term to two axes. Two of them make the base a term of one leaf."""


class ScorecardForest(NeuralTree):
    """The module that adds up a card's points. It gives the classes' scores, or the targets in the user's units.

    It takes rows as the dataset holds them. Its one parameter, `points`, holds the base and then each term's leaves.

    Args:
        card: The terms.
        problem: The task and the columns.
    """

    columns: Tensor
    """[axes]: two for the base, and two for each term."""
    code_columns: Tensor
    """[axes]: the column of declared codes or, for an axis without any, its own."""
    is_category: Tensor
    cuts: Tensor
    """[axes, most cuts], filled up with infinity."""
    value_slots: Tensor
    """[axes]: the slot of the first range, or of the first category. A new category, with the code -1, is before it."""
    gap_slots: Tensor
    """[axes]: the slot of an empty cell. Those of the declared codes follow it."""
    leaf_steps: Tensor
    """[slots]: what each adds to an index into `points`."""

    def __init__(self, card: Scorecard, problem: Problem) -> None:
        super().__init__()
        self.card = card
        self.task = problem.task
        self._scores_log_odds = len(card.base) < problem.n_outputs
        points = [card.base, *(leaf for term in card.terms for leaf in term.points)]
        self.points = nn.Parameter(torch.tensor(points, dtype=torch.float64), requires_grad=False)

        pairs = [(_ONE_BIN, _ONE_BIN), *((*term.axes, _ONE_BIN)[:2] for term in card.terms)]
        value_slots = []
        gap_slots = []
        leaf_steps: list[int] = []
        first_leaf = 0
        for first, second in pairs:
            for axis, stride, start in ((first, second.n_bins, first_leaf), (second, 1, 0)):
                value_bins = _bin_of_each_value(axis, problem)
                value_slots.append(len(leaf_steps) + 1)
                gap_slots.append(len(leaf_steps) + 1 + len(value_bins))
                bins = [axis.other_bin, *value_bins, axis.missing_bin, *axis.code_bins]
                leaf_steps += [start + stride * index for index in bins]
            first_leaf += first.n_bins * second.n_bins

        axes = [axis for pair in pairs for axis in pair]
        most_cuts = max(1, *(len(axis.cuts) for axis in axes))
        cuts = [[*axis.cuts, *[math.inf] * (most_cuts - len(axis.cuts))] for axis in axes]
        buffers = {
            "columns": torch.tensor([axis.column for axis in axes]),
            "code_columns": torch.tensor([axis.column + bool(axis.code_bins) for axis in axes]),
            "is_category": torch.tensor([float(bool(axis.groups)) for axis in axes]),
            "cuts": torch.tensor(cuts, dtype=torch.float32),
            "value_slots": torch.tensor(value_slots),
            "gap_slots": torch.tensor(gap_slots),
            "leaf_steps": torch.tensor(leaf_steps),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    @property
    def n_leaves(self) -> int:
        return max(len(self.points) - 1, 1)

    def structure(self) -> dict[str, Any]:
        return scorecard_to_json(self.card)

    def forward(self, x: Tensor) -> Tensor:
        """Return the sum of each row's points. [B, columns] -> [B, outputs]"""
        scores = self.points[self._point_indices(x)].sum(1)
        return F.pad(scores, (1, 0)) if self._scores_log_odds else scores

    def leaves_of(self, x: Tensor) -> Tensor:
        """Return the index of the leaf that each row reaches in each term. [B, columns] -> [B, terms]"""
        sizes = torch.tensor([1, *(term.n_leaves for term in self.card.terms)])
        return (self._point_indices(x) - (sizes.cumsum(0) - sizes))[:, 1:]

    def _point_indices(self, x: Tensor) -> Tensor:
        cells = x[:, self.columns]
        codes = x[:, self.code_columns]
        ranges = (cells[..., None] > self.cuts).float().sum(2)
        values = self.value_slots + torch.where(self.is_category > 0, cells, ranges)
        gaps = self.gap_slots + torch.where(codes.isnan(), 0.0, codes + 1)
        steps = self.leaf_steps[torch.where(cells.isnan(), gaps, values).long()]
        return steps[:, 0::2] + steps[:, 1::2]


def _bin_of_each_value(axis: Axis, problem: Problem) -> list[int]:
    if not axis.groups:
        return list(range(axis.n_value_bins))
    listed = {code: index for index, group in enumerate(axis.groups) for code in group}
    return [listed.get(code, axis.other_bin) for code in range(problem.features[axis.column].n_categories)]
