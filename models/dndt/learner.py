"""Builds and trains a DNDT or a forest of them."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from treetune.inputs.preparing.relevance import relevance
from treetune.models.base.learner import Fit, FitContext, Learner
from treetune.models.dndt.binning import SoftBinning
from treetune.models.dndt.explaining import DNDTExplainer
from treetune.models.dndt.family import DNDTConfig
from treetune.models.dndt.trees import DNDT, BinnedTrees, JointForest, VotingForest
from treetune.models.dndt.usage import column_usage
from treetune.models.tabular.encoders import RankEncoder
from treetune.models.training.rows import TrainingData

_SAMPLE_ROWS = 4096


class DNDTLearner(Learner[DNDTConfig]):
    explainer = DNDTExplainer

    def encoder(self) -> RankEncoder:
        return RankEncoder(self.problem)

    def build(self, structure: dict[str, Any]) -> BinnedTrees:
        config, problem = self.config, self.problem
        n_cuts, final = config.tree_cuts(problem), config.temperature * config.anneal
        if config.mode == "tree":
            return DNDT(
                n_cuts,
                problem.n_outputs,
                task=problem.task,
                temperature=config.temperature,
                final_temperature=final,
                gumbel=config.gumbel,
            )
        joint = config.mode == "joint"
        binning = SoftBinning(
            n_cuts, config.temperature, n_trees=config.trees, gumbel=config.gumbel, learn_sharpness=joint
        )
        forest = JointForest if joint else VotingForest
        return forest(torch.tensor(structure["columns"]), binning, problem.n_outputs, problem.task, final)

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        x, y = (part.cpu() for part in data.train.fetch(torch.randperm(data.train.n)[:_SAMPLE_ROWS]))
        trees = self.build({} if self.config.mode == "tree" else {"columns": self._draw_columns(x, y).tolist()})
        context.require_size(trees)
        self._start_from_data(trees, y)
        context.train(trees, data, self.config)

        usage = column_usage(trees, data.train, len(self.problem.features))
        n_active = sum(column.active_cuts for column in usage)
        metrics = {
            "active_cuts": n_active,
            "active_cut_share": n_active / sum(column.cuts for column in usage),
            "active_columns": sum(column.active_cuts > 0 for column in usage),
        }
        named = [{"column": f.name, **asdict(u)} for f, u in zip(self.problem.features, usage, strict=True)]
        return Fit(trees, metrics, {"importance.json": sorted(named, key=lambda row: -row["importance"])})

    def _draw_columns(self, x: Tensor, y: Tensor) -> Tensor:
        """The paper draws evenly. A joint forest's trees are small, so they lean towards relevant columns."""
        odds = torch.ones(x.shape[1])
        if self.config.mode == "joint":
            strength = torch.from_numpy(relevance(x.numpy(), y.numpy(), [False] * x.shape[1])).sqrt()
            odds = strength + 0.5 * strength.mean() + 1e-6
        n_inputs = len(self.config.tree_cuts(self.problem))
        return torch.multinomial(odds.expand(self.config.trees, -1), n_inputs)

    @torch.no_grad()
    def _start_from_data(self, trees: BinnedTrees, y: Tensor) -> None:
        joint = self.config.mode == "joint"
        if joint:
            trees.binning.cuts.uniform_(0.05, 0.95)
        if self.problem.task == "classification":
            # A leaf that no training row reaches then predicts the classes' frequencies.
            prior = (y.bincount(minlength=self.problem.n_outputs) + 1.0).log()
            trees.weight.add_((prior - prior.mean()) / (self.config.trees**0.5 if joint else 1))
