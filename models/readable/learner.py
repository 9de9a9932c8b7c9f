"""Builds and trains the readable tree. It uses the CPU, on any worker."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from treetune.inputs.problem import Problem
from treetune.models.base.learner import Fit, FitContext
from treetune.models.base.refitting import CrossValidatedFit, RefittingLearner
from treetune.models.explanation import counted
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.explaining import ReadableExplainer
from treetune.models.readable.learning.refreshing import refreshed
from treetune.models.readable.learning.selection.cross_validation import CrossValidation
from treetune.models.readable.printed.following import with_training_rows
from treetune.models.readable.rules import Rules, SplitRule, rules_from_json, walk
from treetune.models.readable.sql import ReadableSql
from treetune.models.readable.tree import ReadableTree
from treetune.models.training.deadline import Deadline
from treetune.models.training.rows import Rows, TrainingData

_LEARNING_TIME = 0.9  # the rest is for rounding and scoring
_LEAVES_FINISHED_IN_A_SECOND = 750  # rounding, building and scoring a large tree take time by the square of its leaves


class ReadableLearner(RefittingLearner[ReadableConfig]):
    """Fits a readable tree, or builds one from its stored rules."""

    explainer = ReadableExplainer
    sql_writer = ReadableSql

    def build(self, structure: dict[str, Any]) -> ReadableTree:
        return ReadableTree(rules_from_json(structure), self.problem)

    def fit_across(self, folds: Sequence[TrainingData], whole: Rows | None, context: FitContext) -> CrossValidatedFit:
        rows = [fold.train for fold in folds] + ([] if whole is None else [whole])
        config, deadline = _leaving_time_to_finish(self.config, len(rows), context.deadline)
        configs = _configs_by_leaves(config, self.problem, context.max_params)
        selection = CrossValidation(self.problem, configs, folds, whole, deadline).run()
        trees = [self._module(rules, part) for rules, part in zip(selection.rules, rows, strict=True)]
        for checkpoint in selection.curve:
            context.observe(trees[0], checkpoint)

        shipped = trees[0 if whole is None else -1]
        notes = (*selection.notes, *self._notes_on_few_leaves(shipped, configs["constant"].max_leaves))
        shipped.rules = replace(shipped.rules, notes=notes)
        return CrossValidatedFit(trees[: len(folds)], _as_fit(shipped, selection.metrics))

    def refresh_across(
        self, structure: dict[str, Any], folds: Sequence[TrainingData], whole: Rows | None
    ) -> CrossValidatedFit:
        rules = rules_from_json(structure)
        rows = [fold.train for fold in folds] + ([] if whole is None else [whole])
        trees = [
            self._module(refreshed(rules, self.problem, part.as_examples(), self.config.shrinkage), part)
            for part in rows
        ]
        return CrossValidatedFit(trees[: len(folds)], _as_fit(trees[0 if whole is None else -1], {}))

    def _module(self, rules: Rules, rows: Rows) -> ReadableTree:
        return ReadableTree(with_training_rows(rules, rows.as_examples().x), self.problem)

    def _notes_on_few_leaves(self, tree: ReadableTree, max_leaves: int) -> list[str]:
        n_classes = self.problem.n_outputs if self.problem.task == "classification" else 0
        has_formulas = any(not isinstance(rule, SplitRule) and rule.formulas for rule in walk(tree.rules.root))
        # With a few classes, a small tree is cross-validation's choice and no shortage.
        is_held_back = n_classes > min(max_leaves, ReadableConfig.max_leaves)
        if tree.n_leaves >= n_classes or has_formulas or not is_held_back:
            return []
        leaves = counted(tree.n_leaves, "leaf", "leaves")
        return [
            f"The tree has {leaves} and there are {n_classes} classes, so it never predicts some of them. "
            "If a limit held it back, raise that: ant.max_leaves, --max-params or --budget."
        ]


def _as_fit(shipped: ReadableTree, metrics: dict[str, float]) -> Fit:
    questions = [rule.question for rule in walk(shipped.rules.root) if isinstance(rule, SplitRule)]
    metrics = metrics | {"oblique_splits": sum(bool(question.summands) for question in questions)}
    # Its runs are listed as ANT's, and all of those have a growth.json. It takes no such steps.
    return Fit(shipped, metrics, {"growth.json": []}, shipped.rules.notes)


def _leaving_time_to_finish(
    config: ReadableConfig, n_trees: int, deadline: Deadline
) -> tuple[ReadableConfig, Deadline]:
    """Return the config with no more leaves than half the time can finish, and the moment when learning must end."""
    affordable = _LEAVES_FINISHED_IN_A_SECOND * math.sqrt(deadline.seconds_left / 2 / n_trees)
    max_leaves = int(min(config.max_leaves, max(affordable, ReadableConfig.max_leaves)))
    finishing_seconds = n_trees * (max_leaves / _LEAVES_FINISHED_IN_A_SECOND) ** 2
    return replace(config, max_leaves=max_leaves), Deadline(deadline.at - finishing_seconds).share(_LEARNING_TIME)


def _configs_by_leaves(config: ReadableConfig, problem: Problem, max_params: int | None) -> dict[str, ReadableConfig]:
    """Allow each kind of leaf so few leaves, and if need be terms, that a tree has at most `max_params` parameters.

    Linear leaves are left out if not even two with one term each would fit.
    """
    if max_params is None:
        return {"constant": config, "linear": config}
    split_size = config.split_features + 1

    def max_leaves(n_terms: int) -> int:
        leaf_size = problem.n_outputs * (1 + n_terms)
        return min(config.max_leaves, (max_params + split_size) // (split_size + leaf_size))  # one split fewer

    constant = replace(config, max_leaves=max_leaves(0))
    n_terms = min(config.leaf_features, (max_params - split_size) // (2 * problem.n_outputs) - 1)
    if n_terms < 1:
        return {"constant": replace(constant, leaves="constant")}
    return {"constant": constant, "linear": replace(config, max_leaves=max_leaves(n_terms), leaf_features=n_terms)}
