"""The routers, transformers and solvers that a config asks for."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from treetune.inputs.problem import Problem
from treetune.models.ant.config import ANTConfig
from treetune.models.ant.tree import ANT, Fork, Node
from treetune.models.embedding import TableEmbedding

Shape = tuple[int, ...]
"""Of one row's features."""


class Part(nn.Module):
    """Layers that remember their width: with the config, that is enough to build them again."""

    def __init__(self, width: int, *layers: nn.Module) -> None:
        super().__init__()
        self.width, self.layers = width, nn.Sequential(*layers)

    def forward(self, h: Tensor) -> Tensor:
        output: Tensor = self.layers(h)
        return output


class Residual(nn.Module):
    """Starts as the identity, so a deepened leaf starts as good as it was."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)
        for parameter in layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, h: Tensor) -> Tensor:
        change: Tensor = self.branch(h)
        return h + change


@torch.no_grad()
def shape_after(module: nn.Module, shape: Shape) -> Shape:
    was_training = module.training
    output = module.eval()(torch.zeros(1, *shape))
    module.train(was_training)
    return tuple(output.shape[1:])


@dataclass(frozen=True)
class Parts:
    config: ANTConfig
    problem: Problem

    def tree(self, structure: dict[str, Any]) -> ANT:
        stem = TableEmbedding(self.problem, self.config)
        root = self._node(structure, (stem.d_out,), n_before=0)
        return ANT(root, self.problem.task, stem=stem, gaussian=self.config.gaussian)

    def _node(self, structure: dict[str, Any], shape: Shape, n_before: int) -> Node:
        edge = []
        for width in structure["edge"]:
            edge.append(self.transformer(shape, width, n_before))
            shape, n_before = shape_after(edge[-1], shape), n_before + 1
        if "router" not in structure:
            return Node(self.solver(shape), edge)
        left, right = (self._node(structure[side], shape, n_before) for side in ("left", "right"))
        return Node(Fork(self.router(shape, structure["router"]), left, right), edge)

    def transformer(self, shape: Shape, width: int, n_before: int) -> Part:
        """`n_before` counts the transformers between the root and this one."""
        kind, d_in, dropout = self.config.transformer, shape[0], nn.Dropout(self.config.dropout)
        if kind == "residual" and n_before:
            return Part(width, Residual(nn.Linear(d_in, width), nn.SiLU(), dropout, nn.Linear(width, d_in)))
        return Part(width, nn.Linear(d_in, width), nn.Tanh() if kind == "tanh" else nn.SiLU(), dropout)

    def router(self, shape: Shape, width: int) -> Part:
        if self.config.router == "linear":
            return Part(width, nn.Linear(shape[0], 1))
        return Part(width, nn.Linear(shape[0], width), nn.Tanh(), nn.Linear(width, 1))

    def solver(self, shape: Shape) -> nn.Module:
        d_in, n_outputs = math.prod(shape), self.problem.n_outputs
        if self.config.solver == "mlp":
            return nn.Sequential(nn.Linear(d_in, 128), nn.ReLU(), nn.Linear(128, n_outputs))
        return nn.Linear(d_in, n_outputs)
