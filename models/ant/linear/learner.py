"""Fits the linear ANT, with the penalty that validates best."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from treetune.models.ant.learner import ANTLearner
from treetune.models.ant.linear.design import Coordinates
from treetune.models.ant.linear.discriminant import MOST_INPUTS, discriminant_weights
from treetune.models.ant.linear.regression import fit_penalised, is_cut_short, mean_loss
from treetune.models.ant.linear.tree import LinearANT, Recipe
from treetune.models.base.learner import Fit, FitContext
from treetune.models.base.precedent import Precedent
from treetune.models.settings.derived_layout import with_derived
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import Checkpoint
from treetune.models.training.rows import Rows, TrainingData

_FITTING_TIME = 0.8  # the rest is for scoring
_FIRST_PENALTY = 4.0
_PENALTY_STEP = 4.0
_MOST_PENALTY_STEPS = 8
_LEAST_GAIN = 1e-3  # of the validation loss, for one more step
_SHARPNESSES = (1.0, 0.7, 0.5, 0.35, 0.2, 0.1)


class LinearLearner(ANTLearner):
    """The learner of an ANT that is only its root's solver."""

    def build(self, structure: dict[str, Any]) -> LinearANT:
        tree = LinearANT(with_derived(self.problem, self.config), self.config)
        tree.recipe = Recipe(**structure.get("recipe", {}))
        return tree

    @torch.no_grad()
    def fit(self, data: TrainingData, context: FitContext) -> Fit:
        deadline = context.deadline.share(_FITTING_TIME)
        tree = self.build({}).to(data.device.where).eval()
        context.require_size(tree)
        fitting = _Fitting(tree, data.train, deadline)
        best = _Choice(fitting, data.validation).best()
        fitting.coordinates.install(best.weights)
        tree.recipe = best.recipe
        train = fitting.coordinates.train
        train_loss = mean_loss(train.scores(best.weights), train.y)
        metrics = {"penalty": best.recipe.penalty} if best.recipe.sharpness is None else {}
        return Fit(tree, metrics, curve=(Checkpoint(1.0, train_loss, best.val_loss),))

    @torch.no_grad()
    def refit(self, data: TrainingData, precedent: Precedent, context: FitContext) -> Fit:
        """Fit in the way that most folds chose, with the geometric mean of their settings."""
        recipes = [Recipe(**structure["recipe"]) for structure in precedent.structures]
        sharpnesses = [recipe.sharpness for recipe in recipes if recipe.sharpness is not None]
        tree = self.build({}).to(data.device.where).eval()
        fitting = _Fitting(tree, data.train, context.deadline.share(_FITTING_TIME))
        if 2 * len(sharpnesses) > len(recipes):
            sharpness = statistics.geometric_mean(sharpnesses)
            tree.recipe = Recipe(sharpness=sharpness)
            weights = fitting.discriminant(sharpness)
        else:
            penalties = [recipe.penalty for recipe in recipes if recipe.sharpness is None]
            tree.recipe = Recipe(statistics.geometric_mean(penalties))
            weights = fitting.regression(tree.recipe.penalty)
        fitting.coordinates.install(weights)
        return Fit(tree)


class _Fitting:
    """The ways to fit a tree's solver to some rows."""

    def __init__(self, tree: LinearANT, train: Rows, deadline: Deadline) -> None:
        self.coordinates = Coordinates(tree.solver, train)
        self.deadline = deadline
        design = self.coordinates.train
        n_outputs, n_inputs = tree.solver.weight.shape
        self._likelihoods = None
        if tree.task == "regression":
            self._constant = self.coordinates.with_bias(design.y.mean(0))
        else:
            log_counts = (design.y.bincount(minlength=n_outputs) + 0.5).log()
            self._constant = self.coordinates.with_bias(log_counts - log_counts.mean())
            if n_outputs > 2 and 0 < n_inputs <= MOST_INPUTS:
                self._likelihoods = discriminant_weights(design, n_outputs)

    @property
    def has_discriminant(self) -> bool:
        return self._likelihoods is not None

    def discriminant(self, sharpness: float) -> Tensor:
        assert self._likelihoods is not None
        return self._constant + sharpness * self._likelihoods

    def regression(self, penalty: float, start: Tensor | None = None) -> Tensor:
        design = self.coordinates.train
        if start is None:
            starts = [self._constant, *map(self.discriminant, (0.5, 0.1) if self.has_discriminant else ())]
            start = min(starts, key=lambda weights: self._objective(weights, penalty))
        return fit_penalised(design, start, penalty, self.deadline)

    def _objective(self, weights: Tensor, penalty: float) -> float:
        design = self.coordinates.train
        return len(design.y) * mean_loss(design.scores(weights), design.y) + penalty * float(weights.square().sum()) / 2


@dataclass(frozen=True)
class _Candidate:
    recipe: Recipe
    weights: Tensor
    val_loss: float


class _Choice:
    """The search for the recipe that does best on the validation rows."""

    def __init__(self, fitting: _Fitting, validation: Rows) -> None:
        self._fitting = fitting
        self._validation = fitting.coordinates.design(validation)

    def best(self) -> _Candidate:
        """Walk from the first penalty towards weaker ones or, if that does not help, towards stronger ones."""
        sharpnesses = _SHARPNESSES if self._fitting.has_discriminant else ()
        rivals = [self._scored(Recipe(sharpness=factor), self._fitting.discriminant(factor)) for factor in sharpnesses]
        to_beat = min((rival.val_loss for rival in rivals), default=math.inf)
        first = self._scored(Recipe(_FIRST_PENALTY), self._fitting.regression(_FIRST_PENALTY))
        best = first
        if first.val_loss < to_beat or not is_cut_short(self._fitting.coordinates.train, len(first.weights)):
            best = self._walk(first, 1 / _PENALTY_STEP, to_beat)
            if best is first:
                best = self._walk(first, _PENALTY_STEP, to_beat)
        return min([best, *rivals], key=lambda candidate: candidate.val_loss)

    def _walk(self, best: _Candidate, factor: float, to_beat: float) -> _Candidate:
        """Multiply the penalty by `factor` for as long as that pays, and may yet reach the loss `to_beat`."""
        for _ in range(_MOST_PENALTY_STEPS):
            if not self._fitting.deadline.seconds_left:
                break
            penalty = best.recipe.penalty * factor
            candidate = self._scored(Recipe(penalty), self._fitting.regression(penalty, best.weights))
            gain = best.val_loss - candidate.val_loss
            if not gain > 0:
                break
            best = candidate
            is_hopeless = best.val_loss - gain > to_beat
            if is_hopeless or (factor < 1 and gain < _LEAST_GAIN * best.val_loss):
                break
        return best

    def _scored(self, recipe: Recipe, weights: Tensor) -> _Candidate:
        return _Candidate(recipe, weights, mean_loss(self._validation.scores(weights), self._validation.y))
