"""Scores of predictions. They agree with scikit-learn's, whose import would cost each worker two seconds.

`y` is class indices [N] or values [N, targets]; `predicted` is probabilities or values [N, outputs].
A class index of -1 is a class that the model does not know.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.errors import InputError, unknown_name
from treetune.inputs.problem import TargetShape, Task
from treetune.models.answers.choosing import Outcomes, best_class_weights, best_threshold
from treetune.models.answers.decision import LIKELIEST, Decision

Array = NDArray[Any]
Aim = Literal["mean", "median", "log_mean", "relative_median"]
"""The answer that a regression's metric rewards, among the values that a row might have.

`log_mean` is the mean on the scale of log(1 + y), and `relative_median` the median with weights of 1 / |y|.
"""
ORACLE_ACCURACY = "oracle_accuracy"
COST = "cost"
LARGEST_SQUARED = 1e150
LEAST_PROBABILITY = 1e-15
_LEAST_DIVISOR = float(np.finfo(np.float64).tiny) ** 0.5
_WORDS = {name: name.upper() for name in ("rmse", "mse", "mae", "rmsle", "mape", "f1")} | {"r2": "R²", "roc_auc": "AUC"}


def log_loss(y: Array, predicted: Array) -> float:
    """Return the mean negative logarithm of the right class's probability."""
    return float(row_losses(y, predicted).mean())


def row_losses(y: Array, predicted: Array) -> Array:
    """Return each row's log loss, or its mean squared error over the targets."""
    if y.ndim == 2:
        return np.asarray(np.square(predicted - y).mean(axis=1))
    right = np.where(y >= 0, predicted[np.arange(len(y)), y], 0.0)
    return np.asarray(-np.log(np.maximum(right, LEAST_PROBABILITY)))


def accuracy(y: Array, predicted: Array) -> float:
    """Return the share of rows whose likeliest class is the right one."""
    return float((predicted.argmax(axis=1) == y).mean())


def oracle_accuracy(y: Array, predicted: Array) -> float:
    """Return the share of rows that some head gets right. `predicted` is [N, heads, classes], or [N, classes]."""
    answers = predicted.argmax(axis=-1).reshape(len(y), -1)
    return float((answers == y[:, None]).any(axis=1).mean())


class _ClassCounts(NamedTuple):
    """Numbers of rows for each class, the unknown one first."""

    correct: Array
    actual: Array
    predicted: Array


def _count_classes(y: Array, predicted: Array) -> _ClassCounts:
    actual = y + 1
    answered = predicted.argmax(axis=1) + 1
    n_classes = predicted.shape[1] + 1
    return _ClassCounts(
        correct=np.bincount(actual[actual == answered], minlength=n_classes),
        actual=np.bincount(actual, minlength=n_classes),
        predicted=np.bincount(answered, minlength=n_classes),
    )


def balanced_accuracy(y: Array, predicted: Array) -> float:
    """Return the mean recall of the classes that occur."""
    counts = _count_classes(y, predicted)
    occurs = counts.actual > 0
    return float((counts.correct[occurs] / counts.actual[occurs]).mean())


def f1(y: Array, predicted: Array) -> float:
    """Return the F1 score of the second class if there are two, and otherwise its mean over the classes."""
    counts = _count_classes(y, predicted)
    totals = counts.actual + counts.predicted
    scores = 2 * counts.correct / np.maximum(totals, 1)
    if predicted.shape[1] == 2:
        return float(scores[-1])
    return float(scores[totals > 0].mean())


def cost(y: Array, predicted: Array, ratio: float = 1.0) -> float:
    """Return a row's mean cost, where a false alarm costs 1 and a miss of the second class `ratio`."""
    is_wrong = predicted.argmax(axis=1) != y
    return float((is_wrong * np.where(y == 1, ratio, 1.0)).mean())


def roc_auc(y: Array, predicted: Array) -> float:
    """Return the area under the ROC curve: the mean over classes of each against the rest."""
    n_classes = predicted.shape[1]
    codes = [1] if n_classes == 2 else range(n_classes)
    areas = []
    for code in codes:
        positives = predicted[y == code, code]
        negatives = np.sort(predicted[y != code, code])
        if len(positives) and len(negatives):
            below = np.searchsorted(negatives, positives, "left")
            below_or_tied = np.searchsorted(negatives, positives, "right")
            areas.append((below + below_or_tied).mean() / (2 * len(negatives)))
    return float(np.mean(areas)) if areas else 0.5


def rmse(y: Array, predicted: Array) -> float:
    """Return the root mean squared error, averaged over the targets."""
    unit = _unit_of(y)
    return float((unit * np.sqrt((((predicted - y) / unit) ** 2).mean(axis=0))).mean())


