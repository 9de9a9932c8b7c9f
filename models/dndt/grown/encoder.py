"""A table's rows as the numbers that a grown forest cuts."""

import torch
from torch import Tensor

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.tabular.encoders import CategoryTable
from treetune.models.training.encoder import Encoder

GAP = -1e37
"""What a missing cell becomes. It lies below every number that a dataset holds."""
_MAX_ONE_HOT = 32
_LEAST_ROWS_A_VALUE = 2


class CutEncoder(Encoder):
    """Every feature as it is, with `GAP` for a missing cell, and then an indicator for each value of a small category.

    A category's own code goes by the alphabet, and is -1 for a new value. Of a large category, so is a value that
    hardly any training row has: the trees thereby learn what to make of a new one, and cannot tell rows by their ids.

    Attributes:
        one_hot: The place and the code of each indicator.
    """

    codes: Tensor

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.n_features = len(problem.features)
        self.one_hot = [
            (place, code)
            for place, feature in enumerate(problem.features)
            if 2 < feature.n_categories <= _MAX_ONE_HOT
            for code in range(feature.n_categories)
        ]
        self._hot_columns = [place for place, _ in self.one_hot]
        self.register_buffer("codes", torch.tensor([float(code) for _, code in self.one_hot]), persistent=False)
        sizes = [feature.n_categories for feature in problem.features]
        self._large = [place for place, size in enumerate(sizes) if size > _MAX_ONE_HOT]
        self._order = list(range(self.n_features))
        for number, place in enumerate(self._large):
            self._order[place] = self.n_features + number
        self.large_codes = CategoryTable([sizes[place] for place in self._large])

    def fit(self, training: Examples) -> None:
        """Find the rare values of large categories. Nothing is scaled: the cuts are in the columns' own units."""
        table = self.large_codes
        cells = torch.from_numpy(training.x[:, self._large])
        slots = table.slots(cells).flatten()
        table.values[slots] = cells.flatten()
        table.values[slots.bincount(minlength=len(table.values)) < _LEAST_ROWS_A_VALUE] = -1
        table.values[table.offsets + table.sizes + 1] = GAP

    def forward(self, x: Tensor) -> Tensor:
        """Encode a batch. [B, columns] -> [B, features + indicators]"""
        features = x[:, : self.n_features]
        filled = torch.where(features.isnan(), GAP, features)
        if self._large:
            filled = torch.cat([filled, self.large_codes(features[:, self._large])], 1)[:, self._order]
        if not self.one_hot:
            return filled
        return torch.cat([filled, (filled[:, self._hot_columns] == self.codes).float()], 1)
