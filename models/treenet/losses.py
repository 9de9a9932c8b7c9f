"""Losses of an ensemble. `outputs` is [heads, B, outputs]; each loss is summed over heads and gives [B].

`counts` [heads, B] says how often each row is in each head's bag.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from treetune.inputs.problem import Task
from treetune.models.training.neural_tree import row_losses


def independent(outputs: Tensor, y: Tensor, task: Task, counts: Tensor | float = 1.0) -> Tensor:
    """Add up the heads' own losses, so that each learns as if it were alone."""
    return (row_losses(outputs, y, task) * counts).sum(0)


def score_averaged(outputs: Tensor, y: Tensor, task: Task) -> Tensor:
    """Take the loss of the heads' mean score."""
    return row_losses(outputs.mean(0), y, task)


def probability_averaged(outputs: Tensor, y: Tensor) -> Tensor:
    """Take the cross-entropy of the heads' mean probability."""
    log_likelihoods = -row_losses(outputs, y, "classification")
    return math.log(len(outputs)) - log_likelihoods.logsumexp(0)


def mcl(outputs: Tensor, y: Tensor, task: Task, k: int, counts: Tensor | float = 1.0) -> Tensor:
    """Take the multiple choice loss, by which only the k heads with the least loss on a row learn from it."""
    losses = row_losses(outputs, y, task)
    return (losses * winners(losses, k) * counts).sum(0)


def cmcl(outputs: Tensor, y: Tensor, k: int, beta: float, counts: Tensor | float = 1.0) -> Tensor:
    """Take the confident multiple choice loss: as MCL, and the other heads learn to be unsure."""
    losses = row_losses(outputs, y, "classification")
    penalties = beta * divergence_from_uniform(outputs)
    return (torch.where(winners(losses - penalties, k), losses, penalties) * counts).sum(0)


def divergence_from_uniform(outputs: Tensor) -> Tensor:
    """Return κ = KL(uniform ‖ p) for each head and row."""
    return -math.log(outputs.shape[-1]) - F.log_softmax(outputs, -1).mean(-1)


def winners(losses: Tensor, k: int) -> Tensor:
    """Mark, in `losses` [heads, B], the k heads with the least loss on each row."""
    best = losses.detach().topk(k, dim=0, largest=False, sorted=False).indices
    return torch.zeros_like(losses, dtype=torch.bool).scatter(0, best, True)