def _unit_of(y: Array) -> Array:
    """Return a power of two near each target's largest value. In that unit no square overflows, or vanishes."""
    return np.asarray(np.ldexp(1.0, np.frexp(np.abs(y).max(axis=0))[1] - 1))


def mse(y: Array, predicted: Array) -> float:
    """Return the mean squared error."""
    return float(((predicted - y) ** 2).mean())


def mae(y: Array, predicted: Array) -> float:
    """Return the mean absolute error."""
    return float(np.abs(predicted - y).mean())


def rmsle(y: Array, predicted: Array) -> float:
    """Return the RMSE of log(1 + value), averaged over the targets. A negative answer counts as 0."""
    return rmse(np.log1p(y), np.log1p(np.maximum(predicted, 0)))


def mape(y: Array, predicted: Array) -> float:
    """Return the mean absolute error as a share of the target's size, so that 0.1 is ten percent."""
    return float((np.abs(predicted - y) / np.maximum(np.abs(y), _LEAST_DIVISOR)).mean())


def r2(y: Array, predicted: Array) -> float:
    """Return the share of variance explained, averaged over the targets. A constant target scores 1 or 0."""
    unit = _unit_of(y)
    residual = (((predicted - y) / unit) ** 2).mean(axis=0)
    variance = (y / unit).var(axis=0)
    varies = variance > 0
    explained = 1 - residual / np.where(varies, variance, 1)
    return float(np.where(varies, explained, residual == 0).mean())


@dataclass(frozen=True)
class Metric:
    """A way to score predictions.

    Args:
        name: What `--metric` calls it.
        task: The task that it suits.
        score: From the targets and the predictions to one number.
        higher_is_better: Whether a perfect score is 1, and not 0.
        aim: The answer that it rewards in a regression.
        takes_negatives: Whether it is defined for a negative target.
        takes_zeros: Whether it is defined for a target of 0.
        of_labels: Whether it looks at the labels alone, and so depends on the decision.
        positive: Of two classes, the index of the positive one.
        cost_ratio: How many false alarms a missed positive costs, if the user has said.
        is_custom: Whether `score` calls a function of the user's.
        scales: What brings each target to the user's units, in which it is scored, if any is held in others.
    """

    name: str
    task: Task
    score: Callable[[Array, Array], float]
    higher_is_better: bool = False
    aim: Aim = "mean"
    takes_negatives: bool = True
    takes_zeros: bool = True
    of_labels: bool = False
    positive: int = 1
    cost_ratio: float | None = None
    is_custom: bool = False
    scales: tuple[float, ...] = ()

    def about(self, positive: int, cost_ratio: float | None = None) -> "Metric":
        """Return the same metric for this positive class, and these costs."""
        score = partial(cost, ratio=cost_ratio or 1.0) if self.name == COST else self.score
        return replace(self, score=score, positive=positive, cost_ratio=cost_ratio)

    @property
    def decides(self) -> bool:
        """Whether a model that is judged by it chooses a threshold or class weights."""
        return self.cost_ratio is not None or self.name in _MERITS

    def decision_for(self, y: Array, predicted: Array) -> Decision:
        """Choose the decision that suits these out-of-fold predictions."""
        if not self.decides:
            return LIKELIEST
        if predicted.shape[1] > 2:
            return Decision(class_weights=best_class_weights(y, predicted, self.score), chosen_for=self.name)
        ratio = self.cost_ratio
        merit = (
            _MERITS[self.name] if ratio is None else lambda rows: -(ratio * rows.misses + rows.false_alarms) / len(y)
        )
        threshold = best_threshold(y == self.positive, predicted[:, self.positive], merit)
        return Decision(threshold, self.positive, chosen_for=COST if ratio else self.name, cost_ratio=ratio)

    def is_defined_for(self, y: Array) -> bool:
        """Say whether it can score predictions of these targets."""
        if self.name == "mse" and max(self.scales, default=1) > LARGEST_SQUARED:
            return False
        return bool((self.takes_negatives or (y >= 0).all()) and (self.takes_zeros or (y != 0).all()))

    def require_defined(self, names: Sequence[str], shapes: Sequence[TargetShape], what: str = "data") -> None:
        """Raise an `InputError` unless it can score every one of these targets. Messages call their rows `what`."""
        for name, shape in zip(names, shapes, strict=False):
            if shape.has_negatives and not self.takes_negatives:
                raise InputError(
                    f"The metric {self.name} is not defined for negative values, and {name!r} has some in the {what}. "
                    "Remove those rows, or search by rmse or mae."
                )
            if shape.has_zeros and not self.takes_zeros:
                instead = "mae" if shape.has_negatives else "rmsle or mae"
                raise InputError(
                    f"The metric {self.name} divides by the target, and {name!r} has zeros in the {what}. "
                    f"Remove those rows, or search by {instead}."
                )

    def as_error(self, score: float) -> float:
        """Turn a score into an error, of which lower is better and 0 is perfect."""
        return 1 - score if self.higher_is_better else score

    def scored(self, y: Array, predicted: Array, decision: Decision | None = None) -> float:
        """Score the predictions under `decision`. Without one it is chosen on these rows, so they are no test rows."""
        if self.scales:
            return self.score(y * self.scales, predicted * self.scales)
        if self.of_labels:
            predicted = (decision or self.decision_for(y, predicted)).votes(predicted)
        if self.positive == 0 and (self.of_labels or self.is_custom):  # to `score`, the second class is positive
            return self.score(np.where(y < 0, y, 1 - y), predicted[:, ::-1])
        return self.score(y, predicted)

    def error(self, y: Array, predicted: Array, decision: Decision | None = None) -> float:
        """Return `scored` as an error."""
        return self.as_error(self.scored(y, predicted, decision))


