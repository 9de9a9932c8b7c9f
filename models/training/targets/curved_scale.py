"""The log or quantile scale of a regression's targets."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from treetune.models.metrics import Aim, Array
from treetune.models.settings.config import TargetScale
from treetune.models.training.targets.smearing import best_answers, matching_mean, rising, weights_by_rank
from treetune.models.training.targets.transforms import Logarithm, NormalScores, Transform
from treetune.models.training.targets.way_back import WayBack

_KNOTS = 256
_MOST_SMEARED_ROWS = 8192
_PRIOR_ROWS = 20  # the plain inverse counts as much as this many held-out rows


class CurvedScale(nn.Module):
    """From targets to the standardised scores that a tree is trained on, and back.

    The way back is a rising table over evenly spaced scores, which span the training targets. It is flat beyond them,
    so no extrapolated score can explode. Only the way back is saved.

    Attributes:
        spread: [targets]: the standard deviation of each transformed target, which is one unit of score.
        lowest: [targets]: the score of the table's first knot.
        step: [targets]: from one knot to the next.
        plain: [targets, knots]: the target that has each knot's score.
        answers: [targets, knots]: what is answered at each knot.
    """

    spread: Tensor
    lowest: Tensor
    step: Tensor
    plain: Tensor
    answers: Tensor

    def __init__(self, kind: TargetScale, n_targets: int) -> None:
        super().__init__()
        self.kind = kind
        self._aim: Aim = "mean"
        self._transforms: list[Transform] = []
        self._centre = np.zeros(n_targets)
        for name in ("spread", "lowest", "step"):
            self.register_buffer(name, torch.ones(n_targets, dtype=torch.float64))
        for name in ("plain", "answers"):
            self.register_buffer(name, torch.zeros(n_targets, _KNOTS, dtype=torch.float64))

    def fit(self, y: Array, aim: Aim) -> None:
        """Fit the transforms to training targets [N, targets]. Until `calibrate`, the way back is the plain inverse."""
        self._aim = aim
        self._transforms = [self._fitted_transform(values) for values in y.T]
        transformed = self._transformed(y)
        lowest = transformed.min(axis=0)
        span = transformed.max(axis=0) - lowest
        varies = (span > 0) & (transformed.std(axis=0) > 0)
        spread = np.where(varies, transformed.std(axis=0), 1.0)
        self._centre = transformed.mean(axis=0)
        self.spread.copy_(torch.from_numpy(spread))
        self.lowest.copy_(torch.from_numpy((lowest - self._centre) / spread))
        self.step.copy_(torch.from_numpy(np.where(varies, span / spread, 1.0) / (_KNOTS - 1)))
        for target, values in enumerate(y.T):
            plain = self._values(target, self._knots(target)).clip(values.min(), values.max())
            self.plain[target] = torch.from_numpy(plain)
        self.answers.copy_(self.plain)

    def scores(self, y: Array) -> Array:
        """Return what a tree should give for these targets, [N, targets]. Only a scale that was fitted here can."""
        return np.asarray((self._transformed(y) - self._centre) / self.spread.numpy())

    def calibrate(self, scores: Array, y: Array) -> None:
        """Aim the way back, by a tree's `scores` for rows that it was not trained on and by their targets `y`."""
        sample = slice(None, None, math.ceil(len(y) / _MOST_SMEARED_ROWS))
        scores = scores[sample].astype(np.float64)
        errors = self.scores(y[sample]) - scores
        trust = len(scores) / (len(scores) + _PRIOR_ROWS)
        for target, plain in enumerate(self.plain.numpy()):
            knots = self._knots(target)
            order = errors[:, target].argsort()
            outcomes = self._values(target, (knots[:, None] + errors[order, target]).clip(knots[0], knots[-1]))
            weights = weights_by_rank(knots, scores[order, target])
            smeared = best_answers(outcomes, weights, self._aim, float(np.abs(y[:, target]).min()))
            if self._aim == "mean":  # the window lags where the spread changes fast, as it may among the highest scores
                answered = np.interp(scores[:, target], knots, smeared)
                smeared = matching_mean(smeared, answered.mean(), y[sample, target].mean(), plain[0])
            self._answer(target, trust * smeared + (1 - trust) * plain)

    def adopt(self, ways_back: Sequence[WayBack]) -> None:
        """Depart from the plain inverse as other models of this config do on average, for want of held-out rows."""
        if not ways_back:
            raise ValueError("A refit on a log or quantile scale needs its folds' ways back.")
        for target, plain in enumerate(self.plain.numpy()):
            answers = [np.interp(plain, way.plain[target], way.answers[target]) for way in ways_back]
            self._answer(target, np.mean(answers, axis=0))

    def forward(self, scores: Tensor) -> Tensor:
        """Turn scores into values in the user's units. [..., targets] -> [..., targets]"""
        position = ((scores.double() - self.lowest) / self.step).clamp(0, _KNOTS - 1)
        knot = torch.where(position.isnan(), 0.0, position).floor().clamp(max=_KNOTS - 2)
        index = knot.long() + _KNOTS * torch.arange(len(self.answers))
        below = self.answers.flatten()[index]
        above = self.answers.flatten()[index + 1]
        return torch.minimum(below + (position - knot) * (above - below), above)  # rounding must not overshoot

    def _fitted_transform(self, values: Array) -> Transform:
        if self.kind == "quantile":
            return NormalScores.fitted(values)
        # The squared error on the scale of log(1 + y) is then the metric itself.
        return Logarithm(1.0) if self._aim == "log_mean" else Logarithm.fitted(values)

    def _transformed(self, y: Array) -> Array:
        return np.column_stack([each.forward(values) for each, values in zip(self._transforms, y.T, strict=True)])

    def _knots(self, target: int) -> Array:
        return float(self.lowest[target]) + float(self.step[target]) * np.arange(_KNOTS)

    def _values(self, target: int, scores: Array) -> Array:
        return self._transforms[target].inverse(scores * float(self.spread[target]) + self._centre[target])

    def _answer(self, target: int, answers: Array) -> None:
        plain = self.plain[target].numpy()
        self.answers[target] = torch.from_numpy(rising(answers).clip(plain[0], plain[-1]))
