"""Trains the root, grows the tree, then refines all of it."""

import time
from dataclasses import replace
from typing import Any

from treetune.models.ant.candidates import growth_rows
from treetune.models.ant.config import ANTConfig
from treetune.models.ant.explaining import ANTExplainer
from treetune.models.ant.growth import Growth
from treetune.models.ant.leaves import describe_leaves, prune_unreached, routed_targets, routing_metrics
from treetune.models.ant.parts import Parts
from treetune.models.ant.tree import ANT
from treetune.models.base.learner import Fit, FitContext, Learner
from treetune.models.tabular.encoders import DenseEncoder, Encoder
from treetune.models.training.loop import evaluate, train
from treetune.models.training.rows import Rows, TrainingData
from treetune.models.vision.image_encoding import ImageEncoder, augmented

_ROOT_SHARE_OF_GROWTH = 0.2
_ROUTED_ROWS = 10_000
_LEAST_ROUTED_ROWS = 256
_ROUTING_SHARE = 0.05


class ANTLearner(Learner[ANTConfig]):
    explainer = ANTExplainer

    def encoder(self) -> Encoder:
        if self.problem.image_shape:
            return ImageEncoder(self.problem, self.config)
        return DenseEncoder(self.problem, self.config.exact_values)

    def build(self, structure: dict[str, Any]) -> ANT:
        return Parts(self.config, self.problem).tree(structure)

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        config = self.config
        tree = self.build({"edge": [] if config.transformer == "none" else [config.width] * config.root_depth})
        context.require_size(tree)

        growth_ends = context.deadline.share(config.growth_share)
        sample = TrainingData(growth_rows(data.train, config), data.validation)
        root_ends = growth_ends.share(_ROOT_SHARE_OF_GROWTH)
        root_loss = train(tree, sample, config.growth_training, root_ends, patience=config.patience)
        seconds_a_row = _seconds_a_row(tree, data.validation)
        started = time.time()
        growth = Growth(tree, root_loss, Parts(config, self.problem), data, context, growth_ends)
        growth.run(frozen_pass_seconds=seconds_a_row * (sample.train.n + data.validation.n))
        context.artifacts["growth.json"] = growth.steps
        metrics = {
            "growth_seconds": time.time() - started,
            "root_val_loss": root_loss,
            "grown_val_loss": growth.val_loss,
        }
        metrics |= routing_metrics(tree, data.validation, "grown")

        affordable = _ROUTING_SHARE * context.deadline.seconds_left / seconds_a_row
        routed_rows = data.train.sample(int(min(max(affordable, _LEAST_ROUTED_ROWS), _ROUTED_ROWS)))
        context = replace(context, rows_to_score=context.rows_to_score + routed_rows.n + data.validation.n)
        refining = TrainingData(augmented(data.train, config.augment), data.validation)
        val_loss = context.train(tree, refining, config, may_keep_start=True)

        routed, n_grown = routed_targets(tree, routed_rows), tree.n_leaves
        tree, val_loss = prune_unreached(tree, routed, data.validation, val_loss)
        leaves = describe_leaves(tree, routed, self.problem)
        metrics |= routing_metrics(tree, data.validation, "refined")
        metrics |= {
            "refined_val_loss": val_loss,
            "pruned_leaves": n_grown - tree.n_leaves,
            "single_path_params": sum(leaf["traffic"] * leaf["params"] for leaf in leaves),
        }
        return Fit(tree, metrics, {"leaves.json": leaves})


def _seconds_a_row(tree: ANT, rows: Rows) -> float:
    sample, started = rows.sample(rows.chunk_size), time.perf_counter()
    evaluate(tree, sample)
    return (time.perf_counter() - started) / sample.n
