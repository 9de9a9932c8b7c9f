"""Builds and trains the readable tree. It uses the CPU, on any worker."""

from dataclasses import replace
from typing import Any

import torch

from treetune.inputs.problem import Problem
from treetune.models.base.learner import Fit, FitContext, Learner
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.explaining import ReadableExplainer
from treetune.models.readable.learning.fitting import TreeFitter
from treetune.models.readable.rules import rules_from_json
from treetune.models.readable.sql import ReadableSql
from treetune.models.readable.tree import ReadableTree
from treetune.models.training.encoder import Encoder, IdentityEncoder
from treetune.models.training.rows import Rows, TrainingData


class ReadableLearner(Learner[ReadableConfig]):
    """Fits a readable tree, or builds one from its stored rules."""

    explainer = ReadableExplainer
    sql_writer = ReadableSql

    def encoder(self) -> Encoder:
        return IdentityEncoder()

    def build(self, structure: dict[str, Any]) -> ReadableTree:
        return ReadableTree(rules_from_json(structure), self.problem)

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        data = data.on_host()
        config = self.config
        if context.max_params is not None:
            config = _limited_to(context.max_params, config, self.problem)
        fitter = TreeFitter(self.problem, config, data, context)
        tree = fitter.fit()
        tree.rules = replace(tree.rules, support=_count_rows_by_leaf(tree, data.train))
        # Its runs are listed as ANT's, and all of those have a growth.json. It takes no such steps.
        return Fit(tree, fitter.metrics, {"growth.json": []})


def _limited_to(max_params: int, config: ReadableConfig, problem: Problem) -> ReadableConfig:
    """Allow so few leaves, and if need be terms, that the largest tree has at most `max_params` parameters."""
    split_size = config.split_features + 1
    terms_that_fit_two_leaves = (max_params - split_size) // (2 * problem.n_outputs) - 1
    n_terms = 0 if config.leaves == "constant" else min(config.leaf_features, terms_that_fit_two_leaves)
    leaf_size = problem.n_outputs * (1 + n_terms)
    n_leaves = (max_params + split_size) // (split_size + leaf_size)  # there is one split fewer than leaves
    return replace(
        config,
        max_leaves=min(config.max_leaves, n_leaves),
        leaves=config.leaves if n_terms else "constant",
        leaf_features=max(n_terms, 1),
    )


def _count_rows_by_leaf(tree: ReadableTree, rows: Rows) -> tuple[int, ...]:
    leaves = torch.cat([tree.leaf_of(x) for x, _ in rows.chunks()])
    return tuple(leaves.bincount(minlength=tree.n_leaves).tolist())
