"""Builds and trains a TreeNet."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from treetune.models.dense_layout import DenseLayout
from treetune.models.embedding import TableEmbedding
from treetune.models.encoders import DenseEncoder, Encoder
from treetune.models.learner import Fit, FitContext, Learner
from treetune.models.neural_tree import row_losses
from treetune.models.rows import Rows, TrainingData
from treetune.models.treenet.family import TreeNetConfig
from treetune.models.treenet.layers import copy_first_head
from treetune.models.treenet.network import Objective, TreeNet


class TreeNetLearner(Learner[TreeNetConfig]):
    def encoder(self) -> Encoder:
        return DenseEncoder(self.problem)

    def build(self, structure: dict[str, Any]) -> TreeNet:
        config = self.config
        stem = partial(TableEmbedding, self.problem, config)
        return TreeNet.dense(
            DenseLayout.of(self.problem).embedding_width(config),
            self.problem.n_outputs,
            n_heads=config.heads,
            depth=config.depth,
            share_depth=config.share_depth,
            width=config.width,
            dropout=config.dropout,
            stem=stem,
            task=self.problem.task,
            objective=Objective(config.loss, config.k, config.beta, config.warm_up),
        )

    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        network = self.build({})
        context.require_size(network)
        if self.config.diversity == "bagging":
            copy_first_head(network.heads)
        if self.config.diversity != "random_starts":
            data = TrainingData(data.train.with_column(draw_bags(data.train.n, network.n_heads)), data.validation)
        context.train(network, data, self.config)
        return Fit(network, {"least_win_share": float(_win_shares(network, data.validation).min())})


def draw_bags(n_rows: int, n_heads: int) -> Tensor:
    """[rows, heads]: how often each row comes up in each head's `n_rows` draws with replacement."""
    bags = [torch.randint(n_rows, (n_rows,)).bincount(minlength=n_rows) for _ in range(n_heads)]
    return torch.stack(bags, 1).float()


@torch.no_grad()
def _win_shares(network: TreeNet, rows: Rows) -> Tensor:
    wins = [row_losses(network.head_outputs(x), y, network.task).argmin(0) for x, y in rows.chunks()]
    return torch.cat(wins).bincount(minlength=network.n_heads) / rows.n
