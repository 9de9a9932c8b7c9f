"""Whether a model is better than a constant guess."""

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.models.metrics import DEFAULT_METRICS, ORACLE_ACCURACY, Array, Metric, get_metric
from treetune.search.results.comparing.baselines import fit_baseline
from treetune.search.results.margins import Blocks, Errors

_LEAD_OVER_GUESSING = 2.0  # standard errors
_NATS_OF_SELECTION = 15.0  # searches of ten trials on noise gained up to 8
_LEAST_LOSS = 1e-100
_SQUARED = ("mse", "r2")


class Guessing:
    """The best constant answer, which a model must beat by more than a search would on pure noise.

    A classifier must do so in log loss as well, since by F1 random answers beat a constant one.

    Args:
        dataset: Whose validation rows models are compared on.
        metric: The job's.
    """

    def __init__(self, dataset: Dataset, metric: Metric) -> None:
        self._blocks = Blocks(dataset)
        self._metric = metric
        self._loss = (
            metric if metric.task == "regression" and not metric.is_custom else get_metric(DEFAULT_METRICS[metric.task])
        )
        self._errors = {
            each: self._blocks.errors(fit_baseline(dataset, "constant", each).validation_predictions, each)
            for each in {metric, self._loss}
        }

    def is_beaten_by(self, predicted: Array) -> bool | None:
        """Judge a model by its predictions for the validation rows, which do not show its oracle accuracy."""
        if self._metric.name == ORACLE_ACCURACY:
            return None
        own = {metric: self._blocks.errors(predicted, metric) for metric in self._errors}
        leads = all(own[metric].lead_over(guess) >= _LEAD_OVER_GUESSING for metric, guess in self._errors.items())
        return leads and self._is_more_than_selection_gives(own[self._loss])

    def _is_more_than_selection_gives(self, own: Errors) -> bool:
        """Choosing epochs, trials and shares on the validation rows gains about as many nats however many they are."""
        guess = self._errors[self._loss]
        if own.overall <= guess.overall / 2:  # a few rows have few nats to save
            return True
        if self._loss.task == "classification":
            nats_a_row = guess.overall - own.overall
        else:  # block by block, or one wild target would outweigh all other rows
            ratios = np.maximum(guess.by_block, _LEAST_LOSS) / np.maximum(own.by_block, _LEAST_LOSS)
            nats_a_row = float(np.log(ratios).mean()) / (2 if self._loss.name in _SQUARED else 1)
        return nats_a_row * self._blocks.n_rows >= _NATS_OF_SELECTION
