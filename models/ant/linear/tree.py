"""The linear ANT's modules."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.inputs.problem import Problem
from treetune.models.ant.config import ANTConfig
from treetune.models.ant.sizes import linear_inputs
from treetune.models.ant.tree import ANT, Node
from treetune.models.settings.dense_layout import DenseLayout
from treetune.models.tabular.embedding import BinBasis, PeriodicBasis, spread_ranks
from treetune.models.tabular.encoders import unsquashed

_FARTHEST = 10.0  # interquartile ranges from the median, so that one wild cell cannot decide an answer


class LinearSolver(nn.Module):
    """A weighted sum of a row's numbers, their basis and its indicators, and a score for each of its codes.

    Args:
        problem: The table's columns, with the derived ones.
        config: Says how numbers are scaled and expanded.

    Attributes:
        n_numbers: How many of the inputs, from the first, are the numbers themselves.
    """

    def __init__(self, problem: Problem, config: ANTConfig) -> None:
        super().__init__()
        layout = DenseLayout.of(problem)
        self.n_numbers = len(layout.numbers)
        self._widths = [*layout.widths, self.n_numbers if config.exact_values else 0]
        self._first_value_code = layout.n_embedded_values
        self._by_rank = config.numbers == "rank"
        self.basis: PeriodicBasis | BinBasis | None = None
        if self.n_numbers and config.embedding == "periodic":
            self.basis = PeriodicBasis(self.n_numbers, config.frequency)
        elif self.n_numbers and config.embedding == "bins":
            self.basis = BinBasis(config.n_bins)
        n_inputs, n_codes = linear_inputs(config, layout)
        self.weight = nn.Parameter(torch.zeros(problem.n_outputs, n_inputs))
        self.bias = nn.Parameter(torch.zeros(problem.n_outputs))
        self.code_scores = nn.Parameter(torch.zeros(n_codes, problem.n_outputs))

    def inputs(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Turn rows that `DenseEncoder` has encoded into what is weighted, [B, inputs], and their codes."""
        scaled, ranks, indicators, categories, values = x.split(self._widths, 1)
        parts = [spread_ranks(ranks) if self._by_rank else unsquashed(scaled, _FARTHEST), indicators]
        if self.basis is not None:
            parts.append(self.basis(scaled.T.contiguous(), ranks.T.contiguous()).flatten(0, 1).T)
        return torch.cat(parts, 1), torch.cat([categories, values + self._first_value_code], 1).long()

    def forward(self, x: Tensor) -> Tensor:
        """Return class scores or values. [B, encoded] -> [B, outputs]"""
        inputs, codes = self.inputs(x)
        output = F.linear(inputs, self.weight, self.bias)
        return output + F.embedding(codes, self.code_scores).sum(1) if len(self.code_scores) else output


@dataclass(frozen=True)
class Recipe:
    """How a solver's weights were found, which validation chose and a refit repeats.

    Args:
        penalty: That of a ridge or logistic regression.
        sharpness: Where discriminant analysis did better: the factor on its scores.
    """

    penalty: float = 1.0
    sharpness: float | None = None


class LinearANT(ANT):
    """A tree of one leaf and no transformer. The arguments are those of `LinearSolver`."""

    def __init__(self, problem: Problem, config: ANTConfig) -> None:
        super().__init__(Node(LinearSolver(problem, config)), problem.task)
        self.recipe = Recipe()

    @property
    def solver(self) -> LinearSolver:
        """The root's solver, which is the whole model."""
        assert isinstance(self.root.end, LinearSolver)
        return self.root.end

    def structure(self) -> dict[str, Any]:
        return {**super().structure(), "recipe": asdict(self.recipe)}

    def forward(self, x: Tensor) -> Tensor:
        """Return the solver's answer, without mixing it with those of no other leaves."""
        output: Tensor = self.solver(x)
        return output if self.task == "regression" else F.log_softmax(output, -1)
