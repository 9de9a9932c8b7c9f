"""The routers, transformers and solvers that a config asks for."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from treetune.inputs.problem import Problem
from treetune.models.ant.config import NEED_IMAGES, SOLVER_WIDTH, ANTConfig
from treetune.models.ant.tree import ANT, Fork, Node
from treetune.models.settings.derived_layout import with_derived
from treetune.models.tabular.dropout import QuickDropout
from treetune.models.tabular.embedding import TableEmbedding
from treetune.models.vision.layers import GlobalMean, Shape, convolution, shape_after

_LEAST_SIDE = 3


class Part(nn.Module):
    """Layers that remember their width: with the config, that is enough to build them again."""

    def __init__(self, width: int, *layers: nn.Module) -> None:
        super().__init__()
        self.width = width
        self.layers = nn.Sequential(*layers)

    def forward(self, h: Tensor) -> Tensor:
        """Run the layers in order."""
        output: Tensor = self.layers(h)
        return output


class Residual(nn.Module):
    """Layers whose output is added to their input. They first give 0, so a deepened leaf starts as good as it was."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)
        for parameter in layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, h: Tensor) -> Tensor:
        """Add the layers' output to `h`."""
        change: Tensor = self.branch(h)
        return h + change


@dataclass(frozen=True)
class Parts:
    """The maker of an ANT's untrained modules. A `shape` is that of one row's features where a module sits."""

    config: ANTConfig
    problem: Problem

    def tree(self, structure: dict[str, Any]) -> ANT:
        """Build a whole tree, of which `structure` is the `ANT.structure()`."""
        if self.problem.image_shape:
            stem = None
            shape: Shape = self.config.input_shape(self.problem)
        else:
            stem = TableEmbedding(with_derived(self.problem, self.config), self.config)
            shape = (stem.d_out,)
        root = self._node(structure, shape, n_before=0)
        return ANT(root, self.problem.task, stem=stem, gaussian=self.config.gaussian)

    def can_deepen(self, shape: Shape) -> bool:
        """Say whether a leaf can take another transformer. A small feature map cannot."""
        return self.config.transformer != "none" and all(side >= _LEAST_SIDE for side in shape[1:])

    def transformer(self, shape: Shape, width: int, n_before: int) -> Part:
        """Build a transformer. `n_before` counts those between the root and this one."""
        kind = self.config.transformer
        if kind in NEED_IMAGES:
            return Part(width, *self._convolutional_transformer(shape, width, n_before))
        d_in = math.prod(shape)
        dropout = QuickDropout(self.config.dropout)
        if kind == "residual" and n_before:
            return Part(width, Residual(nn.Linear(d_in, width), nn.SiLU(), dropout, nn.Linear(width, d_in)))
        activation = nn.Tanh() if kind == "tanh" else nn.SiLU()
        return Part(width, nn.Flatten(), nn.Linear(d_in, width), activation, dropout)

    def router(self, shape: Shape, width: int) -> Part:
        """Build a router, whose hidden layers have the config's share of `width`."""
        kind = self.config.router
        d_hidden = max(1, round(width * self.config.router_share))
        if kind == "linear":
            return Part(width, nn.Flatten(), nn.Linear(math.prod(shape), 1))
        if kind == "mlp":
            return Part(width, nn.Flatten(), nn.Linear(math.prod(shape), d_hidden), nn.Tanh(), nn.Linear(d_hidden, 1))
        return Part(width, *self._image_router(shape, d_hidden))

    def solver(self, shape: Shape) -> nn.Module:
        """Build a solver."""
        n_outputs = self.problem.n_outputs
        is_map = len(shape) > 1
        dropout = nn.Dropout(self.config.dropout if is_map else 0.0)  # dense transformers end in their own
        if self.config.solver == "gap" and is_map:
            return nn.Sequential(GlobalMean(), dropout, nn.Linear(shape[0], n_outputs))
        if self.config.solver == "mlp":
            hidden = nn.Linear(math.prod(shape), SOLVER_WIDTH)
            return nn.Sequential(nn.Flatten(), hidden, nn.ReLU(), dropout, nn.Linear(SOLVER_WIDTH, n_outputs))
        return nn.Sequential(nn.Flatten(), dropout, nn.Linear(math.prod(shape), n_outputs))

    def _node(self, structure: dict[str, Any], shape: Shape, n_before: int) -> Node:
        edge = []
        for width in structure["edge"]:
            transformer = self.transformer(shape, width, n_before)
            edge.append(transformer)
            shape = shape_after(transformer, shape)
            n_before += 1
        if "router" not in structure:
            return Node(self.solver(shape), edge)
        left = self._node(structure["left"], shape, n_before)
        right = self._node(structure["right"], shape, n_before)
        return Node(Fork(self.router(shape, structure["router"]), left, right), edge)

    def _convolutional_transformer(self, shape: Shape, width: int, n_before: int) -> list[nn.Module]:
        config = self.config
        channels, *sides = shape
        side = min(sides)
        if config.transformer == "conv":
            kernel = min(config.kernel, side)
            layers = self._convolution_with_norm(channels, width, kernel, padding=0)
            side -= kernel - 1
        elif config.transformer == "double_conv":
            first = self._convolution_with_norm(channels, width, config.kernel, padding=config.kernel // 2)
            second = self._convolution_with_norm(width, width, config.kernel, padding=config.kernel // 2)
            layers = [*first, nn.ReLU(), *second]
        elif n_before:
            layers = [_bottleneck(channels, width)]
        else:  # a bottleneck keeps its input's channels, so the first must widen the image
            layers = self._convolution_with_norm(channels, width, kernel=3, padding=1)
        if config.pools(n_before) and side >= 2:
            layers.append(nn.MaxPool2d(2))
        # ReLU and max-pooling commute, and this order leaves ReLU a quarter of the work.
        return [*layers, nn.ReLU()]

    def _convolution_with_norm(self, d_in: int, d_out: int, kernel: int, padding: int) -> list[nn.Module]:
        """Build a convolution and, if the config asks for it, batch norm."""
        layer = convolution(d_in, d_out, kernel, padding, bias=not self.config.batch_norm)
        return [layer, nn.BatchNorm2d(d_out)] if self.config.batch_norm else [layer]

    def _image_router(self, shape: Shape, d_hidden: int) -> list[nn.Module]:
        kind = self.config.router
        kernel = self.config.kernel
        channels, *sides = shape
        if kind == "gap":
            return [GlobalMean(), *self._mlp_to_logit(channels)]
        if kind == "double_conv":
            first = convolution(channels, d_hidden, kernel, padding=kernel // 2)
            second = convolution(d_hidden, d_hidden, kernel, padding=kernel // 2)
            return [first, nn.ReLU(), second, nn.ReLU(), GlobalMean(), nn.Linear(d_hidden, 1)]
        to_logit = self._mlp_to_logit(d_hidden) if kind == "conv_mlp" else [nn.Linear(d_hidden, 1)]
        return [convolution(channels, d_hidden, min(kernel, *sides)), nn.ReLU(), GlobalMean(), *to_logit]

    def _mlp_to_logit(self, d_in: int) -> list[nn.Module]:
        d_hidden = d_in // 2 + 1
        return [nn.Linear(d_in, d_hidden), nn.ReLU(), nn.Dropout(self.config.dropout), nn.Linear(d_hidden, 1)]


def _bottleneck(channels: int, width: int) -> Residual:
    return Residual(
        convolution(channels, width, 1, bias=False),
        nn.ReLU(),
        convolution(width, width, 3, padding=1, bias=False),
        nn.ReLU(),
        convolution(width, channels, 1, bias=False),
    )
