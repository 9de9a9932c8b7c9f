"""Builds and trains a DNDT or a forest of them."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from treetune.inputs.preparing.relevance import relevance
from treetune.models.base.learner import Fit, FitContext, StagedLearner, Start
from treetune.models.dndt.binning import SoftBinning
from treetune.models.dndt.config import DNDTConfig
from treetune.models.dndt.explaining import DNDTExplainer
from treetune.models.dndt.monotone import LeafOrder
from treetune.models.dndt.trees import DNDT, BinnedTrees, JointForest, VotingForest
from treetune.models.dndt.usage import ColumnUsage, column_usage
from treetune.models.tabular.encoders import RankEncoder
from treetune.models.training.rows import TrainingData

_SAMPLE_ROWS = 4096


class DNDTLearner(StagedLearner[DNDTConfig, BinnedTrees]):
    """The learner of one tree or a forest, whose cuts and leaves train together on the columns' ranks."""

    explainer = DNDTExplainer

    def encoder(self) -> RankEncoder:
        return RankEncoder(self.problem)

    def build(self, structure: dict[str, Any]) -> BinnedTrees:
        config = self.config
        problem = self.problem
        n_cuts = config.tree_cuts(problem)
        final_temperature = config.temperature * config.anneal
        if config.mode == "tree":
            return DNDT(
                n_cuts,
                problem.n_outputs,
                task=problem.task,
                temperature=config.temperature,
                final_temperature=final_temperature,
                gumbel=config.gumbel,
            )
        is_joint = config.mode == "joint"
        binning = SoftBinning(
            n_cuts, config.temperature, n_trees=config.trees, gumbel=config.gumbel, learn_sharpness=is_joint
        )
        forest_type = JointForest if is_joint else VotingForest
        columns = torch.tensor(structure["columns"])
        return forest_type(columns, binning, problem.n_outputs, problem.task, final_temperature)

    def start(self, data: TrainingData, context: FitContext) -> Start[BinnedTrees]:
        x, y = data.train.fetch(torch.randperm(data.train.n)[:_SAMPLE_ROWS])
        structure = {}
        if self.config.mode != "tree":
            structure["columns"] = self._draw_columns(x.cpu(), y.cpu()).tolist()
        trees = self.build(structure)
        context.require_size(trees)
        self._initialise(trees, y.cpu())
        if self.problem.is_constrained:
            signs = torch.tensor([feature.monotone for feature in self.problem.features])
            trees.leaf_order = LeafOrder(signs[trees.columns], trees.binning.n_cuts, self.problem.task)
        return Start(trees, data, self.config)

    def finish(self, start: Start[BinnedTrees]) -> Fit:
        usage = column_usage(start.tree, start.data.train, len(self.problem.features))
        return Fit(start.tree, _usage_metrics(usage), {"importance.json": self._by_importance(usage)})

    def _draw_columns(self, x: Tensor, y: Tensor) -> Tensor:
        """Draw the columns that each tree of a forest reads, [trees, inputs].

        The paper draws evenly. A joint forest's trees are small, so they lean towards relevant columns.
        """
        n_columns = x.shape[1]
        odds = torch.ones(n_columns)
        if self.config.mode == "joint":
            strength = torch.from_numpy(relevance(x.numpy(), y.numpy(), [False] * n_columns)).sqrt()
            odds = strength + 0.5 * strength.mean() + 1e-6
        n_inputs = len(self.config.tree_cuts(self.problem))
        return torch.multinomial(odds.expand(self.config.trees, -1), n_inputs)

    @torch.no_grad()
    def _initialise(self, trees: BinnedTrees, y: Tensor) -> None:
        """Scatter a joint forest's cuts, and start a classifier's leaves at the classes' frequencies."""
        is_joint = self.config.mode == "joint"
        if is_joint:
            trees.binning.cuts.uniform_(0.05, 0.95)
        if self.problem.task == "classification":
            # A leaf that no training row reaches keeps this answer.
            log_prior = (y.bincount(minlength=self.problem.n_outputs) + 1.0).log()
            forest_gain = self.config.trees**0.5 if is_joint else 1
            trees.weight.add_((log_prior - log_prior.mean()) / forest_gain)

    def _by_importance(self, usage: list[ColumnUsage]) -> list[dict[str, Any]]:
        """Write the document importance.json."""
        features = self.problem.features
        rows = [{"column": feature.name, **asdict(used)} for feature, used in zip(features, usage, strict=True)]
        return sorted(rows, key=lambda row: -row["importance"])


def _usage_metrics(usage: list[ColumnUsage]) -> dict[str, float]:
    n_active = sum(column.active_cuts for column in usage)
    return {
        "active_cuts": n_active,
        "active_cut_share": n_active / sum(column.cuts for column in usage),
        "active_columns": sum(column.active_cuts > 0 for column in usage),
    }
