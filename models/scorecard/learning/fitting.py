"""Fits a card on each fold and on all rows, in step, so that cross-validation can choose the size as it goes."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from treetune.inputs.problem import Problem
from treetune.models.base.learner import FitContext
from treetune.models.scorecard.card import Scorecard
from treetune.models.scorecard.config import ScorecardConfig
from treetune.models.scorecard.learning.likelihood import Gaussian
from treetune.models.scorecard.learning.newton import scores_of
from treetune.models.scorecard.learning.rounding import Units, round_to_card
from treetune.models.scorecard.learning.sample import Sample, Slotter
from treetune.models.scorecard.learning.student import Student
from treetune.models.scorecard.learning.teacher import Teacher
from treetune.models.scorecard.learning.terms import Term
from treetune.models.training.deadline import Deadline
from treetune.models.training.rows import Rows, TrainingData

_MAX_ROWS = 300_000
_MAX_VALUES = 30_000_000  # rows times columns times scores, in one fit
_VALUES_A_SECOND = 1_500_000  # the terms of one column take about that, so a short trial uses no more
_LEAST_ROWS = 2000

_NEW_PAIRS = (4, 8, 12, 16, 16)
_PRICE_RISE = 2.0
_FIRST_PRICE = 3e-6  # of a leaf, as a share of the error
_HURRIED_PRICE = 5e-5
_SIZES_PAST_THE_BEST = 2

# Each is a share of the time that is left when the step begins.
_FITTING_TIME = 0.9
_TEACHER_TIME = 0.55


@dataclass(frozen=True)
class Size:
    """The cards at one price.

    Args:
        fits: Each fit's terms: those of the folds, and last that of all rows.
        error: The folds' log loss, or their RMSE in standard deviations, on their validation rows.
    """

    fits: Sequence[Sequence[Term]]
    error: float

    @property
    def cells(self) -> list[int]:
        """How many numbers each fit has."""
        return [sum(term.table.size for term in terms) for terms in self.fits]


class CardFitter:
    """One trial's fits, from the slots to the rounded cards.

    Args:
        problem: The task and the columns.
        config: The caps on the card, and the settings of each step.
        folds: The rows of each fold.
        whole: All rows, if a card is to be fitted on them.
        context: Gives the deadline and the most parameters.

    Attributes:
        sizes: Each that was tried, the largest first.
    """

    def __init__(
        self,
        problem: Problem,
        config: ScorecardConfig,
        folds: Sequence[TrainingData],
        whole: Rows | None,
        context: FitContext,
    ) -> None:
        self.sizes: list[Size] = []
        self._config = config
        self._max_cells = context.max_params or math.inf
        self._deadline = context.deadline.share(_FITTING_TIME)
        training = [fold.train for fold in folds] + ([whole] if whole else [])
        max_rows = _affordable_rows(problem, self._deadline.seconds_left / len(training))
        self._slotter = Slotter(whole or training[0], problem, config.column_bins, max_rows)
        self._training = list(map(self._slotter.sample, training))
        self._validation = [self._slotter.sample(fold.validation) for fold in folds]

    def fit(self) -> list[Scorecard]:
        """Return the cards of the size that cross-validation chose: each fold's, and last that of all rows."""
        teachers = self._fit_teachers(self._deadline.share(_TEACHER_TIME))
        self._shrink(teachers)
        chosen = min(self.sizes, key=self._standing)
        return [self._card(terms, sample) for terms, sample in zip(chosen.fits, self._training, strict=True)]

    def error_in_units(self, size: Size) -> float:
        """Return a size's validation error as the user knows it. With several targets it is only proportional."""
        return size.error * float(np.sqrt(np.square(self._slotter.spread).mean()))

    def _fit_teachers(self, deadline: Deadline) -> Size:
        """Fit the columns' own terms, and add pairs for as long as that lowers the validation error."""
        slotter = self._slotter
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        teachers = [
            Teacher(slotter.columns, sample.slots, sample.y, slotter.likelihood, self._config, rng)
            for sample in self._training
        ]
        began = time.time()
        for teacher in teachers:
            teacher.fit_columns()
        best = self._scored([teacher.terms for teacher in teachers])
        n_added = 0
        for n_pairs in _NEW_PAIRS:
            if n_added >= 2 * self._config.max_pairs or deadline.seconds_left < time.time() - began:
                break
            began = time.time()
            for teacher in teachers:
                teacher.add_pairs(n_pairs)
            n_added += n_pairs
            with_pairs = self._scored([teacher.terms for teacher in teachers])
            if with_pairs.error >= best.error:
                break
            best = with_pairs
        return best

    def _shrink(self, teachers: Size) -> None:
        """Make ever smaller cards, until the smaller ones have stopped paying or time is up."""
        slotter = self._slotter
        students = [
            Student(terms, slotter.columns, sample, slotter.likelihood, self._config)
            for terms, sample in zip(teachers.fits, self._training, strict=True)
        ]
        price = _FIRST_PRICE
        while True:
            began = time.time()
            self.sizes.append(self._scored([student.shrink(price) for student in students]))
            best = min(self.sizes, key=self._standing)
            n_steps_left = self._deadline.seconds_left / max(time.time() - began, 1e-9)
            is_past_the_best = len(self.sizes) - self.sizes.index(best) > _SIZES_PAST_THE_BEST
            has_terms = any(len(terms) > 1 for terms in self.sizes[-1].fits)
            if not has_terms or (max(best.cells) <= self._max_cells and (is_past_the_best or n_steps_left < 1)):
                return
            # With few steps left, they must still reach the prices that are usually chosen.
            price *= max(_PRICE_RISE, (_HURRIED_PRICE / price) ** (1 / max(n_steps_left, 1)))

    def _standing(self, size: Size) -> tuple[float, float]:
        """Return the key that sorts the best size first: within the limit, and then by error and cells."""
        excess = max(max(size.cells) - self._max_cells, 0)
        return excess, self._config.priced_error(size.error, size.cells[-1])

    def _scored(self, fits: Sequence[Sequence[Term]]) -> Size:
        likelihood = self._slotter.likelihood
        held_out = zip(fits, self._validation, strict=False)  # the fit of all rows has none
        loss = sum(likelihood.loss(scores_of(terms, sample.slots), sample.y) for terms, sample in held_out)
        if isinstance(likelihood, Gaussian):
            return Size(fits, math.sqrt(2 * loss / sum(sample.y.size for sample in self._validation)))
        return Size(fits, loss / sum(len(sample.y) for sample in self._validation))

    def _card(self, terms: Sequence[Term], sample: Sample) -> Scorecard:
        slotter = self._slotter
        noise = None
        if isinstance(slotter.likelihood, Gaussian):
            residuals = scores_of(terms, sample.slots) - sample.y
            noise = slotter.spread * np.maximum(residuals.std(0), 0.01)
        return round_to_card(terms, slotter.columns, sample.slots, Units(slotter.mean, slotter.spread, noise))


def _affordable_rows(problem: Problem, seconds: float) -> int:
    """Return how many rows one fit may use, for memory and for time."""
    n_scores = 1 if problem.n_outputs == 2 else problem.n_outputs
    values_a_row = min(len(problem.features), 96) * math.sqrt(n_scores)
    n_values = min(_MAX_VALUES, _VALUES_A_SECOND * seconds)
    return int(np.clip(n_values / values_a_row, _LEAST_ROWS, _MAX_ROWS))
