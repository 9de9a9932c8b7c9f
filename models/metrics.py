"""Scores of predictions. They agree with scikit-learn's, whose import would cost each worker two seconds.

`y` is class indices [N] or values [N, targets]; `predicted` is probabilities or values [N, outputs].
A class index of -1 is a class that the model does not know.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.errors import unknown_name
from treetune.inputs.problem import Task

Array = NDArray[Any]
ORACLE_ACCURACY = "oracle_accuracy"
_LEAST_PROBABILITY = 1e-15


def log_loss(y: Array, predicted: Array) -> float:
    right = np.where(y >= 0, predicted[np.arange(len(y)), y], 0.0)
    return float(-np.log(np.maximum(right, _LEAST_PROBABILITY)).mean())


def accuracy(y: Array, predicted: Array) -> float:
    return float((predicted.argmax(axis=1) == y).mean())


def oracle_accuracy(y: Array, predicted: Array) -> float:
    """The share of rows that some head gets right. `predicted` is [N, heads, classes], or [N, classes]."""
    answers = predicted.argmax(axis=-1).reshape(len(y), -1)
    return float((answers == y[:, None]).any(axis=1).mean())


def _class_counts(y: Array, predicted: Array) -> tuple[Array, Array, Array]:
    """For each class, the unknown one first: rows rightly given it, rows of it, rows given it."""
    true, given = y + 1, predicted.argmax(axis=1) + 1
    size = predicted.shape[1] + 1
    hits, rows, answers = (np.bincount(codes, minlength=size) for codes in (true[true == given], true, given))
    return hits, rows, answers


def balanced_accuracy(y: Array, predicted: Array) -> float:
    hits, rows, _ = _class_counts(y, predicted)
    return float((hits[rows > 0] / rows[rows > 0]).mean())


def f1(y: Array, predicted: Array) -> float:
    """Of the second class if there are two; otherwise the mean over classes."""
    hits, rows, answers = _class_counts(y, predicted)
    scores = 2 * hits / np.maximum(rows + answers, 1)
    return float(scores[2] if predicted.shape[1] == 2 else scores[rows + answers > 0].mean())


def roc_auc(y: Array, predicted: Array) -> float:
    """The mean over classes of each against the rest."""
    areas = []
    for code in [1] if predicted.shape[1] == 2 else range(predicted.shape[1]):
        positives, negatives = predicted[y == code, code], np.sort(predicted[y != code, code])
        if len(positives) and len(negatives):
            below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
            areas.append(below.mean() / (2 * len(negatives)))
    return float(np.mean(areas)) if areas else 0.5


def rmse(y: Array, predicted: Array) -> float:
    return float(np.sqrt(((predicted - y) ** 2).mean(axis=0)).mean())


def mse(y: Array, predicted: Array) -> float:
    return float(((predicted - y) ** 2).mean())


def mae(y: Array, predicted: Array) -> float:
    return float(np.abs(predicted - y).mean())


def r2(y: Array, predicted: Array) -> float:
    residual, variance = ((predicted - y) ** 2).mean(axis=0), y.var(axis=0)
    varies = variance > 0
    return float(np.where(varies, 1 - residual / np.where(varies, variance, 1), residual == 0).mean())


@dataclass(frozen=True)
class Metric:
    name: str
    task: Task
    score: Callable[[Array, Array], float]
    higher_is_better: bool = False

    def as_error(self, score: float) -> float:
        """Lower is better, and 0 is perfect."""
        return 1 - score if self.higher_is_better else score

    def error(self, y: Array, predicted: Array) -> float:
        return self.as_error(self.score(y, predicted))


METRICS = {
    metric.name: metric
    for metric in (
        Metric("log_loss", "classification", log_loss),
        Metric("accuracy", "classification", accuracy, higher_is_better=True),
        Metric("balanced_accuracy", "classification", balanced_accuracy, higher_is_better=True),
        Metric("f1", "classification", f1, higher_is_better=True),
        Metric("roc_auc", "classification", roc_auc, higher_is_better=True),
        Metric(ORACLE_ACCURACY, "classification", oracle_accuracy, higher_is_better=True),
        Metric("rmse", "regression", rmse),
        Metric("mse", "regression", mse),
        Metric("mae", "regression", mae),
        Metric("r2", "regression", r2, higher_is_better=True),
    )
}
DEFAULT_METRICS: dict[Task, str] = {"classification": "log_loss", "regression": "rmse"}


def get_metric(name: str) -> Metric:
    if name not in METRICS:
        raise unknown_name("metric", name, METRICS)
    return METRICS[name]


def all_scores(task: Task, y: Array, predicted: Array, heads: Array | None = None) -> dict[str, float]:
    """Every metric of the task. Oracle accuracy is among them only if each head's answers are given."""
    metrics = [m for m in METRICS.values() if m.task == task and m.name != ORACLE_ACCURACY]
    scores = {metric.name: metric.score(y, predicted) for metric in metrics}
    if heads is not None and task == "classification":
        scores[ORACLE_ACCURACY] = oracle_accuracy(y, heads)
    return scores
