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
from treetune.models.scorecard.config import ScorecardConfig, priced_error
from treetune.models.scorecard.learning.likelihood import Gaussian
from treetune.models.scorecard.learning.newton import scores_of
from treetune.models.scorecard.learning.rounding import LEAST_NOISE, Units, round_to_card
from treetune.models.scorecard.learning.sample import Folds, Sample
from treetune.models.scorecard.learning.student.shrinking import Student
from treetune.models.scorecard.learning.teacher.panel import fit_panel
from treetune.models.scorecard.learning.terms import Term
from treetune.models.training.rows import Rows, TrainingData

# A price is the share by which a leaf must lower the error.
_FIRST_PRICE = 5e-6
_USUAL_PRICE = 6e-5
_PRICE_RISE = 1.7
_SIZES_PAST_THE_BEST = 5
_ROWS_A_LEAF = 3  # on fewer, the folds' errors are too noisy to say that the leaves pay
_LEAVES_OF_ANY_TABLE = 30

# Each is a share of the time that is left when the step begins.
_FITTING_TIME = 0.92
_TEACHER_TIME = 0.68


@dataclass(frozen=True)
class Size:
    """The cards at one price.

    Args:
        fits: Each fit's terms: those of the folds, and last that of all rows.
        error: The folds' log loss or RMSE on their validation rows.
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
        self._deadline = context.deadline.share(_FITTING_TIME)
        self._folds = Folds(problem, folds, whole, config.column_bins, context.origins, self._deadline.seconds_left)
        most_leaves = max(problem.n_rows // _ROWS_A_LEAF, _LEAVES_OF_ANY_TABLE)
        self._max_cells = min(context.max_params or math.inf, most_leaves * len(self._folds.mean))

    def fit(self) -> list[Scorecard]:
        """Return the cards of the size that cross-validation chose: each fold's, and last that of all rows."""
        folds = self._folds
        rng = np.random.default_rng(int(torch.randint(2**31, ())))
        teachers = fit_panel(folds, self._config, rng, self._deadline.share(_TEACHER_TIME))
        students = [
            Student(terms, folds.columns, sample, folds.likelihood, self._config)
            for terms, sample in zip(teachers, folds.training, strict=True)
        ]
        self._shrink(students)
        chosen = min(self.sizes, key=self._standing)
        return list(map(self._card, chosen.fits, folds.training))

    def _shrink(self, students: Sequence[Student]) -> None:
        """Make ever smaller cards, until the smaller ones have stopped paying or time is up."""
        price = _FIRST_PRICE
        while True:
            began = time.time()
            fits = [student.shrink(price) for student in students]
            self.sizes.append(Size(fits, self._folds.error(self._folds.held_out_scores(fits))))
            n_steps_left = self._deadline.seconds_left / max(time.time() - began, 1e-9)
            if self._is_done(is_out_of_time=n_steps_left < 1 and price >= _USUAL_PRICE / 2):
                return
            # However few steps are left, they must reach the prices that are usually chosen.
            price *= max(_PRICE_RISE, (_USUAL_PRICE / price) ** (1 / max(n_steps_left, 1)))

    def _is_done(self, is_out_of_time: bool) -> bool:
        if all(len(terms) == 1 for terms in self.sizes[-1].fits):
            return True
        standings = list(map(self._standing, self.sizes))
        excess, _ = min(standings)
        n_past_the_best = len(standings) - 1 - standings.index(min(standings))
        return not excess and (is_out_of_time or n_past_the_best >= _SIZES_PAST_THE_BEST)

    def _standing(self, size: Size) -> tuple[float, float]:
        """Return the key that sorts the best size first: within the limit, and then by error and cells."""
        excess = max(max(size.cells) - self._max_cells, 0)
        return excess, priced_error(size.error, size.cells[-1], self._config.size_price)

    def _card(self, terms: Sequence[Term], sample: Sample) -> Scorecard:
        folds = self._folds
        noise = None
        if isinstance(folds.likelihood, Gaussian):
            residuals = scores_of(terms, sample.slots) - sample.y
            noise = folds.spread * np.maximum(residuals.std(0), LEAST_NOISE)
        return round_to_card(terms, folds.columns, sample.slots, Units(folds.mean, folds.spread, noise))
