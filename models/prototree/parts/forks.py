"""Choosing a fork's few prototypes among many candidates, by forward selection and swaps in a logistic regression."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_SCALE = 10.0  # of a cosine, so that a penalty near 1 suits it
_SHORTLIST = 16
_NEWTON_STEPS = 7
_LEAST_GAIN = 1.0  # nats over all photos, as in Akaike's criterion
_BIAS_PENALTY = 1e-3
_WRONG_SIGN_COST = 1e6


@dataclass(frozen=True)
class ForkFit:
    """The places of a fork's prototypes among its candidates, their weights on the cosines, and its bias."""

    chosen: list[int]
    weights: Tensor
    bias: float


class ForkFitter:
    """The regression of one fork.

    Args:
        similarities: Of the rows that belong below the fork to its candidates, [rows, candidates].
        goes_right: Whether each row's class is on the right, [rows].
        speaks_for_right: Whether each candidate's class is, [candidates]. A match must count for its own side.
        penalty: On the squares of the weights.
        row_weight: What a row counts for: less than 1 where photos have several views.
    """

    def __init__(
        self, similarities: Tensor, goes_right: Tensor, speaks_for_right: Tensor, penalty: float, row_weight: float
    ) -> None:
        self._means = similarities.mean(0)
        self._signs = _SCALE * (2 * speaks_for_right.float() - 1)
        self._x = (similarities - self._means) * self._signs
        self._squares = self._x.square()
        self._y = goes_right.float()
        self._penalty = penalty / row_weight
        self._least_gain = _LEAST_GAIN / row_weight

    def fit(self, most: int) -> ForkFit:
        """Add prototypes while they pay, up to `most`, and then try another in the place of each."""
        chosen: list[int] = []
        loss = torch.inf
        while len(chosen) < min(most, self._x.shape[1]):
            candidate, new_loss = self._best_addition(chosen)
            if new_loss > loss - self._least_gain:
                break
            chosen.append(candidate)
            loss = new_loss
        for _ in range(len(chosen)):
            oldest, *chosen = chosen
            candidate, new_loss = self._best_addition(chosen)
            chosen.append(candidate if new_loss < loss else oldest)
            loss = min(loss, new_loss)
        coefficients = self._regress(self._x[None, :, chosen])[0][0]
        weights = coefficients[:-1].clamp(min=0) * self._signs[chosen]
        return ForkFit(chosen, weights, float(coefficients[-1] - weights @ self._means[chosen]))

    def _best_addition(self, chosen: list[int]) -> tuple[int, float]:
        """Shortlist the candidates by the score test, fit each of those in full, and return the best with its loss."""
        design = F.pad(self._x[:, chosen], (0, 1), value=1.0)
        p = (design @ self._regress(self._x[None, :, chosen])[0][0]).sigmoid()
        curvature = p * (1 - p)
        weighted = design.T * curvature
        overlap = weighted @ self._x
        explained = (overlap * torch.linalg.solve(weighted @ design + self._ridge(len(chosen)), overlap)).sum(0)
        slopes = ((self._y - p) @ self._x).clamp(min=0)
        gains = slopes.square() / (curvature @ self._squares - explained).clamp(min=0).add(self._penalty)
        gains[chosen] = -1
        shortlist = gains.topk(min(_SHORTLIST, len(gains) - len(chosen))).indices.tolist()
        coefficients, losses = self._regress(torch.stack([self._x[:, [*chosen, each]] for each in shortlist]))
        losses += _WRONG_SIGN_COST * (coefficients[:, :-1] < 0).any(1)
        return shortlist[int(losses.argmin())], float(losses.min())

    def _regress(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Fit several regressions, [n, rows, k], by Newton's method. Return [n, k + 1], the bias last, and losses."""
        design = F.pad(inputs, (0, 1), value=1.0)
        ridge = self._ridge(inputs.shape[2])
        coefficients = torch.zeros(len(design), design.shape[2], 1)
        for _ in range(_NEWTON_STEPS):
            p = (design @ coefficients).sigmoid()
            gradient = design.mT @ (p - self._y[:, None]) + ridge @ coefficients
            coefficients -= torch.linalg.solve(design.mT @ (design * p * (1 - p)) + ridge, gradient)
        logits = (design @ coefficients)[..., 0]
        misfit = F.binary_cross_entropy_with_logits(logits, self._y.expand_as(logits), reduction="none").sum(1)
        return coefficients[..., 0], misfit + (coefficients.mT @ ridge @ coefficients).flatten() / 2

    def _ridge(self, n_weights: int) -> Tensor:
        return torch.tensor([self._penalty] * n_weights + [_BIAS_PENALTY]).diag()
