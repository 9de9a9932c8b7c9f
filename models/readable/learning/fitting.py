"""Grows a hard tree, improves it in rounds, and keeps the version that validates best."""

import math
import time
from dataclasses import replace

import numpy as np
import torch

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.base.learner import FitContext
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.learning.draft import Drafting, Node, count_leaves
from treetune.models.readable.learning.leaves import Leaves, LinearLeaves
from treetune.models.readable.learning.relaxation import relax
from treetune.models.readable.learning.rounding import as_rules
from treetune.models.readable.learning.table import Floats, Index, Table
from treetune.models.readable.learning.teacher import Lesson, teach
from treetune.models.readable.tree import ReadableTree
from treetune.models.training.loop import Checkpoint
from treetune.models.training.rows import Rows, TrainingData

_MOST_ROWS = 100_000
_MOST_VALUES = 10_000_000
_ROWS_A_SECOND = 15_000  # a first tree takes about that, so a short trial uses no more
_MADE_UP_ROWS_A_ROW = 20
_LEAST_TEACHING_SECONDS = 1.5
_REGROWN_SHARE = 0.25
_PATIENCE = 6
_SHARE_FOR_SCORING = 0.07


class Fitting:
    def __init__(self, problem: Problem, config: ReadableConfig, data: TrainingData, context: FitContext) -> None:
        self.metrics: dict[str, float] = {}
        self._problem, self._config, self._observe = problem, config, context.observe
        self._started, self._deadline = time.time(), context.deadline.share(1 - _SHARE_FOR_SCORING)
        self._rng = np.random.default_rng(int(torch.randint(2**31, ())))
        widest = max(problem.n_outputs, len(problem.features))
        self._most_rows = min(_MOST_ROWS, _MOST_VALUES // widest)
        n_rows = int(min(self._most_rows, _ROWS_A_SECOND * max(self._deadline.seconds_left, 1)))
        parts = _examples(data.train, n_rows), _examples(data.validation, n_rows // 4)
        self._y_mean, self._y_spread = np.zeros(problem.n_outputs), np.ones(problem.n_outputs)
        self._training, self._validation = parts
        if problem.task == "regression":
            self._y_mean, spread = self._training.y.mean(0), self._training.y.std(0)
            self._y_spread = np.where(spread > 0, spread, 1.0)
            self._training, self._validation = (Examples(p.x, (p.y - self._y_mean) / self._y_spread) for p in parts)
        self._drafting = self._drafting_for(None)
        self._val_loss = math.inf
        self._best: ReadableTree

    def best_tree(self) -> ReadableTree:
        tree = smaller = self._first_tree()
        while count_leaves(smaller) > 3 and self._deadline.seconds_left:
            if not self._consider(smaller := self._drafting.prune(smaller, count_leaves(smaller) // 2)):
                break
        if lesson := self._lesson():
            self._drafting = self._drafting_for(lesson)
            tree = self._first_tree()
        gained_in = 0
        for number in range(1, self._config.rounds + 1):
            if not self._deadline.seconds_left:
                break
            started, before = time.time(), self._val_loss
            tree = self._round(tree, regrow=number > 1)
            self.metrics["rounds"], gained_in = number, number if self._val_loss < before else gained_in
            out_of_time = self._deadline.seconds_left < (time.time() - started) / 2
            if out_of_time or number - gained_in >= _PATIENCE or number == self._config.rounds:
                break
            time_used = (time.time() - self._started) / (self._deadline.at - self._started)
            self._report(max(number / self._config.rounds, time_used), tree)
        self._report(1.0, tree)
        return self._best

    def _drafting_for(self, lesson: Lesson | None) -> Drafting:
        problem, config, training, validation = self._problem, self._config, self._training, self._validation
        xs, ys = [training.x, validation.x], [self._answers(training), self._answers(validation)]
        if lesson is not None:
            own, made_up = np.split(lesson.answers, [len(training.x)])
            xs, ys = [xs[0], lesson.x, xs[1]], [(ys[0] + own) / 2, made_up, ys[1]]
        x, y = np.concatenate(xs), np.concatenate(ys)
        table = Table(x, len(training.x), len(x) - len(validation.x), problem)
        linear = config.leaves == "linear"
        leaves = LinearLeaves(table, y, problem, config, self._rng) if linear else Leaves(y, problem, config)
        return Drafting(table, leaves, config, self._rng)

    def _answers(self, examples: Examples) -> Floats:
        y = examples.y
        return np.asarray(y if y.ndim == 2 else y[:, None] == np.arange(self._problem.n_outputs), np.float64)

    def _first_tree(self) -> Node:
        config, drafting = self._config, self._drafting
        grower = drafting
        if drafting.leaves.classifies and self._problem.n_outputs > 2:
            # Fitting many classes' formulas for each candidate split is far slower, and finds no better splits.
            grower = Drafting(drafting.table, Leaves(drafting.leaves.y, self._problem, config), config, self._rng)
        tree = grower.grow(grower.root(), config.max_leaves, self._deadline.share(0.75))
        self._consider(tree := drafting.refit(drafting.at_root(tree)))
        return tree

    def _lesson(self) -> Lesson | None:
        """None for a large table, when time is short, or if the teacher is no better than the tree."""
        n_own = len(self._training.x)
        n_rows = min(min(self._config.teacher_rows, self._most_rows) - n_own, _MADE_UP_ROWS_A_ROW * n_own)
        if n_rows < n_own / 2 or self._deadline.seconds_left < _LEAST_TEACHING_SECONDS:
            return None
        lesson = teach(self._training, self._validation, n_rows, self._problem, self._rng, self._deadline.share(0.35))
        self.metrics["teacher_val_loss"] = lesson.val_loss
        return lesson if lesson.val_loss < self._val_loss else None

    def _round(self, tree: Node, regrow: bool) -> Node:
        """Returns the tree to go on from. Training loss chooses it, so that validation rows steer nothing."""
        config, deadline, drafting, draft = self._config, self._deadline, self._drafting, tree
        if regrow:  # the weakest leaves make way, and more than their number compete for their places
            n_regrown = math.ceil(_REGROWN_SHARE * config.max_leaves)
            draft = drafting.prune(draft, max(count_leaves(draft) - n_regrown, 1))
            draft = drafting.grow(draft, config.max_leaves + n_regrown, deadline.share(0.3))
            draft = drafting.prune(drafting.alternate(draft, deadline.share(0.3)), config.max_leaves)
        self._consider(draft := drafting.alternate(draft, deadline.share(0.5)))
        relaxed, rows = draft, drafting.table.training
        if deadline.seconds_left:
            epochs = math.ceil(config.epochs * len(self._training.x) / len(rows))  # made-up rows add no steps
            self._consider(relaxed := relax(draft, drafting, replace(config, epochs=epochs), deadline.share(0.8)))
        return min(relaxed, draft, tree, key=lambda option: self._loss(option, rows))

    def _report(self, progress: float, tree: Node) -> None:
        train_loss = self._loss(tree, self._drafting.table.training)
        self._observe(self._best, Checkpoint(progress, train_loss, self._val_loss))

    def _loss(self, tree: Node, rows: Index) -> float:
        """Log loss, or the mean squared error of standardised targets, as the training loop has them."""
        loss = float(self._drafting.losses(tree, rows).mean())
        return loss if self._drafting.leaves.classifies else 2 * loss / self._problem.n_outputs

    def _consider(self, tree: Node) -> bool:
        """Keep it, rounded, if it is the best so far."""
        loss = self._loss(tree, self._drafting.table.validation)
        if loss >= self._val_loss:
            return False
        self._val_loss = loss
        self._best = ReadableTree(as_rules(tree, self._drafting, self._y_mean, self._y_spread), self._problem)
        return True


def _examples(rows: Rows, most: int) -> Examples:
    return Examples(*(torch.cat(parts).numpy() for parts in zip(*rows.sample(most).chunks(), strict=True)))
