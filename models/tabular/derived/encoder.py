"""An encoder that first adds the derived columns to a table's own."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from treetune.inputs.dataset import Examples
from treetune.inputs.preparing.relevance import target_matrix
from treetune.inputs.problem import Problem
from treetune.models.settings.config import DerivingConfig
from treetune.models.settings.derived_layout import DerivedLayout, with_derived
from treetune.models.tabular.derived.cross_fitting import FittingRows, parts_of
from treetune.models.tabular.derived.crosses import Crosses
from treetune.models.tabular.derived.means import GroupNumbers, TargetMeans
from treetune.models.tabular.derived.words import WordFlags, WordScore
from treetune.models.training.encoder import Encoder

_MAX_FITTING_VALUES = 10_000_000


def deriving(problem: Problem, config: DerivingConfig, make_encoder: Callable[[Problem], Encoder]) -> Encoder:
    """Return the encoder that `make_encoder` makes, behind whatever columns `config` derives for `problem`."""
    layout = DerivedLayout.of(problem, config)
    encoder = make_encoder(with_derived(problem, config))
    return encoder if layout.is_empty else DerivingEncoder(problem, layout, encoder)


class DerivingEncoder(Encoder):
    """The table's features and the columns of `layout`, through the encoder `then`.

    Attributes:
        derivations: The module behind each kind of derived column that there is, in the layout's order.
    """

    def __init__(self, problem: Problem, layout: DerivedLayout, then: Encoder) -> None:
        super().__init__()
        self.layout = layout
        self.then = then
        self._n_features = len(problem.features)
        self.derivations = nn.ModuleDict()
        if layout.has_word_score:
            self.derivations["word_score"] = WordScore(problem, layout.n_scores)
        if layout.averaged:
            self.derivations["target_means"] = TargetMeans(problem, layout.averaged, layout.n_scores)
        if layout.n_crosses:
            self.derivations["crosses"] = Crosses(problem, layout.n_crosses, layout.n_scores)
        if layout.grouped:
            self.derivations["group_numbers"] = GroupNumbers(problem, layout.grouped)
        if layout.n_word_flags:
            self.derivations["word_flags"] = WordFlags(problem, layout.n_word_flags)

    def fit(self, training: Examples) -> None:
        x = torch.from_numpy(training.x)
        rows = FittingRows(x, self._scored_targets(training.y))
        for derivation in self.derivations.values():
            assert isinstance(derivation, WordScore | TargetMeans | Crosses | GroupNumbers | WordFlags)
            derivation.fit(rows)
        width = self._n_features + self.layout.n_numbers + self.layout.n_word_flags
        sample = slice(None, None, 1 + len(x) * width // _MAX_FITTING_VALUES)
        self.then.fit(Examples(self._derive(x[sample], parts_of(x[sample])).numpy(), training.y[sample]))

    def forward(self, x: Tensor) -> Tensor:
        """Encode rows that the encoder was not fitted on. [B, columns] -> [B, encoded]"""
        encoded: Tensor = self.then(self._derive(x, None))
        return encoded

    def encode_training(self, x: Tensor) -> Tensor:
        encoded: Tensor = self.then(self._derive(x, parts_of(x)))
        return encoded

    def _derive(self, x: Tensor, parts: Tensor | None) -> Tensor:
        derived = [derivation(x, parts) for derivation in self.derivations.values()]
        return torch.cat([x[:, : self._n_features], *derived], 1)

    def _scored_targets(self, y: np.ndarray) -> np.ndarray:
        """Return the columns that scores and means are of. A class that the rows lack leaves one of zeros."""
        columns = target_matrix(y)[:, : self.layout.n_scores]
        scaled = columns / max(float(columns.std()), 1e-30)
        return np.pad(scaled, ((0, 0), (0, self.layout.n_scores - columns.shape[1])))
