"""Builds and trains a TreeNet."""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from treetune.models.base.learner import Fit, FitContext, StagedLearner, Start
from treetune.models.settings.dense_layout import DenseLayout
from treetune.models.settings.derived_layout import with_derived
from treetune.models.tabular.derived.encoder import deriving
from treetune.models.tabular.dropout import QuickDropout
from treetune.models.tabular.embedding import TableEmbedding
from treetune.models.tabular.encoders import DenseEncoder
from treetune.models.tabular.monotone_embedding import MonotoneEmbedding, embedding_signs
from treetune.models.training.encoder import Encoder
from treetune.models.training.loop import train
from treetune.models.training.rows import TrainingData
from treetune.models.treenet.config import SPECIALISING_LOSSES, TreeNetConfig
from treetune.models.treenet.convolutional import trunk_and_heads
from treetune.models.treenet.explaining import TreeNetExplainer
from treetune.models.treenet.heads.wins import count_wins, dead_heads
from treetune.models.treenet.layers import Branches, SignedLinear, copy_first_head, hidden_signs
from treetune.models.treenet.network import Objective, TreeNet
from treetune.models.vision.image_encoding import ClassToken, FeatureEncoder, ImageEncoder, augmented
from treetune.models.vision.scratch_networks import Whitening

_SPECIALISING_RATE = 0.3
_TUNING_RATE = 0.1
_WHITENED_IMAGES = 500


class TreeNetLearner(StagedLearner[TreeNetConfig, TreeNet]):
    """The learner of TreeNets, on a table, on images or on a frozen backbone's features."""

    explainer = TreeNetExplainer

    def encoder(self) -> Encoder:
        if self.problem.image_shape is None:
            return deriving(self.problem, self.config, partial(DenseEncoder, exact_values=self.config.exact_values))
        if self.config.frozen is None:
            return ImageEncoder(self.problem, self.config)
        if self.config.tuned_stages:
            return FeatureEncoder()
        return FeatureEncoder(ClassToken() if self.config.frozen.class_token else nn.AdaptiveAvgPool2d(1))

    def build(self, structure: dict[str, Any], weights: bytes | None = None) -> TreeNet:
        config = self.config
        objective = Objective(config.loss, config.k, config.beta, config.warm_up)
        shape = tuple(structure.get("input_shape", ()))
        if self.problem.image_shape:
            trunk, heads = trunk_and_heads(config, self.problem, shape, weights)
            network = TreeNet(trunk, heads, config.heads, self.problem.task, objective)
            network.tuning_rate = _TUNING_RATE if config.frozen else 1.0
            network.mirrors_answers = config.mirror_answers and not config.frozen
        elif self.problem.is_constrained:
            network = self._monotone_network(objective)
        else:
            network = self._table_network(objective)
        network.wins = structure.get("wins", [])
        network.input_shape = shape
        return network

    @property
    def can_stack(self) -> bool:
        return super().can_stack and not self._trains_twice

    def start(self, data: TrainingData, context: FitContext) -> Start[TreeNet]:
        config = self.config
        network = self.build({"input_shape": data.train.input_shape}, context.backbone_weights)
        context.require_size(network)
        for layer in network.modules():
            if isinstance(layer, Whitening):
                layer.fit(data.train.fetch(torch.randperm(data.train.n)[:_WHITENED_IMAGES])[0])
        rows = data.train if config.frozen else augmented(data.train, config.augment)
        if config.diversity == "bagging":
            copy_first_head(network.heads)
        if config.diversity != "random_starts":
            rows = rows.with_column(draw_bags(rows.n, network.n_heads))
        data = TrainingData(rows, data.validation)
        if self._trains_twice:
            config = self._train_independently(network, data, context)
        return Start(network, data, config)

    def finish(self, start: Start[TreeNet]) -> Fit:
        network = start.tree
        validation = start.data.validation
        network.wins = count_wins(network, validation, self.problem.n_outputs)
        metrics: dict[str, float] = {"dead_heads": sum(dead_heads(network.wins))}
        return Fit(network, metrics, {"heads.json": self._describe_heads(network.wins, validation.n)})

    @property
    def _trains_twice(self) -> bool:
        return self.config.start == "trained" and self.config.loss in SPECIALISING_LOSSES

    def _table_network(self, objective: Objective) -> TreeNet:
        config = self.config
        problem = with_derived(self.problem, config)
        return TreeNet.dense(
            DenseLayout.of(problem).embedding_width(config),
            self.problem.n_outputs,
            n_heads=config.heads,
            depth=config.depth,
            share_depth=config.share_depth,
            width=config.width,
            dropout=config.dropout,
            activation=nn.ReLU if config.activation == "relu" else nn.SiLU,
            stem=partial(TableEmbedding, problem, config),
            task=self.problem.task,
            objective=objective,
        )

    def _monotone_network(self, objective: Objective) -> TreeNet:
        """Build the shape of `_table_network` from signed layers, so that each head is monotone."""
        config = self.config
        problem = with_derived(self.problem, config)
        stem = partial(MonotoneEmbedding, problem, config)
        trunk = nn.Sequential(stem()) if config.share_depth else nn.Sequential()
        heads = nn.Sequential() if config.share_depth else nn.Sequential(Branches(stem() for _ in range(config.heads)))
        signs = [embedding_signs(problem, config), *[hidden_signs(config.width)] * config.depth]
        for layer, (signs_in, signs_out) in enumerate(pairwise(signs)):
            is_shared = layer < config.share_depth
            linear = SignedLinear(1 if is_shared else config.heads, signs_in, signs_out)
            (trunk if is_shared else heads).extend([linear, nn.ReLU(), QuickDropout(config.dropout)])
        output_signs = torch.tensor([-1.0, 1.0]) if problem.task == "classification" else torch.ones(problem.n_outputs)
        heads.append(SignedLinear(config.heads, signs[-1], output_signs))
        return TreeNet(trunk, heads, config.heads, problem.task, objective)

    def _describe_heads(self, wins: list[list[int]], n_rows: int) -> list[dict[str, Any]]:
        classes = self.problem.outputs if self.problem.task == "classification" else ["all"]
        is_dead = dead_heads(wins)
        return [
            {
                "head": number,
                "dead": is_dead[number],
                "win_share": sum(head_wins) / n_rows,
                "wins": dict(zip(classes, head_wins, strict=True)),
            }
            for number, head_wins in enumerate(wins)
        ]

    def _train_independently(self, network: TreeNet, data: TrainingData, context: FitContext) -> TreeNetConfig:
        """Spend the warm-up on a whole training of independent heads, and return the config for the rest."""
        config = self.config
        specialising = replace(network.objective, warm_up=0.0)
        epochs = max(1, round(config.epochs * config.warm_up))
        network.objective = Objective()
        train(network, data, replace(config, epochs=epochs), context.deadline.share(config.warm_up))
        network.objective = specialising
        rate = config.learning_rate * _SPECIALISING_RATE
        return replace(config, epochs=max(1, config.epochs - epochs), learning_rate=rate)


def draw_bags(n_rows: int, n_heads: int) -> Tensor:
    """Count how often each row comes up in each head's `n_rows` draws with replacement, as [rows, heads]."""
    bags = [torch.randint(n_rows, (n_rows,)).bincount(minlength=n_rows) for _ in range(n_heads)]
    return torch.stack(bags, 1).float()
