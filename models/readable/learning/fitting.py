"""Grows a hard tree, improves it in rounds, and keeps the version that validates best."""

import math
import time
from dataclasses import replace

import numpy as np
import torch

from treetune.inputs.problem import Problem
from treetune.models.base.learner import FitContext
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.learning.alternation import alternate, refit_leaves
from treetune.models.readable.learning.binning import BinnedData, Index
from treetune.models.readable.learning.growth import grow, single_leaf
from treetune.models.readable.learning.hard_tree import Subtree, count_leaves
from treetune.models.readable.learning.leaves.fitter import LeafFitter
from treetune.models.readable.learning.leaves.linear import LinearLeafFitter
from treetune.models.readable.learning.objective import Objective
from treetune.models.readable.learning.pruning import prune
from treetune.models.readable.learning.relaxation import relax
from treetune.models.readable.learning.rounding.tree import round_to_rules
from treetune.models.readable.learning.sample import draw_sample, target_matrix
from treetune.models.readable.learning.teacher.labelling import SoftLabels, label_with_teacher
from treetune.models.readable.tree import ReadableTree
from treetune.models.training.loop import Checkpoint
from treetune.models.training.rows import TrainingData

_MAX_ROWS = 100_000
_MAX_VALUES = 10_000_000
_ROWS_A_SECOND = 15_000  # a first tree takes about that, so a short trial uses no more
_MADE_UP_ROWS_A_ROW = 20
_MIN_TEACHER_SECONDS = 1.5
_REGROWN_SHARE = 0.25
_PATIENCE = 6

# Each is a share of the time that is left when the step begins.
_SCORING_TIME = 0.07
_FIRST_TREE_TIME = 0.75
_TEACHER_TIME = 0.35
_REGROWTH_TIME = 0.3
_ALTERNATION_TIME = 0.5
_RELAXATION_TIME = 0.8


