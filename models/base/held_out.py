"""What held-out rows showed in each leaf or bin. It is kept as totals, so a saved model holds no row."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.problem import Task
from treetune.inputs.targets import Target
from treetune.models.answers.decision import LIKELIEST, Decision
from treetune.models.explanation import Check
from treetune.models.metrics import Array, all_scores

Source = Literal["given", "test", "validation", "cross_validation"]
"""Whose rows they are. Those of "cross_validation" were predicted by their folds' models, and then fitted."""

_UPPER_QUANTILE = 0.975
_Z = 1.959963984540054  # the normal distribution's
_RARE = 0.02
_LEAST_BAND_ROWS = 20
_MOST_BANDS = 10


@dataclass(frozen=True)
class HeldOutRows:
    """Rows with their targets, each predicted by a model that was not fitted on it.

    Args:
        source: Whose rows they are.
        examples: The rows, once each.
        predicted: Their probabilities or values.
        weights: How often each counts, if not once.
        decision: How the model's probabilities become a label.
    """

    source: Source
    examples: Examples
    predicted: Array
    weights: Array | None = None
    decision: Decision = LIKELIEST

    @classmethod
    def of_validation(cls, dataset: Dataset, predictions: Array, were_fitted: bool) -> Self:
        """Gather a trial's validation rows, given its predictions and whether its shipped model was fitted on them."""
        repeated = dataset.pooled_validation_rows()
        rows, first, counts = np.unique(repeated, return_index=True, return_counts=True)
        examples = dataset.examples.take(rows)
        weights = None if dataset.repeats is None else counts
        return cls("cross_validation" if were_fitted else "validation", examples, predictions[first], weights)

    @classmethod
    def of_test(cls, dataset: Dataset, test: Examples, predictions: Array) -> Self:
        """Gather the test rows of `dataset`'s job, given their predictions."""
        first = distinct_test_rows(dataset, test)
        if len(first) == len(test.y):
            return cls("test", test, predictions)
        weights = np.diff(first, append=len(test.y))
        return cls("test", test.take(first), predictions[first], weights)


def distinct_test_rows(dataset: Dataset, test: Examples) -> Array:
    """Return where each row first stands in `test`. In a job with weights, its repeats follow it."""
    if dataset.repeats is None or dataset.problem.input_kind != "table":
        return np.arange(len(test.y))
    rows = np.column_stack([test.x, test.y])
    is_same = (rows[1:] == rows[:-1]) | (np.isnan(rows[1:]) & np.isnan(rows[:-1]))
    return np.flatnonzero(np.append(True, ~is_same.all(axis=1)))


def tally(held_out: HeldOutRows, chosen: Array, leaves: Array, n_leaves: int, task: Task) -> dict[str, Any]:
    """Return, as JSON, the scores of the held-out rows and their means in each of the `leaves`.

    For two classes or one target, `bands` holds the same for the rows in the order of their predictions.

    Args:
        held_out: The rows.
        chosen: The indices of those that are totalled by leaf.
        leaves: The leaves that each of these reaches, one in each of the model's trees. [chosen, trees]
        n_leaves: Of all its trees.
        task: What the model does.
    """
    examples = held_out.examples
    weights = np.ones(len(examples.y), np.int64) if held_out.weights is None else held_out.weights
    repeated = np.repeat(np.arange(len(weights)), weights)
    totals = {
        "source": held_out.source,
        "rows": len(weights),
        "tallied_rows": len(chosen),
        "is_weighted": held_out.weights is not None,
        "scores": all_scores(task, examples.y[repeated], held_out.predicted[repeated], decision=held_out.decision),
        "leaves": _totals(examples.y[chosen], held_out.predicted[chosen], weights[chosen], leaves, n_leaves),
    }
    if held_out.predicted.shape[1] == (2 if task == "classification" else 1):
        bands = _bands(held_out.predicted[:, -1])
        totals["bands"] = _totals(examples.y, held_out.predicted, weights, bands[:, None], bands.max() + 1)
    return totals


def _bands(predicted: Array) -> Array:
    """Sort rows by their prediction into bands of about the same size. Equal predictions share a band."""
    n_bands = int(np.clip(len(predicted) // _LEAST_BAND_ROWS, 1, _MOST_BANDS))
    edges = np.quantile(predicted, np.arange(1, n_bands) / n_bands)
    return np.asarray(np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1])


def _totals(y: Array, predicted: Array, weights: Array, groups: Array, n_groups: int) -> dict[str, Any]:
    """Return each group's rows, and its means for each class or target. `groups` is [rows, groups of a row]."""
    flat = groups.ravel()

    def sums(values: Array) -> Array:
        return np.bincount(flat, np.repeat(weights * values, groups.shape[1]), n_groups)

    weight = sums(np.ones(len(weights)))

    def means(values: Array) -> Array:
        return np.asarray(sums(values) / np.maximum(weight, 1))

    is_regression = y.ndim == 2
    outputs = []
    for index, own in enumerate(predicted.T):
        actual = y[:, index] if is_regression else (y == index).astype(np.float64)
        centre = float(np.average(actual, weights=weights))
        output = {"mean": centre, "observed": means(actual).tolist(), "predicted": means(own).tolist()}
        if is_regression:
            variance = means((actual - centre) ** 2) - means(actual - centre) ** 2
            output |= {"std": float(actual.std()), "variance": np.maximum(variance, 0).tolist()}
        outputs.append(output)
    return {
        "rows": np.bincount(flat, minlength=n_groups).tolist(),
        "effective_rows": (weight**2 / np.maximum(sums(weights), 1)).tolist(),  # Kish's
        "outputs": outputs,
    }


def check_of(totals: Mapping[str, Any], target: Target, group: int, output: int) -> Check:
    """Return what `tally`'s `leaves` or `bands` say of one class or target in one of them."""
    figures = totals["outputs"][output]
    name = target.output_names[output]
    is_rate = bool(target.labels)
    if is_rate:
        decimals = 1 if _RARE < figures["mean"] < 1 - _RARE else 2
    else:
        decimals = max(0, 2 - math.floor(math.log10(figures["std"] or 1)))
    n_rows = totals["rows"][group]
    if not n_rows:
        return Check(name, 0, None, None, None, is_rate, decimals)
    n = totals["effective_rows"][group]
    observed = figures["observed"][group]
    interval = _wilson_interval(observed, n) if is_rate else _t_interval(observed, figures["variance"][group], n)
    return Check(name, n_rows, observed, interval, figures["predicted"][group], is_rate, decimals)


def _wilson_interval(rate: float, n: float) -> tuple[float, float]:
    centre = (n * rate + _Z**2 / 2) / (n + _Z**2)
    margin = _Z * math.sqrt(n * rate * (1 - rate) + _Z**2 / 4) / (n + _Z**2)
    return 0.0 if rate == 0 else centre - margin, 1.0 if rate == 1 else centre + margin


def _t_interval(mean: float, variance: float, n: float) -> tuple[float, float] | None:
    """Return Student's interval, given the variance about `mean` with the divisor `n`."""
    from scipy.special import stdtrit  # a worker only tallies, and is spared the import

    if n < 2:
        return None
    margin = float(stdtrit(n - 1, _UPPER_QUANTILE)) * math.sqrt(variance / (n - 1))
    return mean - margin, mean + margin
