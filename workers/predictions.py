"""Validation predictions in the form in which they travel and are stored. Imports no torch."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from treetune.models.metrics import Array, Metric

_MOST_WHOLE_CLASSES = 32
_KEPT_CLASSES = 16
_RANKS_EVERY_CLASS = ("roc_auc",)
_WHOLE_FILE = "predictions.npy"
_TOP_FILE = "top_classes.npz"


@dataclass(frozen=True, eq=False)
class TopClasses:
    """Probabilities of many classes: each row's true class and its likeliest others, while the rest share what is left.

    That keeps the likeliest class, and the log loss both alone and in any blend.

    Args:
        classes: [N, kept], with the true one first.
        probabilities: Theirs, [N, kept].
        n_classes: How many there are in all.
    """

    classes: Array
    probabilities: Array
    n_classes: int

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, rows: slice | Array) -> Array:
        """Return these rows with a probability for every class."""
        return blend([(1.0, TopClasses(self.classes[rows], self.probabilities[rows], self.n_classes))])

    @property
    def shape(self) -> tuple[int, int]:
        """That of the whole matrix."""
        return len(self), self.n_classes

    @property
    def of_the_rest(self) -> Array:
        """The probability of each class that is left out, [N, 1]."""
        left = 1 - self.probabilities.sum(axis=1, keepdims=True, dtype=np.float64)
        return np.asarray(np.maximum(left, 0) / (self.n_classes - self.classes.shape[1]))


Predictions = Array | TopClasses
"""Probabilities or values, [N, outputs]. A slice of either form is an array."""


def compact(y: Array, predicted: Array, metric: Metric) -> Predictions:
    """Keep of the predictions for the targets `y` what `metric` needs. With few classes, that is all."""
    n_classes = predicted.shape[1]
    needs_all = metric.task == "regression" or metric.name in _RANKS_EVERY_CLASS or metric.is_custom
    if needs_all or n_classes <= _MOST_WHOLE_CLASSES:
        return predicted
    others = predicted.astype(np.float32)
    others[np.arange(len(y)), y] = -1
    likeliest = np.argpartition(others, -_KEPT_CLASSES, axis=1)[:, -_KEPT_CLASSES:]
    classes = np.column_stack([y, likeliest])
    probabilities = np.take_along_axis(predicted, classes, axis=1).astype(np.float32)
    return TopClasses(classes.astype(np.min_scalar_type(n_classes)), probabilities, n_classes)


def true_probabilities(y: Array, predictions: Predictions) -> Array:
    """Return what each row's own class got, [N]. It is all that log loss looks at."""
    if isinstance(predictions, TopClasses):
        return predictions.probabilities[:, 0].astype(np.float64)
    return np.asarray(predictions[np.arange(len(y)), y])


def blend(weighted: Iterable[tuple[float, Predictions]]) -> Array:
    """Return the weighted sum of several models' predictions, without making a whole matrix of each."""
    parts = list(weighted)
    total = np.zeros(parts[0][1].shape)
    rows = np.arange(len(total))[:, None]
    of_the_rest = np.zeros((len(total), 1))
    for share, predictions in parts:
        if isinstance(predictions, TopClasses):
            rest = predictions.of_the_rest
            of_the_rest += share * rest
            total[rows, predictions.classes] += share * (predictions.probabilities - rest)
        else:
            total += share * predictions
    total += of_the_rest
    return total


def write_predictions(folder: Path, predictions: Predictions) -> None:
    """Write the one file that `read_predictions` finds in `folder`."""
    if isinstance(predictions, TopClasses):
        np.savez(folder / _TOP_FILE, allow_pickle=False, **vars(predictions))
    else:
        np.save(folder / _WHOLE_FILE, predictions, allow_pickle=False)


def read_predictions(folder: Path) -> Predictions:
    """Read them in the form that they were written in."""
    if not (folder / _TOP_FILE).exists():
        return np.asarray(np.load(folder / _WHOLE_FILE), dtype=np.float64)
    with np.load(folder / _TOP_FILE) as stored:
        return TopClasses(stored["classes"], stored["probabilities"], int(stored["n_classes"]))
