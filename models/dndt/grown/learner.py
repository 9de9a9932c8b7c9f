"""Grows a forest of DNDTs."""

import math
import statistics
from typing import Any

import torch

from treetune.models.base.learner import Fit, FitContext, Learner
from treetune.models.base.precedent import Precedent
from treetune.models.dndt.config import DNDTConfig
from treetune.models.dndt.grown.encoder import CutEncoder
from treetune.models.dndt.grown.explaining import GrownExplainer
from treetune.models.dndt.grown.forest import GrownForest
from treetune.models.dndt.monotone import LeafOrder
from treetune.models.tabular.derived.encoder import deriving
from treetune.models.training.encoder import Encoder
from treetune.models.training.rows import Rows, TrainingData

_GROWING_TIME = 0.9  # the rest is for reading the trees, and for scoring
_MORE_TREES_FOR_ALL_ROWS = 1.15


class GrownLearner(Learner[DNDTConfig]):
    """The learner of a forest whose trees are added one at a time, each fitted to what the others have left."""

    explainer = GrownExplainer

    def encoder(self) -> Encoder:
        return deriving(self.problem, self.config, CutEncoder)

    def build(self, structure: dict[str, Any]) -> GrownForest:
        return GrownForest(task=self.problem.task, **structure)

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        return self._grow(data.train, data.validation, self.config.rounds, self.config.shrinkage, context)

    def refit(self, data: TrainingData, precedent: Precedent, context: FitContext) -> Fit:
        """Grow as far as the folds' forests did, and a little further for the further rows."""
        shrinkage = statistics.fmean(forest["shrinkage"] for forest in precedent.structures)
        distance = statistics.fmean(forest["n_trees"] * forest["shrinkage"] for forest in precedent.structures)
        rounds = math.ceil(_MORE_TREES_FOR_ALL_ROWS * distance / shrinkage)
        return self._grow(data.train, None, rounds, shrinkage, context)

    def _grow(self, train: Rows, validation: Rows | None, rounds: int, shrinkage: float, context: FitContext) -> Fit:
        from treetune.models.dndt.grown.boosting import Booster, Pace  # a model that only predicts needs no CatBoost

        config = self.config
        if context.max_params is not None:
            n_scores = config.n_leaf_scores(self.problem)
            rounds = min(rounds, (context.max_params - n_scores) // (2**config.depth * n_scores + config.depth))
        booster = Booster(
            config, self.problem, train.as_examples(), None if validation is None else validation.as_examples()
        )
        forest = booster.grow(Pace(rounds, shrinkage), context.deadline.share(_GROWING_TIME))
        if self.problem.is_constrained:
            self._keep_order(forest)
        metrics = {"grown_trees": forest.n_trees, "distinct_cuts": len(forest.cuts), "shrinkage": forest.shrinkage}
        return Fit(forest, metrics, curve=tuple(booster.curve))

    @torch.no_grad()
    def _keep_order(self, forest: GrownForest) -> None:
        """Make each tree monotone by our own construction, whatever the library has left."""
        signs = torch.zeros(max(int(forest.inputs.max()) + 1, len(self.problem.features)))
        signs[: len(self.problem.features)] = torch.tensor([feature.monotone for feature in self.problem.features])
        highest_bit_first = signs[forest.inputs[forest.questions]].flip(0).T
        order = LeafOrder(highest_bit_first, [1] * len(forest.questions), "regression")
        forest.weight.copy_(order(forest.weight))
