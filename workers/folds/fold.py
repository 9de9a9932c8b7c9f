"""One fold's trained model, with its answers to the rows that it did not train on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.problem import Problem
from treetune.models.base.learner import Fit
from treetune.models.explain.measuring import measure
from treetune.models.metrics import Array
from treetune.models.model import Model
from treetune.models.training.loop import DivergedError
from treetune.workers.folds.timing import timed_predictions


@dataclass(frozen=True)
class Fold:
    """A trained fold.

    Args:
        number: Which fold, from 0.
        model: Its tree with its scaling.
        fit: What its learner returned.
        validation: The rows that it did not train on.
        predictions: The model's, for those rows.
        seconds_per_row: How long each of them took.
        trained_seconds: How long its training took.
    """

    number: int
    model: Model
    fit: Fit
    validation: Examples
    predictions: Array
    seconds_per_row: float
    trained_seconds: float

    @classmethod
    def scored(cls, number: int, model: Model, fit: Fit, dataset: Dataset, trained_seconds: float) -> Self:
        """Predict the fold's validation rows.

        Raises:
            DivergedError: Some predictions are not finite.
        """
        validation = validation_examples(dataset, number)
        predictions, seconds_per_row = timed_predictions(model, validation.x)
        if not np.isfinite(predictions).all():
            raise DivergedError("Training diverged: some predictions are not finite. Lower learning_rate.")
        return cls(number, model, fit, validation, predictions, seconds_per_row, trained_seconds)

    def measure(self, problem: Problem) -> dict[str, Any]:
        """Measure what the model's explanation shows. Only a model that may be picked needs it."""
        seconds = self.seconds_per_row, self.trained_seconds
        return measure(self.model, problem, self.validation, self.predictions, *seconds, is_first=self.number == 0)


def validation_examples(dataset: Dataset, fold: int) -> Examples:
    """Return the rows that validate the model of `fold`."""
    return dataset.examples.take(dataset.validation_rows(fold))