def _sum_of_recalls(rows: Outcomes) -> Array:
    positives = np.maximum(rows.hits + rows.misses, 1)
    return np.asarray(rows.hits / positives + rows.rejections / np.maximum(rows.rejections + rows.false_alarms, 1))


def _f1_scores(rows: Outcomes) -> Array:
    return np.asarray(2 * rows.hits / np.maximum(2 * rows.hits + rows.misses + rows.false_alarms, 1))


_MERITS: dict[str, Callable[[Outcomes], Array]] = {"balanced_accuracy": _sum_of_recalls, "f1": _f1_scores}

METRICS = {
    metric.name: metric
    for metric in (
        Metric("log_loss", "classification", log_loss),
        Metric("accuracy", "classification", accuracy, higher_is_better=True, of_labels=True),
        Metric("balanced_accuracy", "classification", balanced_accuracy, higher_is_better=True, of_labels=True),
        Metric("f1", "classification", f1, higher_is_better=True, of_labels=True),
        Metric(COST, "classification", cost, of_labels=True),
        Metric("roc_auc", "classification", roc_auc, higher_is_better=True),
        Metric(ORACLE_ACCURACY, "classification", oracle_accuracy, higher_is_better=True),
        Metric("rmse", "regression", rmse),
        Metric("mse", "regression", mse),
        Metric("mae", "regression", mae, aim="median"),
        Metric("rmsle", "regression", rmsle, aim="log_mean", takes_negatives=False),
        Metric("mape", "regression", mape, aim="relative_median", takes_zeros=False),
        Metric("r2", "regression", r2, higher_is_better=True),
    )
}
DEFAULT_METRICS: dict[Task, str] = {"classification": "log_loss", "regression": "rmse"}


def get_metric(name: str | Metric) -> Metric:
    """Return the metric of that name, or raise an `InputError` with the nearest name. A metric stands for itself."""
    if isinstance(name, Metric):
        return name
    if name not in METRICS:
        raise unknown_name("metric", name, METRICS)
    return METRICS[name]


def metrics_beside(own: Metric) -> list[Metric]:
    """List `own`, and every other metric of its task that a served model has. A cost is among them if one is given."""
    left_out = {ORACLE_ACCURACY, *([] if own.cost_ratio else [COST])}
    metrics = [each for each in METRICS.values() if each.task == own.task and each.name not in left_out]
    alike = [replace(each.about(own.positive, own.cost_ratio), scales=own.scales) for each in metrics]
    return alike + ([own] if own.is_custom else [])


def all_scores(
    task: Task | Metric, y: Array, predicted: Array, heads: Array | None = None, decision: Decision | None = None
) -> dict[str, float]:
    """Score by every metric that is defined for these targets.

    Args:
        task: The task, or the job's metric with its positive class and its costs.
        y: The targets.
        predicted: Probabilities or values.
        heads: Each head's own, which oracle accuracy needs.
        decision: What gives the labels. By default the job's metric chooses it on these rows.
    """
    own = task if isinstance(task, Metric) else METRICS[DEFAULT_METRICS[task]]
    decision = decision or own.decision_for(y, predicted)
    scores = {each.name: each.scored(y, predicted, decision) for each in metrics_beside(own) if each.is_defined_for(y)}
    if heads is not None and own.task == "classification":
        scores[ORACLE_ACCURACY] = oracle_accuracy(y, heads)
    return scores


def is_higher_better(name: str) -> bool:
    """Say whether the metric of that name has 1 for a perfect score. A user's function is always made a loss."""
    return name in METRICS and METRICS[name].higher_is_better


def metric_name(name: str) -> str:
    """Return what a page calls a metric."""
    return _WORDS.get(name, name.replace("_", " "))


def error_name(name: str) -> str:
    """Name the error that a metric gives, in which lower is always better."""
    return f"error (1 - {metric_name(name)})" if is_higher_better(name) else metric_name(name)
