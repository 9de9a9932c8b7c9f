"""Learners that choose a model's size by cross-validation, and then fit the one that ships on all rows."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from treetune.models.base.learner import Fit, FitContext, Learner
from treetune.models.settings.config import ConfigT
from treetune.models.training.encoder import Encoder, IdentityEncoder
from treetune.models.training.neural_tree import NeuralTree
from treetune.models.training.rows import Rows, TrainingData


@dataclass(frozen=True)
class CrossValidatedFit:
    """The models of one trial, all of the size that cross-validation chose.

    Args:
        folds: One for each fold, fitted without that fold's validation rows. They give the trial's error.
        shipped: The one that was fitted on all rows or, where none was asked for, the first fold's.
    """

    folds: Sequence[NeuralTree]
    shipped: Fit


class RefittingLearner(Learner[ConfigT]):
    """A learner that sees all folds at once. Its rows and targets are on the CPU, in the user's units."""

    def encoder(self) -> Encoder:
        return IdentityEncoder(len(self.problem.features))

    @abstractmethod
    def fit_across(self, folds: Sequence[TrainingData], whole: Rows | None, context: FitContext) -> CrossValidatedFit:
        """Choose a size on the folds' validation rows, and fit a model of that size on each fold and on `whole`.

        Args:
            folds: The rows of each fold.
            whole: All rows, or None if the user keeps the validation rows out of training.
            context: Its deadline is for all of these fits together.
        """

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        return self.fit_across([data.on_host()], None, context).shipped

    def refresh_across(
        self, structure: dict[str, Any], folds: Sequence[TrainingData], whole: Rows | None
    ) -> CrossValidatedFit:
        """Do as `fit_across`, but keep a stored model's splits and fit its values. See `can_keep_structure`."""
        raise NotImplementedError
