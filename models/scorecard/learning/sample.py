"""The rows that one trial's fits use, slotted and with their targets as the likelihood takes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.scorecard.learning.likelihood import Gaussian, Likelihood, Logistic, Matrix, Softmax
from treetune.models.scorecard.learning.newton import scores_of
from treetune.models.scorecard.learning.slots import MAX_COLUMNS, Floats, slot_columns
from treetune.models.scorecard.learning.terms import Slots, Term
from treetune.models.training.rows import Rows, TrainingData

_LEAST_ROWS = 1000
_MOST_ROWS = 300_000
_MOST_VALUES = 30_000_000
_VALUES_A_SECOND = 2_000_000  # of the time for one fit, so that its terms of one column take about a third of it
_SLOTS_TIMES_SCORES = 1024  # placing the cuts takes the scores times the square of the slots
_FEWEST_SLOTS = 16
_SCORES_A_COLUMN = 3  # each further score costs about a third of what the first does


@dataclass(frozen=True)
class Sample:
    """Rows in slots, with their classes as 0 or 1, or their standardised targets."""

    slots: Slots
    y: Matrix
    copies: Matrix | float = 1.0
    """[rows, 1]: how often each stands in the sample, where weights repeat rows."""


class Folds:
    """The samples of all fits of a trial, which share their slots and their targets' scale.

    Args:
        problem: The task and the columns.
        folds: The rows of each fold.
        whole: All rows, if a card is to be fitted on them.
        n_slots: About the most for a number.
        origins: As in `FitContext`.
        seconds: For all fits together. Where that is short, the samples are smaller than the table.

    Attributes:
        columns: Those that a card may read.
        likelihood: The loss, in which a regression's noise is as large as its spread.
        mean: [scores]: of the targets, or 0 for classes.
        spread: [scores]: their standard deviation, or 1 for classes.
        training: Each fit's rows: those of the folds, and then all rows.
    """

    def __init__(
        self,
        problem: Problem,
        folds: Sequence[TrainingData],
        whole: Rows | None,
        n_slots: int,
        origins: Sequence[torch.Tensor],
        seconds: float,
    ) -> None:
        self._problem = problem
        self.likelihood = _likelihood(problem)
        n_scores = 1 if isinstance(self.likelihood, Logistic) else problem.n_outputs
        training = [fold.train for fold in folds] + ([whole] if whole else [])
        self._max_rows = _affordable_rows(len(problem.features), n_scores, seconds / len(training))

        examples = self._draw(whole or training[0])
        most_slots = max(_SLOTS_TIMES_SCORES // n_scores, _FEWEST_SLOTS)
        self.columns = slot_columns(examples.x, problem, min(n_slots, most_slots))
        self.mean: Floats = np.zeros(n_scores)
        self.spread: Floats = np.ones(n_scores)
        if problem.task == "regression":
            self.mean = examples.y.mean(0)
            self.spread = np.where(examples.y.std(0) > 0, examples.y.std(0), 1.0)
        self.training = list(map(self._sample, training))
        for number, of_fit in enumerate(origins[: len(training)]):
            self.training[number] = replace(self.training[number], copies=self._copies(of_fit))
        self._validation = [self._sample(fold.validation) for fold in folds]
        self._held_out_y = np.concatenate([sample.y for sample in self._validation])

    def held_out_scores(self, fits: Sequence[Sequence[Term]]) -> Matrix:
        """Return each fold's scores for its validation rows, one fold below the other."""
        of_folds = zip(fits, self._validation, strict=False)  # the fit of all rows has none
        return np.concatenate([scores_of(terms, sample.slots) for terms, sample in of_folds])

    def error(self, held_out: Matrix) -> float:
        """Return the log loss or the RMSE of `held_out_scores`. Several targets count alike, whatever their spread."""
        loss = self.likelihood.loss(held_out.astype(np.float32, copy=False), self._held_out_y)
        if isinstance(self.likelihood, Gaussian):
            return math.sqrt(2 * loss / held_out.size * np.square(self.spread).mean())
        return loss / len(held_out)

    def _sample(self, rows: Rows) -> Sample:
        examples = self._draw(rows)
        slots = np.array([column.slots_of(examples.x) for column in self.columns], np.int16)
        if self._problem.task == "regression":
            y = (examples.y - self.mean) / self.spread
        else:
            scored_classes = np.arange(self._problem.n_outputs)[-len(self.mean) :]
            y = examples.y[:, None] == scored_classes
        return Sample(slots.reshape(len(self.columns), len(y)), y.astype(np.float32))

    def _copies(self, origins: torch.Tensor) -> Matrix:
        sampled = Rows.of(origins).sample(self._max_rows)  # the same places as in any rows of this length
        [drawn] = sampled.fetch(torch.arange(sampled.n))
        _, places, counts = np.unique(drawn.numpy(), return_inverse=True, return_counts=True)
        return counts[places, None].astype(np.float32)

    def _draw(self, rows: Rows) -> Examples:
        sampled = rows.sample(self._max_rows)
        x, y = sampled.fetch(torch.arange(sampled.n))
        return Examples(x.numpy(), y.numpy())


def _likelihood(problem: Problem) -> Likelihood:
    if problem.task == "regression":
        return Gaussian(np.ones(problem.n_outputs, np.float32))
    return Logistic() if problem.n_outputs == 2 else Softmax()


def _affordable_rows(n_columns: int, n_scores: int, seconds: float) -> int:
    """Return how many rows one fit may use, for memory and for time."""
    work_a_row = min(n_columns, MAX_COLUMNS) * (1 + (n_scores - 1) / _SCORES_A_COLUMN)
    by_time = _VALUES_A_SECOND * seconds / work_a_row
    by_memory = _MOST_VALUES / max(n_columns, work_a_row, n_scores)
    return int(np.clip(min(by_time, by_memory), _LEAST_ROWS, _MOST_ROWS))
