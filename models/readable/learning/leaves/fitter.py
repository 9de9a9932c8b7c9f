"""Scores leaves of both kinds, and fits constant ones."""

import numpy as np

from treetune.inputs.problem import Problem
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.learning.binning import BinnedData, Floats, Index, Term
from treetune.models.readable.learning.hard_tree import Leaf

FORMULA_TERM_PRICE = 0.5
"""As a share of a split's term, which is the best of far more candidates."""


class LeafFitter:
    """Fits constant leaves and scores any. A loss is a negative log-likelihood: for a regression, at unit variance.

    Args:
        data: The features from which the terms are made.
        y: [rows, outputs], the classes' probabilities or standardised targets.
        problem: The task.
        config: Sets the shrinkage.

    Attributes:
        prior: [outputs], what the root's mean is shrunk towards.
        terms: What a formula may use. Constant leaves have none.
        x: [rows, terms], their values, standardised by `x_mean` and `x_spread`.
    """

    def __init__(self, data: BinnedData, y: Floats, problem: Problem, config: ReadableConfig) -> None:
        self.data = data
        self.y = y
        self.classifies = problem.task == "classification"
        self.n_outputs = problem.n_outputs
        self.prior = np.full(self.n_outputs, 1 / self.n_outputs if self.classifies else 0.0)
        self.terms: tuple[Term, ...] = ()
        self.x: Floats = np.empty((len(y), 0))
        self.x_mean = np.empty(0)
        self.x_spread = np.empty(0)
        self._config = config
        # Without a teacher, the work on constant leaves need not grow with the number of classes.
        self._labels = y.argmax(1) if self.classifies and np.count_nonzero(y) == len(y) else None

    def renumbered_labels(self, rows: Index) -> Index | None:
        """Number the classes that `rows` have, and return each row's. It is None but for three or more hard classes."""
        if self._labels is None or self.n_outputs == 2:
            return None
        labels = self._labels.take(rows)
        places = (np.bincount(labels) > 0).cumsum() - 1
        return np.asarray(places.take(labels))

    def shrunk_mean(self, rows: Index, parent_mean: Floats) -> Floats:
        """Return the classes' shares or the mean targets of `rows`, drawn towards the parent's."""
        if self._labels is None:
            total = np.ones(len(rows)) @ self.y.take(rows, axis=0)
        else:
            total = np.bincount(self._labels.take(rows), minlength=self.n_outputs).astype(np.float64)
        mean: Floats = (total + self._config.shrinkage * parent_mean) / (len(rows) + self._config.shrinkage)
        return mean

    def constant(self, mean: Floats) -> Leaf:
        """Return the leaf that gives every row these shares or targets."""
        return Leaf(np.log(np.maximum(mean, 1e-12)) if self.classifies else mean)

    def fit(self, rows: Index, mean: Floats, price: float, start: Leaf | None = None) -> Leaf:
        """Fit a leaf.

        Args:
            rows: The training rows that reach it.
            mean: Their shrunk mean.
            price: The loss that each term must save.
            start: The leaf whose place it takes. A formula is drawn towards its answers, the more the fewer the rows.
        """
        return self.constant(mean)

    def losses(self, leaf: Leaf, rows: Index) -> Floats:
        """Return the loss of each of `rows` at this leaf."""
        outputs = self._outputs(leaf, rows)
        if self._labels is not None and leaf.weights is None:
            return np.asarray(-log_softmax(outputs)[0].take(self._labels.take(rows)))
        y = self.y.take(rows, axis=0)
        if not self.classifies:
            losses = np.square(outputs - y) @ np.full(self.n_outputs, 0.5)
        elif leaf.weights is None:
            losses = y @ -log_softmax(outputs)[0]
        else:
            losses = -np.einsum("ro,ro->r", y, log_softmax(outputs))
        return np.asarray(losses)

    def residuals(self, leaf: Leaf, rows: Index) -> Floats:
        """Return the targets less the leaf's probabilities or values, as [rows, outputs]."""
        outputs = self._outputs(leaf, rows)
        predictions = np.exp(log_softmax(outputs)) if self.classifies else outputs
        residuals: Floats = self.y.take(rows, axis=0) - predictions
        return residuals

    def _outputs(self, leaf: Leaf, rows: Index) -> Floats:
        """Return [rows, outputs], or [1, outputs] for a constant."""
        if leaf.weights is None:
            return leaf.bias.reshape(1, -1)
        outputs: Floats = self.x.take(rows, axis=0) @ leaf.weights + leaf.bias
        return outputs if leaf.limits is None else outputs.clip(*leaf.limits)


def log_softmax(scores: Floats) -> Floats:
    """Turn the scores of [rows, classes] into log-probabilities."""
    if scores.shape[1] == 2:  # NumPy is slow to reduce so short an axis
        return np.asarray(scores - np.logaddexp(scores[:, :1], scores[:, 1:]))
    shifted = scores - scores.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))
