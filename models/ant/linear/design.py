"""A fold's rows as whole matrices, in coordinates that make a linear model quick to fit.

Weights are one matrix, [outputs, dense inputs + 1 + codes], and scores are [outputs, N]: with few outputs, a softmax
along the first axis is several times faster than along the last.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from treetune.models.ant.linear.tree import LinearSolver
from treetune.models.training.rows import Rows

_MOST_VALUES = 32_000_000
_MOST_DECORRELATED = 600  # inputs; the time grows with their cube
_CONSTANT = 10.0  # the input behind the bias, which is large so that the penalty hardly touches it


@dataclass(frozen=True)
class Design:
    """Rows that are ready to be weighted.

    Args:
        dense: The inputs, of which the last is a constant, [N, inputs + 1].
        codes: [N, columns of codes].
        n_codes: How many different ones there can be.
        y: Classes [N], or values [N, outputs].
    """

    dense: Tensor
    codes: Tensor
    n_codes: int
    y: Tensor

    def scores(self, weights: Tensor) -> Tensor:
        """Return each row's class scores or values, [outputs, N]."""
        n_dense = self.dense.shape[1]
        scores = weights[:, :n_dense] @ self.dense.T
        if self.n_codes:
            scores += F.embedding_bag(self.codes, weights[:, n_dense:].T.contiguous(), mode="sum").T
        return scores

    def totals(self, by_row: Tensor) -> Tensor:
        """Sum `by_row`, [outputs, N], over the rows, times each input. It is the transpose of `scores`."""
        totals = by_row @ self.dense
        if not self.n_codes:
            return totals
        rows, starts = self._rows_by_code
        return torch.cat([totals, F.embedding_bag(rows, by_row.T.contiguous(), starts, mode="sum").T], 1)

    @cached_property
    def squares(self) -> Tensor:
        """Each input's sum of squares."""
        return torch.cat([self.dense.square().sum(0), self._code_counts])

    @cached_property
    def _code_counts(self) -> Tensor:
        return self.codes.flatten().bincount(minlength=self.n_codes)

    @cached_property
    def _rows_by_code(self) -> tuple[Tensor, Tensor]:
        """The rows that have each code, one code after another, and where each code's begin."""
        rows = self.codes.flatten().argsort(stable=True) // self.codes.shape[1]
        return rows, self._code_counts.cumsum(0) - self._code_counts


class Coordinates:
    """Inputs that are centred, scaled for one penalty to suit them all and, unless they are too many, decorrelated.

    Args:
        solver: Whose inputs they are.
        train: The rows to fit them to.

    Attributes:
        train: Those rows in these coordinates, or a sample of them if all would take too much memory.
    """

    def __init__(self, solver: LinearSolver, train: Rows) -> None:
        self._solver = solver
        inputs, codes, y = self._gather(train)
        self._centre = inputs.mean(0)
        inputs -= self._centre
        self._scale = self._scales(inputs)
        inputs *= self._scale
        self._rotation = None
        if 0 < inputs.shape[1] <= _MOST_DECORRELATED:
            self._rotation = torch.linalg.eigh((inputs.T @ inputs).double()).eigenvectors.float()
        self.train = self._rotated(inputs, codes, y)

    def design(self, rows: Rows) -> Design:
        """Bring other rows into these coordinates."""
        inputs, codes, y = self._gather(rows)
        return self._rotated(inputs.sub_(self._centre).mul_(self._scale), codes, y)

    def with_bias(self, bias: Tensor) -> Tensor:
        """Return the weights that give every row the scores `bias`."""
        weights = bias.new_zeros(len(bias), len(self.train.squares))
        weights[:, len(self._centre)] = bias / _CONSTANT
        return weights

    def install(self, weights: Tensor) -> None:
        """Give the solver these weights, in terms of its own inputs."""
        solver = self._solver
        dense, constant, of_codes = weights.split([len(self._centre), 1, self.train.n_codes], 1)
        if self._rotation is not None:
            dense = dense @ self._rotation.T
        solver.weight.copy_(dense * self._scale)
        solver.bias.copy_(_CONSTANT * constant[:, 0] - solver.weight @ self._centre)
        solver.code_scores.copy_(of_codes.T)

    def _scales(self, centred: Tensor) -> Tensor:
        """Give numbers a variance of one. Indicators and bins stay as they are, so a rare one is held back more."""
        solver = self._solver
        scales = centred.new_ones(centred.shape[1])
        spread = centred[:, : solver.n_numbers].square().mean(0).sqrt()
        scales[: solver.n_numbers] = torch.where(spread > 1e-4, 1 / spread, 0.0)
        return scales

    def _gather(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        rows = rows.sample(_MOST_VALUES // max(self._solver.weight.shape))
        chunks = [(*self._solver.inputs(x), y) for x, y in rows.chunks()]
        inputs, codes, y = map(torch.cat, zip(*chunks, strict=True))
        return inputs, codes, y

    def _rotated(self, inputs: Tensor, codes: Tensor, y: Tensor) -> Design:
        if self._rotation is not None:
            inputs = inputs @ self._rotation
        return Design(F.pad(inputs, (0, 1), value=_CONSTANT), codes, len(self._solver.code_scores), y)
