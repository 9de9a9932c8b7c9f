"""A table's rows as the numbers that a grown forest cuts."""

import torch
from torch import Tensor

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.training.encoder import Encoder

GAP = -1e37
"""What a missing cell becomes. It lies below every number that a dataset holds."""
_MAX_ONE_HOT = 32


class CutEncoder(Encoder):
    """Every feature as it is, with `GAP` for a missing cell, and then an indicator for each value of a small category.

    A category's own code goes by the alphabet, and is -1 for a new value.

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

    def fit(self, training: Examples) -> None:
        """Learn nothing: the forest's cuts are in the columns' own units."""

    def forward(self, x: Tensor) -> Tensor:
        """Encode a batch. [B, columns] -> [B, features + indicators]"""
        features = x[:, : self.n_features]
        filled = torch.where(features.isnan(), GAP, features)
        if not self.one_hot:
            return filled
        return torch.cat([filled, (filled[:, self._hot_columns] == self.codes).float()], 1)
