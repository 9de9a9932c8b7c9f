"""ANT's loss as a total of one term for each leaf, so that the terms of frozen leaves can be kept."""

from dataclasses import dataclass

import torch
from torch import Tensor

from treetune.inputs.problem import Task
from treetune.models.training.neural_tree import row_losses


@dataclass(frozen=True)
class Mixture:
    """The loss -log Σ_l π_l p_l(y) or, for plain regression, the squared error of Σ_l π_l μ_l."""

    task: Task
    gaussian: bool = False
    """For regression: a unit-variance Gaussian at each leaf, in place of the squared error of their mean."""

    @property
    def _in_log_space(self) -> bool:
        return self.task == "classification" or self.gaussian

    def terms(self, log_reach: Tensor, outputs: Tensor, y: Tensor) -> Tensor:
        """Compute each leaf's term of the sum.

        Args:
            log_reach: log π, [leaves, B].
            outputs: The solvers' class scores, or their values μ, [leaves, B, outputs].
            y: The classes, [B], or the values, [B, outputs].

        Returns:
            log π_l + log p_l(y), [leaves, B]. For plain regression, π_l μ_l, [leaves, B, outputs].
        """
        if self.task == "classification":
            return log_reach - row_losses(outputs, y, self.task)
        if self.gaussian:
            return log_reach - (outputs - y).square().sum(-1) / 2
        return log_reach.exp()[..., None] * outputs

    def total(self, terms: Tensor) -> Tensor:
        """Sum terms over the leaves. With none, this is what changes no other total: -∞ in log space, otherwise 0."""
        return terms.logsumexp(0) if self._in_log_space else terms.sum(0)

    def loss(self, terms: Tensor, y: Tensor, rest: Tensor | None = None) -> Tensor:
        """Compute the batch's mean loss. `rest` is the total of the leaves that `terms` leaves out."""
        if rest is not None:
            terms = torch.cat([rest[None], terms])
        total = self.total(terms)
        return -total.mean() if self._in_log_space else (total - y).square().mean()
