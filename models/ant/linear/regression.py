"""Ridge and logistic regression by L-BFGS. torch's own takes no preconditioner, and two seconds to import."""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from treetune.models.ant.linear.design import Design
from treetune.models.training.deadline import Deadline

_MEMORY = 6
_LEAST_STEPS = 4  # however late it is
_MOST_STEPS = 60
_MOST_SCORES = 50_000_000  # over all steps at one penalty, since each costs an exponential
_TOLERANCE = 1e-4  # of the objective
_SUFFICIENT_DECREASE = 1e-4
_MOST_HALVINGS = 20


def mean_loss(scores: Tensor, y: Tensor) -> float:
    """Return the log loss or the mean squared error of scores [outputs, N]."""
    if y.ndim == 2:
        return float((scores - y.T).square().mean())
    return -float(scores.log_softmax(0).gather(0, y[None]).mean())


def is_cut_short(design: Design, n_outputs: int) -> bool:
    """Say whether rows and outputs are so many that a fit gets only a few steps."""
    return _most_steps(len(design.y) * n_outputs) <= 3 * _LEAST_STEPS


def fit_penalised(design: Design, start: Tensor, penalty: float, deadline: Deadline) -> Tensor:
    """Return the weights that minimise the rows' total loss plus `penalty` times half their sum of squares."""
    weights = start
    scores = design.scores(weights)
    objective, answers = _objective(design, scores, weights, penalty)
    # Decorrelated inputs leave the Hessian nearly diagonal, and for a regression exactly so.
    curvature = 1.0 if design.y.ndim == 2 else (answers * (1 - answers)).mean(1, keepdim=True)
    inverse_diagonal = 1 / (curvature * design.squares + penalty)
    gradient = _gradient(design, answers, weights, penalty)
    history: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=_MEMORY)
    for n_steps in range(_most_steps(scores.numel())):
        step = _newton_step(gradient, inverse_diagonal, history)
        promised = -_dot(gradient, step)
        if promised <= _TOLERANCE * objective or (n_steps >= _LEAST_STEPS and not deadline.seconds_left):
            break
        change = design.scores(step)
        for halvings in range(_MOST_HALVINGS):
            length = 0.5**halvings
            next_scores = scores.add(change, alpha=length)
            next_weights = weights.add(step, alpha=length)
            next_objective, answers = _objective(design, next_scores, next_weights, penalty)
            if next_objective <= objective - _SUFFICIENT_DECREASE * length * promised:
                break
        else:
            break
        next_gradient = _gradient(design, answers, next_weights, penalty)
        moved = next_weights - weights
        turned = next_gradient - gradient
        if (agreement := _dot(moved, turned)) > 0:
            history.append((moved, turned, agreement))
        weights, scores, objective, gradient = next_weights, next_scores, next_objective, next_gradient
    return weights


def _most_steps(n_scores: int) -> int:
    return min(max(_MOST_SCORES // n_scores, _LEAST_STEPS), _MOST_STEPS)


def _objective(design: Design, scores: Tensor, weights: Tensor, penalty: float) -> tuple[float, Tensor]:
    """Return what is minimised, and the probabilities or values that `scores` stand for."""
    penalty_term = penalty * _dot(weights, weights) / 2
    if design.y.ndim == 2:
        return float((scores - design.y.T).square().sum()) / 2 + penalty_term, scores
    log_probabilities = scores.log_softmax(0)
    loss = -float(log_probabilities.gather(0, design.y[None]).sum())
    # The floor keeps out denormal numbers, on which a CPU is very slow.
    return loss + penalty_term, log_probabilities.clamp_(min=-30).exp_()


def _gradient(design: Design, answers: Tensor, weights: Tensor, penalty: float) -> Tensor:
    """Return the objective's gradient. Probabilities are overwritten, since they may be large."""
    y = design.y
    errors = answers - y.T if y.ndim == 2 else answers.scatter_add_(0, y[None], answers.new_full((1, len(y)), -1))
    return design.totals(errors).add_(weights, alpha=penalty)


def _newton_step(gradient: Tensor, inverse_diagonal: Tensor, history: Sequence[tuple[Tensor, Tensor, float]]) -> Tensor:
    """Estimate Newton's step by the two loops of L-BFGS.

    Args:
        gradient: The objective's.
        inverse_diagonal: A first guess at the inverse of its Hessian.
        history: For each of the last steps: the change of the weights, that of the gradient, and their product.
    """
    step = -gradient
    shares = []
    for moved, turned, agreement in reversed(history):
        shares.append(_dot(moved, step) / agreement)
        step.sub_(turned, alpha=shares[-1])
    step *= inverse_diagonal
    if history:
        _, turned, agreement = history[-1]
        step *= agreement / _dot(turned, turned * inverse_diagonal)
    for (moved, turned, agreement), share in zip(history, reversed(shares), strict=True):
        step.add_(moved, alpha=share - _dot(turned, step) / agreement)
    return step


def _dot(first: Tensor, second: Tensor) -> float:
    return float(torch.dot(first.flatten(), second.flatten()))
