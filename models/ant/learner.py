"""Trains the root, grows the tree, then refines all of it."""

from dataclasses import replace
from functools import partial
from typing import Any

from treetune.models.ant.candidates import growth_rows
from treetune.models.ant.config import ANTConfig
from treetune.models.ant.growth import Growth
from treetune.models.ant.parts import Parts
from treetune.models.ant.tree import ANT
from treetune.models.encoders import DenseEncoder, Encoder
from treetune.models.learner import Fit, FitContext, Learner
from treetune.models.rows import TrainingData
from treetune.models.training import train

_ROOT_SHARE_OF_GROWTH = 0.2


class ANTLearner(Learner[ANTConfig]):
    def encoder(self) -> Encoder:
        return DenseEncoder(self.problem)

    def build(self, structure: dict[str, Any]) -> ANT:
        return Parts(self.config, self.problem).tree(structure)

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        config = self.config
        tree = self.build({"edge": [] if config.transformer == "none" else [config.width] * config.root_depth})
        context.require_size(tree)

        growth_ends = context.deadline.share(config.growth_share)
        sample = replace(data, train=growth_rows(data.train, config))
        root_ends = growth_ends.share(_ROOT_SHARE_OF_GROWTH)
        root_loss = train(tree, sample, config.growth_training, root_ends, patience=config.patience)
        growth = Growth(tree, root_loss, Parts(config, self.problem), data, context, growth_ends)
        growth.run()

        observe = partial(context.observe, tree)
        refined_loss = train(tree, data, config, context.deadline, may_keep_start=True, observe=observe)
        metrics = {
            "root_val_loss": root_loss,
            "grown_val_loss": growth.val_loss,
            "refined_val_loss": refined_loss,
        }
        return Fit(tree, metrics, {"growth.json": growth.steps})
