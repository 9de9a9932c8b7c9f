"""Trains the root, grows the tree, then refines all of it."""

import math
import time
from dataclasses import replace
from functools import partial
from typing import Any

from treetune.models.ant.config import ANTConfig
from treetune.models.ant.explaining import ANTExplainer
from treetune.models.ant.learning.candidates import growth_rows
from treetune.models.ant.learning.growth import Growth
from treetune.models.ant.learning.leaves import describe_leaves, prune_unreached, routed_targets, routing_metrics
from treetune.models.ant.parts import Parts
from treetune.models.ant.tree import ANT
from treetune.models.base.learner import Fit, FitContext, Learner
from treetune.models.base.precedent import Precedent
from treetune.models.tabular.derived.encoder import deriving
from treetune.models.tabular.encoders import DenseEncoder
from treetune.models.training.encoder import Encoder
from treetune.models.training.loop import evaluate, train
from treetune.models.training.rows import Rows, TrainingData
from treetune.models.vision.image_encoding import ImageEncoder, augmented

_ROOT_SHARE_OF_GROWTH = 0.2
_MOST_ROUTED_ROWS = 10_000
_LEAST_ROUTED_ROWS = 256
_ROUTING_SHARE = 0.05


class ANTLearner(Learner[ANTConfig]):
    """The learner of an ANT, which finds the tree's shape as it trains."""

    explainer = ANTExplainer

    def encoder(self) -> Encoder:
        if self.problem.image_shape:
            return ImageEncoder(self.problem, self.config)
        return deriving(self.problem, self.config, partial(DenseEncoder, exact_values=self.config.exact_values))

    def build(self, structure: dict[str, Any]) -> ANT:
        return Parts(self.config, self.problem).tree(structure)

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        """Train the root and grow the tree within `growth_share` of the time, and refine it in the rest."""
        config = self.config
        tree = self.build({"edge": config.root_widths})
        context.require_size(tree)

        growth_deadline = context.deadline.share(config.growth_share)
        root_deadline = growth_deadline.share(_ROOT_SHARE_OF_GROWTH)
        sample = TrainingData(growth_rows(data.train, config), data.validation)
        root_loss = train(tree, sample, config.growth_training, root_deadline, patience=config.patience)
        seconds_per_row = _seconds_per_row(tree, data.validation)

        started = time.time()
        growth = Growth(tree, root_loss, Parts(config, self.problem), data, context, growth_deadline)
        growth.run(frozen_pass_seconds=seconds_per_row * (sample.train.n + data.validation.n))
        context.artifacts["growth.json"] = growth.steps
        metrics = {
            "growth_seconds": time.time() - started,
            "root_val_loss": root_loss,
            "grown_val_loss": growth.val_loss,
            **routing_metrics(tree, data.validation, "grown"),
        }

        refined = self._refine(tree, data, context, seconds_per_row)
        return replace(refined, metrics=metrics | refined.metrics)

    def refit(self, data: TrainingData, precedent: Precedent, context: FitContext) -> Fit:
        """Train the first fold's shape from new weights, for the epochs of its root and those of its refinement."""
        return self._train_shape(precedent.structures[0], math.ceil(precedent.epochs), data, context)

    def fit_like(self, structure: dict[str, Any], data: TrainingData, context: FitContext) -> Fit:
        """Train a grown shape from new weights, with no growth."""
        context.artifacts["growth.json"] = []
        return self._train_shape(structure, self.config.epochs, data, context)

    def _train_shape(self, structure: dict[str, Any], epochs: int, data: TrainingData, context: FitContext) -> Fit:
        tree = self.build(structure).to(data.device.where)
        config = replace(self.config, epochs=self.config.growth_epochs + epochs)
        return ANTLearner(config, self.problem)._refine(tree, data, context, _seconds_per_row(tree, data.validation))

    def _refine(self, tree: ANT, data: TrainingData, context: FitContext, seconds_per_row: float) -> Fit:
        """Train the whole tree, and remove the leaves that no training row then reaches."""
        affordable_rows = _ROUTING_SHARE * context.deadline.seconds_left / seconds_per_row
        rows_to_route = data.train.sample(int(min(max(affordable_rows, _LEAST_ROUTED_ROWS), _MOST_ROUTED_ROWS)))
        context = replace(context, rows_to_score=context.rows_to_score + rows_to_route.n + data.validation.n)
        training = TrainingData(augmented(data.train, self.config.augment), data.validation)
        val_loss = context.train(tree, training, self.config, may_keep_start=True)

        n_grown = tree.n_leaves
        routed = routed_targets(tree, rows_to_route)
        tree, val_loss = prune_unreached(tree, routed, data.validation, val_loss)
        leaves = describe_leaves(tree, routed, self.problem)
        metrics = {
            **routing_metrics(tree, data.validation, "refined"),
            "refined_val_loss": val_loss,
            "pruned_leaves": n_grown - tree.n_leaves,
            "single_path_params": sum(leaf["traffic"] * leaf["params"] for leaf in leaves),
        }
        return Fit(tree, metrics, {"leaves.json": leaves})


def _seconds_per_row(tree: ANT, rows: Rows) -> float:
    """Time a pass without gradients over one chunk of `rows`."""
    sample = rows.sample(rows.chunk_size)
    started = time.perf_counter()
    evaluate(tree, sample)
    return (time.perf_counter() - started) / sample.n
