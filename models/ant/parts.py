"""The routers, transformers and solvers that a config asks for."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from treetune.inputs.problem import Problem
from treetune.models.ant.config import NEED_IMAGES, SOLVER_WIDTH, ANTConfig
from treetune.models.ant.tree import ANT, Fork, Node
from treetune.models.tabular.embedding import TableEmbedding
from treetune.models.vision.layers import GlobalMean, Shape, convolution, shape_after

_LEAST_SIDE = 3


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


@dataclass(frozen=True)
class Parts:
    config: ANTConfig
    problem: Problem

    def tree(self, structure: dict[str, Any]) -> ANT:
        stem = None if self.problem.image_shape else TableEmbedding(self.problem, self.config)
        shape = self.config.input_shape(self.problem) if stem is None else (stem.d_out,)
        return ANT(
            self._node(structure, shape, n_before=0), self.problem.task, stem=stem, gaussian=self.config.gaussian
        )

    def _node(self, structure: dict[str, Any], shape: Shape, n_before: int) -> Node:
        edge = []
        for width in structure["edge"]:
            edge.append(self.transformer(shape, width, n_before))
            shape, n_before = shape_after(edge[-1], shape), n_before + 1
        if "router" not in structure:
            return Node(self.solver(shape), edge)
        left, right = (self._node(structure[side], shape, n_before) for side in ("left", "right"))
        return Node(Fork(self.router(shape, structure["router"]), left, right), edge)

    def can_deepen(self, shape: Shape) -> bool:
        return self.config.transformer != "none" and min(shape[1:], default=_LEAST_SIDE) >= _LEAST_SIDE

    def transformer(self, shape: Shape, width: int, n_before: int) -> Part:
        """`n_before` counts the transformers between the root and this one."""
        config, dropout = self.config, nn.Dropout(self.config.dropout)
        if config.transformer in NEED_IMAGES:
            return Part(width, *self._convolutions(shape, width, n_before))
        d_in = math.prod(shape)
        if config.transformer == "residual" and n_before:
            return Part(width, Residual(nn.Linear(d_in, width), nn.SiLU(), dropout, nn.Linear(width, d_in)))
        activation = nn.Tanh() if config.transformer == "tanh" else nn.SiLU()
        return Part(width, nn.Flatten(), nn.Linear(d_in, width), activation, dropout)

    def _convolutions(self, shape: Shape, width: int, n_before: int) -> list[nn.Module]:
        config, (channels, *sides) = self.config, shape
        side = min(sides)

        def conv(d_in: int, kernel: int, padding: int) -> list[nn.Module]:
            layer = convolution(d_in, width, kernel, padding, bias=not config.batch_norm)
            return [layer, nn.BatchNorm2d(width)] if config.batch_norm else [layer]

        if config.transformer == "conv":
            kernel = min(config.kernel, side)
            layers, side = conv(channels, kernel, 0), side - kernel + 1
        elif config.transformer == "double_conv":
            same = config.kernel // 2
            layers = [*conv(channels, config.kernel, same), nn.ReLU(), *conv(width, config.kernel, same)]
        elif n_before:
            narrow, middle = convolution(channels, width, 1, bias=False), convolution(width, width, 3, 1, bias=False)
            layers = [Residual(narrow, nn.ReLU(), middle, nn.ReLU(), convolution(width, channels, 1, bias=False))]
        else:  # a bottleneck keeps its input's channels, so the first must widen the image
            layers = conv(channels, 3, 1)
        # ReLU and max-pooling commute, and this order leaves ReLU a quarter of the work.
        return [*layers, *([nn.MaxPool2d(2)] if config.pools(n_before) and side >= 2 else []), nn.ReLU()]

    def router(self, shape: Shape, width: int) -> Part:
        kind, d = self.config.router, max(1, round(width * self.config.router_share))
        if kind == "linear":
            return Part(width, nn.Flatten(), nn.Linear(math.prod(shape), 1))
        if kind == "mlp":
            return Part(width, nn.Flatten(), nn.Linear(math.prod(shape), d), nn.Tanh(), nn.Linear(d, 1))
        (channels, *sides), kernel = shape, self.config.kernel
        if kind == "gap":
            return Part(width, GlobalMean(), *self._two_layers(channels))
        if kind == "double_conv":
            first, second = (convolution(d_in, d, kernel, kernel // 2) for d_in in (channels, d))
            return Part(width, first, nn.ReLU(), second, nn.ReLU(), GlobalMean(), nn.Linear(d, 1))
        end = self._two_layers(d) if kind == "conv_mlp" else [nn.Linear(d, 1)]
        return Part(width, convolution(channels, d, min(kernel, *sides)), nn.ReLU(), GlobalMean(), *end)

    def _two_layers(self, d_in: int) -> list[nn.Module]:
        hidden = d_in // 2 + 1
        return [nn.Linear(d_in, hidden), nn.ReLU(), nn.Dropout(self.config.dropout), nn.Linear(hidden, 1)]

    def solver(self, shape: Shape) -> nn.Module:
        n_outputs = self.problem.n_outputs
        dropout = nn.Dropout(self.config.dropout if len(shape) > 1 else 0.0)  # dense transformers end in their own
        if self.config.solver == "gap" and len(shape) > 1:
            return nn.Sequential(GlobalMean(), dropout, nn.Linear(shape[0], n_outputs))
        if self.config.solver == "mlp":
            hidden = nn.Linear(math.prod(shape), SOLVER_WIDTH)
            return nn.Sequential(nn.Flatten(), hidden, nn.ReLU(), dropout, nn.Linear(SOLVER_WIDTH, n_outputs))
        return nn.Sequential(nn.Flatten(), dropout, nn.Linear(math.prod(shape), n_outputs))
