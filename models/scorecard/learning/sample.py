"""The rows that one trial's fits use, slotted and with their targets as the likelihood takes them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.scorecard.learning.likelihood import Gaussian, Likelihood, Logistic, Matrix, Softmax
from treetune.models.scorecard.learning.slots import Floats, slot_columns
from treetune.models.scorecard.learning.terms import Slots
from treetune.models.training.rows import Rows


@dataclass(frozen=True)
class Sample:
    """Rows in slots, with their classes as 0 or 1, or their standardised targets."""

    slots: Slots
    y: Matrix


class Slotter:
    """The way from rows to samples, which all fits of a trial share.

    Args:
        rows: Set the slots and the targets' scale.
        problem: The task and the columns.
        n_slots: About the most for a number.
        max_rows: The most rows in a sample.

    Attributes:
        columns: Those that a card may read.
        likelihood: The loss, in which a regression's noise is as large as its spread.
        mean: [scores]: of the targets, or 0 for classes.
        spread: [scores]: their standard deviation, or 1 for classes.
    """

    def __init__(self, rows: Rows, problem: Problem, n_slots: int, max_rows: int) -> None:
        self._problem = problem
        self._max_rows = max_rows
        examples = self._draw(rows)
        self.columns = slot_columns(examples.x, problem, n_slots)
        self.likelihood = _likelihood(problem)
        self.mean: Floats = np.zeros(1 if isinstance(self.likelihood, Logistic) else problem.n_outputs)
        self.spread: Floats = np.ones_like(self.mean)
        if problem.task == "regression":
            self.mean = examples.y.mean(0)
            self.spread = np.where(examples.y.std(0) > 0, examples.y.std(0), 1.0)

    def sample(self, rows: Rows) -> Sample:
        """Slot the rows, or as many of them as a sample may have."""
        examples = self._draw(rows)
        slots = np.array([column.slots_of(examples.x) for column in self.columns], np.int16)
        if self._problem.task == "regression":
            y = (examples.y - self.mean) / self.spread
        else:
            y = examples.y[:, None] == np.arange(self._problem.n_outputs)[-len(self.mean) :]
        return Sample(slots.reshape(len(self.columns), len(y)), y.astype(np.float32))

    def _draw(self, rows: Rows) -> Examples:
        sampled = rows.sample(self._max_rows)
        batch: Sequence[torch.Tensor] = sampled.fetch(torch.arange(sampled.n))
        return Examples(batch[0].numpy(), batch[1].numpy())


def _likelihood(problem: Problem) -> Likelihood:
    if problem.task == "regression":
        return Gaussian(np.ones(problem.n_outputs, np.float32))
    return Logistic() if problem.n_outputs == 2 else Softmax()