class TreeFitter:
    """One fit of a readable tree, from its first split to its rounded rules.

    Args:
        problem: The task and the columns.
        config: The limits on the tree, and the settings of each step.
        data: On the CPU, in the user's units.
        context: Gives the deadline, and is told of each round's losses.

    Attributes:
        metrics: The number of rounds and the teacher's validation loss, if there were any.
    """

    def __init__(self, problem: Problem, config: ReadableConfig, data: TrainingData, context: FitContext) -> None:
        self.metrics: dict[str, float] = {}
        self._problem = problem
        self._config = config
        self._observe = context.observe
        self._started = time.time()
        self._deadline = context.deadline.share(1 - _SCORING_TIME)
        self._rng = np.random.default_rng(int(torch.randint(2**31, ())))
        self._max_rows = min(_MAX_ROWS, _MAX_VALUES // max(problem.n_outputs, len(problem.features)))
        affordable_rows = _ROWS_A_SECOND * max(self._deadline.seconds_left, 1)
        self._sample = draw_sample(data, problem, int(min(self._max_rows, affordable_rows)))
        self._objective = self._build_objective(soft_labels=None)
        self._best_val_loss = math.inf
        self._best: ReadableTree

    def fit(self) -> ReadableTree:
        """Run every step, and return the rounded version of the tree that had the best validation loss."""
        tree = self._grow_first_tree()
        self._try_smaller_trees(tree)
        soft_labels = self._ask_teacher()
        if soft_labels is not None:
            self._objective = self._build_objective(soft_labels)
            tree = self._grow_first_tree()
        tree = self._improve_in_rounds(tree)
        self._report(1.0, tree)
        return self._best

    def _build_objective(self, soft_labels: SoftLabels | None) -> Objective:
        """Bin the sample, and with it the rows that a teacher has labelled."""
        training = self._sample.training
        validation = self._sample.validation
        x_parts = [training.x]
        y_parts = [target_matrix(training, self._problem.n_outputs)]
        if soft_labels is not None:
            x_parts.append(soft_labels.made_up_x)
            y_parts = [(y_parts[0] + soft_labels.real_y) / 2, soft_labels.made_up_y]
        x = np.concatenate([*x_parts, validation.x])
        y = np.concatenate([*y_parts, target_matrix(validation, self._problem.n_outputs)])

        data = BinnedData(x, n_real=len(training.x), n_training=len(x) - len(validation.x), problem=self._problem)
        if self._config.leaves == "linear":
            return Objective(data, LinearLeafFitter(data, y, self._problem, self._config, self._rng), self._config)
        return Objective(data, LeafFitter(y, self._problem, self._config), self._config)

    def _grow_first_tree(self) -> Subtree:
        objective = self._objective
        if objective.leaves.classifies and self._problem.n_outputs > 2:
            # Fitting many classes' formulas for each candidate split is far slower, and finds no better splits.
            constant_leaves = LeafFitter(objective.leaves.y, self._problem, self._config)
            objective = Objective(objective.data, constant_leaves, self._config)
        root = single_leaf(objective)
        tree = grow(root, self._config.max_leaves, objective, self._rng, self._deadline.share(_FIRST_TREE_TIME))
        tree = refit_leaves(self._objective.route_root(tree), self._objective)
        self._keep_if_best(tree)
        return tree

    def _try_smaller_trees(self, tree: Subtree) -> None:
        """Halve the number of leaves for as long as that lowers the validation loss."""
        while count_leaves(tree) > 3 and self._deadline.seconds_left:
            tree = prune(tree, count_leaves(tree) // 2, self._objective)
            if not self._keep_if_best(tree):
                break

    def _ask_teacher(self) -> SoftLabels | None:
        """Have a teacher label more rows, unless the table is large, time is short, or it is no better than a tree."""
        n_real = len(self._sample.training.x)
        n_wanted = min(self._config.teacher_rows, self._max_rows)
        n_made_up = min(n_wanted - n_real, _MADE_UP_ROWS_A_ROW * n_real)
        if n_made_up < n_real / 2 or self._deadline.seconds_left < _MIN_TEACHER_SECONDS:
            return None
        deadline = self._deadline.share(_TEACHER_TIME)
        soft_labels = label_with_teacher(self._sample, n_made_up, self._problem, self._rng, deadline)
        self.metrics["teacher_val_loss"] = soft_labels.val_loss
        return soft_labels if soft_labels.val_loss < self._best_val_loss else None

    def _improve_in_rounds(self, tree: Subtree) -> Subtree:
        """Run rounds until their number, the patience or the time is used up."""
        last_gain = 0
        for number in range(1, self._config.rounds + 1):
            if not self._deadline.seconds_left:
                break
            round_started = time.time()
            val_loss_before = self._best_val_loss
            tree = self._run_round(tree, regrow=number > 1)
            self.metrics["rounds"] = number
            if self._best_val_loss < val_loss_before:
                last_gain = number
            out_of_time = self._deadline.seconds_left < (time.time() - round_started) / 2
            if out_of_time or number - last_gain >= _PATIENCE or number == self._config.rounds:
                break
            time_used = (time.time() - self._started) / (self._deadline.at - self._started)
            self._report(max(number / self._config.rounds, time_used), tree)
        return tree

    def _run_round(self, tree: Subtree, *, regrow: bool) -> Subtree:
        """Return the tree to go on from. Training loss chooses it, so that validation rows steer nothing."""
        start = self._regrow(tree) if regrow else tree
        alternated = alternate(start, self._objective, self._rng, self._deadline.share(_ALTERNATION_TIME))
        self._keep_if_best(alternated)
        versions = [alternated, tree]
        if self._deadline.seconds_left:
            relaxed = self._relax(alternated)
            self._keep_if_best(relaxed)
            versions.insert(0, relaxed)
        return min(versions, key=lambda version: self._mean_loss(version, self._objective.data.training))

    def _regrow(self, tree: Subtree) -> Subtree:
        """Remove the weakest leaves, and let more than their number compete for their places."""
        objective = self._objective
        max_leaves = self._config.max_leaves
        n_regrown = math.ceil(_REGROWN_SHARE * max_leaves)
        tree = prune(tree, max(count_leaves(tree) - n_regrown, 1), objective)
        tree = grow(tree, max_leaves + n_regrown, objective, self._rng, self._deadline.share(_REGROWTH_TIME))
        tree = alternate(tree, objective, self._rng, self._deadline.share(_REGROWTH_TIME))
        return prune(tree, max_leaves, objective)

    def _relax(self, tree: Subtree) -> Subtree:
        # Made-up rows add no steps.
        epochs = math.ceil(self._config.epochs * len(self._sample.training.x) / len(self._objective.data.training))
        config = replace(self._config, epochs=epochs)
        return relax(tree, self._objective, config, self._deadline.share(_RELAXATION_TIME))

    def _keep_if_best(self, tree: Subtree) -> bool:
        """Round and keep the tree if its validation loss is the best so far, and say whether it is."""
        val_loss = self._mean_loss(tree, self._objective.data.validation)
        if val_loss >= self._best_val_loss:
            return False
        self._best_val_loss = val_loss
        self._best = ReadableTree(round_to_rules(tree, self._objective, self._sample.scale), self._problem)
        return True

    def _report(self, progress: float, tree: Subtree) -> None:
        train_loss = self._mean_loss(tree, self._objective.data.training)
        self._observe(self._best, Checkpoint(progress, train_loss, self._best_val_loss))

    def _mean_loss(self, tree: Subtree, rows: Index) -> float:
        """Return the log loss, or the mean squared error of standardised targets, as the training loop has them."""
        loss = float(self._objective.losses(tree, rows).mean())
        return loss if self._objective.leaves.classifies else 2 * loss / self._problem.n_outputs
