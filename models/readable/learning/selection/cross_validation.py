"""One trial from start to end: the race, the tree of all rows, and the rounds that all trees then take together."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from treetune.inputs.problem import Problem
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.forms import allowed_forms
from treetune.models.readable.learning.fitting import Draft, TreeFitter
from treetune.models.readable.learning.sample import draw_sample
from treetune.models.readable.learning.selection.comparison import compare_forms
from treetune.models.readable.learning.selection.race import Entrant, Race
from treetune.models.readable.rules import Rules
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import Checkpoint
from treetune.models.training.rows import Rows, TrainingData

_MAX_ROWS = 100_000
_MIN_ROWS = 4_000
_MAX_VALUES = 10_000_000
_VALUES_A_SECOND = 600_000  # of a fit's share of the time
_LEAST_VALUES_A_ROW = 24
_MADE_UP_ROWS_A_ROW = 20
_MIN_TEACHER_SECONDS = 1.5  # for each fit
_PATIENCE = 3

# Each is a share of the time that is left when the step begins.
_FIRST_FOLD_TIME = 0.3
_RACE_TIME = 0.72


@dataclass(frozen=True)
class Selection:
    """The trees of one trial.

    Args:
        rules: One tree for each fold and then, if there is one, that of all rows.
        metrics: Figures for the trial's run.
        notes: What simpler forms would cost.
        curve: The first fold's losses after growth and after each round.
    """

    rules: list[Rules]
    metrics: dict[str, float]
    notes: tuple[str, ...]
    curve: list[Checkpoint]


class CrossValidation:
    """Chooses one recipe for all folds, and follows it on all rows too. No fold chooses anything for itself.

    Args:
        problem: The task and the columns.
        configs: For each kind of leaf that fits the job's limits, the settings.
        folds: The rows of each fold.
        whole: All rows, if a tree of them is wanted.
        deadline: For all of it.
    """

    def __init__(
        self,
        problem: Problem,
        configs: dict[str, ReadableConfig],
        folds: Sequence[TrainingData],
        whole: Rows | None,
        deadline: Deadline,
    ) -> None:
        self._problem = problem
        self._configs = configs
        self._config = configs.get("linear", configs["constant"])
        self._deadline = deadline
        self._n_folds = len(folds)
        self._parts: list[tuple[Rows, Rows | None]] = [(fold.train, fold.validation) for fold in folds]
        if whole is not None:
            self._parts.append((whole, None))
        self._max_rows = _affordable_rows(problem, deadline.seconds_left / len(self._parts))
        self._fitter_of = functools.cache(self._make_fitter)
        self._metrics: dict[str, float] = {}
        self._curve: list[tuple[float, float]] = []

    def run(self) -> Selection:
        """Return the rounded trees."""
        max_leaves = {kind: config.max_leaves for kind, config in self._configs.items()}
        race = Race(self._problem, self._fitter_of, self._n_folds, max_leaves)
        winner = self._race(race)
        comparison = compare_forms(race, winner, self._problem)
        drafts = list(winner.drafts)
        if len(self._parts) > self._n_folds:
            fitter = self._fitter_of(self._n_folds)
            # The folds have shown that this size can be grown in time, and a tree that is cut short is not theirs.
            draft = fitter.grow(winner.form, winner.n_leaves, hurry=self._deadline, stop=Deadline())
            drafts.append(fitter.with_formulas(draft, winner.form, Deadline()))
        drafts = self._improve_in_rounds(winner, drafts)
        rules = [self._fitter_of(part).rules(draft) for part, draft in enumerate(drafts)]
        curve = [Checkpoint(step / len(self._curve), *losses) for step, losses in enumerate(self._curve, start=1)]
        return Selection(rules, self._metrics | comparison.metrics, comparison.notes, curve)

    def _make_fitter(self, part: int) -> TreeFitter:
        training, validation = self._parts[part]
        sample = draw_sample(training, validation, self._problem, self._max_rows)
        return TreeFitter(self._problem, self._configs, sample, self._n_made_up(len(sample.training.x)))

    def _n_made_up(self, n_real: int) -> int:
        n_wanted = min(self._config.teacher_rows, self._max_rows)
        return max(min(n_wanted - n_real, _MADE_UP_ROWS_A_ROW * n_real), 1)

    def _race(self, race: Race) -> Entrant:
        """Race the forms. On a small table with time to spare, the winner then meets itself with a teacher."""
        deadline = self._deadline
        first_fold_ends = deadline.share(_FIRST_FOLD_TIME if self._n_folds > 1 else _RACE_TIME / 1.5)
        winner = race.run(allowed_forms(self._config), first_fold_ends, deadline.share(_RACE_TIME), self._folds_end())
        n_real = self._parts[0][0].n
        has_time = deadline.seconds_left >= _MIN_TEACHER_SECONDS * len(self._parts)
        if self._n_made_up(n_real) < n_real / 2 or not has_time:
            return winner
        taught = replace(winner.form, cart_leaf_rows=0, taught=True)
        winner = race.run([taught], deadline, deadline.share(_RACE_TIME), self._folds_end())
        soft_labels = self._fitter_of(0).soft_labels
        if soft_labels is not None:
            self._metrics["teacher_val_loss"] = soft_labels.val_loss
        return winner

    def _folds_end(self) -> Deadline:
        """Return when the folds must be done, for the tree of all rows to have its time."""
        return self._deadline.share(self._n_folds / len(self._parts))

    def _improve_in_rounds(self, winner: Entrant, drafts: list[Draft]) -> list[Draft]:
        """Take all trees through rounds in step, and return them as they were when the folds' loss was least."""
        best = drafts
        least_loss = winner.row_losses(self._n_folds).mean()
        best_round = 0
        seconds_needed = len(drafts) * (winner.growth_seconds / 3 + winner.own_seconds)
        self._curve.append(self._fitter_of(0).curve_losses(drafts[0]))
        for number in range(1, self._config.rounds + 1):
            if self._deadline.seconds_left <= seconds_needed or number > best_round + _PATIENCE:
                break
            began = time.perf_counter()
            drafts = [self._improve(part, draft, winner.n_leaves, number) for part, draft in enumerate(drafts)]
            folds = range(self._n_folds)
            loss = np.concatenate([self._fitter_of(fold).validation_losses(drafts[fold]) for fold in folds]).mean()
            self._curve.append(self._fitter_of(0).curve_losses(drafts[0]))
            self._metrics["rounds"] = number
            if loss < least_loss:
                best = drafts
                least_loss = loss
                best_round = number
            seconds_needed = (time.perf_counter() - began) * (1.5 if number == 1 else 0.8)  # the first regrows nothing
        self._metrics["rounds_kept"] = best_round
        return best

    def _improve(self, part: int, draft: Draft, n_leaves: int, number: int) -> Draft:
        deadline = self._deadline.share(1 / (len(self._parts) - part))
        return self._fitter_of(part).improve(draft, n_leaves, deadline, regrow=number > 1)


def _affordable_rows(problem: Problem, seconds: float) -> int:
    """Return how many training rows one fit can use, in memory and in this time."""
    in_memory = _MAX_VALUES // max(problem.n_outputs, len(problem.features))
    in_time = _VALUES_A_SECOND * seconds / max(min(len(problem.features), 96), _LEAST_VALUES_A_ROW)
    return int(min(_MAX_ROWS, in_memory, max(in_time, _MIN_ROWS)))
