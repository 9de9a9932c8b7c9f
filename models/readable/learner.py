"""Builds and trains the readable tree. It uses the CPU, on any worker."""

from dataclasses import replace
from typing import Any

import torch

from treetune.inputs.problem import Problem
from treetune.models.base.learner import Fit, FitContext, Learner
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.explaining import ReadableExplainer
from treetune.models.readable.learning.fitting import Fitting
from treetune.models.readable.rules import rules_from_json
from treetune.models.readable.tree import ReadableTree, Unscaled
from treetune.models.tabular.encoders import Encoder
from treetune.models.training.rows import TrainingData


class ReadableLearner(Learner[ReadableConfig]):
    explainer = ReadableExplainer

    def encoder(self) -> Encoder:
        return Unscaled()

    def build(self, structure: dict[str, Any]) -> ReadableTree:
        return ReadableTree(rules_from_json(structure), self.problem)

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        data = data.on_host()
        fitting = Fitting(self.problem, _within(self.config, self.problem, context.max_params), data, context)
        tree = fitting.best_tree()
        reached = torch.cat([tree.leaf_of(x) for x, _ in data.train.chunks()])
        tree.rules = replace(tree.rules, support=tuple(reached.bincount(minlength=tree.n_leaves).tolist()))
        return Fit(tree, fitting.metrics, {"growth.json": []})  # an ANT's, though it takes no such steps


def _within(config: ReadableConfig, problem: Problem, max_params: int | None) -> ReadableConfig:
    """With so few leaves, and if need be terms, that the largest tree has at most `max_params` parameters."""
    if max_params is None:
        return config
    a_split = config.split_features + 1
    n_terms = min(config.leaf_features, (max_params - a_split) // (2 * problem.n_outputs) - 1)
    if config.leaves == "constant" or not n_terms:
        config, n_terms = replace(config, leaves="constant"), 0
    n_leaves = (max_params + a_split) // (a_split + problem.n_outputs * (1 + n_terms))
    return replace(config, max_leaves=min(config.max_leaves, n_leaves), leaf_features=max(n_terms, 1))
