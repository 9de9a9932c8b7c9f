"""An encoder that first adds the derived columns to a table's own."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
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
_CHUNK_ROWS = 4096


def deriving(problem: Problem, config: DerivingConfig, make_encoder: Callable[[Problem], Encoder]) -> Encoder:
    """Return the encoder that `make_encoder` makes, behind whatever columns `config` derives for `problem`."""
    layout = DerivedLayout.of(problem, config)
    encoder = make_encoder(with_derived(problem, config))
    return encoder if layout.is_empty else DerivingEncoder(problem, layout, encoder)


class DerivingEncoder(Encoder):
    """The table's features and the columns of `layout`, through the encoder `then`.

    Attributes:
        derivations: The module behind each kind of derived column that there is, in the layout's order.
        scored: The classes or targets that each score and each mean is given for.
    """

    scored: Tensor

    def __init__(self, problem: Problem, layout: DerivedLayout, then: Encoder) -> None:
        super().__init__()
        self.layout = layout
        self.then = then
        self._problem = problem
        self.register_buffer("scored", torch.arange(layout.n_scores))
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
        self.scored.copy_(torch.from_numpy(self._outputs_to_score(training.y)))
        rows = FittingRows(self._problem, x, self._scored_targets(training.y))
        for derivation in self.derivations.values():
            assert isinstance(derivation, WordScore | TargetMeans | Crosses | GroupNumbers | WordFlags)
            derivation.fit(rows)
        width = len(self._problem.features) + self.layout.n_numbers + self.layout.n_word_flags
        sample = slice(None, None, 1 + len(x) * width // _MAX_FITTING_VALUES)
        derived = torch.cat([self.derive(chunk, parts_of(chunk)) for chunk in x[sample].split(_CHUNK_ROWS)])
        self.then.fit(Examples(derived.numpy(), training.y[sample]))

    def forward(self, x: Tensor) -> Tensor:
        """Encode rows that the encoder was not fitted on. [B, columns] -> [B, encoded]"""
        encoded: Tensor = self.then(self.derive(x))
        return encoded

    def encode_training(self, x: Tensor) -> Tensor:
        encoded: Tensor = self.then(self.derive(x, parts_of(x)))
        return encoded

    def derive(self, x: Tensor, parts: Tensor | None = None) -> Tensor:
        """Return what `then` takes: the features, and the derived columns. Training rows come with their `parts`."""
        derived = [derivation(x, parts) for derivation in self.derivations.values()]
        return torch.cat([x[:, : len(self._problem.features)], *derived], 1)

    def _outputs_to_score(self, y: NDArray[Any]) -> NDArray[np.intp]:
        """Choose the first targets, the second of two classes, or the commonest of more."""
        if self._problem.task == "regression":
            return np.arange(self.layout.n_scores)
        if self._problem.n_outputs == 2:
            return np.array([1])
        counts = np.bincount(y, minlength=self._problem.n_outputs)
        return np.sort(np.argsort(-counts, kind="stable")[: self.layout.n_scores])

    def _scored_targets(self, y: NDArray[Any]) -> NDArray[np.float64]:
        scored = self.scored.numpy()
        if self._problem.task == "regression":
            return target_matrix(y[:, scored])
        indicators = y[:, None] == scored
        centred = indicators - indicators.mean(axis=0)
        return np.asarray(centred / max(float(centred.std()), 1e-30))


def reads_words(encoder: Encoder) -> bool:
    """Say whether a model with this encoder looks at the words of a row."""
    return isinstance(encoder, DerivingEncoder) and encoder.layout.reads_words
