"""What held-out rows showed in each leaf or bin. It is kept as totals, so a saved model holds no row."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.problem import Task
from treetune.inputs.targets import Target
from treetune.models.explanation import Check
from treetune.models.metrics import Array, all_scores

Source = Literal["given", "test", "validation", "cross_validation"]
"""Whose rows they are. Those of "cross_validation" were predicted by their folds' models, and then fitted."""

_UPPER_QUANTILE = 0.975
_Z = 1.959963984540054  # the normal distribution's
_RARE = 0.02


@dataclass(frozen=True)
class HeldOutRows:
    """Rows with their targets, each predicted by a model that was not fitted on it.

    Args:
        source: Whose rows they are.
        examples: The rows, once each.
        predicted: Their probabilities or values.
        weights: How often each counts, if not once.
    """

    source: Source
    examples: Examples
    predicted: Array
    weights: Array | None = None

    @classmethod
    def of_validation(cls, dataset: Dataset, predictions: Array, were_fitted: bool) -> Self:
        """Gather a trial's validation rows, given its predictions and whether its shipped model was fitted on them."""
        repeated = np.concatenate([dataset.validation_rows(fold) for fold in range(dataset.n_folds)])
        rows, first, counts = np.unique(repeated, return_index=True, return_counts=True)
        examples = Examples(dataset.examples.x[rows], dataset.examples.y[rows])
        weights = None if dataset.repeats is None else counts
        return cls("cross_validation" if were_fitted else "validation", examples, predictions[first], weights)


def tally(held_out: HeldOutRows, chosen: Array, leaves: Array, n_leaves: int, task: Task) -> dict[str, Any]:
    """Return, as JSON, the scores of the held-out rows and their means in each leaf.

    Args:
        held_out: The rows.
        chosen: The indices of those that are totalled by leaf.
        leaves: The leaves that each of these reaches, one in each of the model's trees. [chosen, trees]
        n_leaves: Of all its trees.
        task: What the model does.
    """
    all_weights = np.ones(len(held_out.predicted), np.int64) if held_out.weights is None else held_out.weights
    weights = all_weights[chosen].astype(np.float64)
    flat = leaves.ravel()

    def totals(values: Array) -> Array:
        return np.bincount(flat, np.repeat(weights * values, leaves.shape[1]), n_leaves)

    weight = totals(np.ones_like(weights))

    def means(values: Array) -> Array:
        return np.asarray(totals(values) / np.maximum(weight, 1))

    y = held_out.examples.y[chosen]
    outputs = []
    for index, predicted in enumerate(held_out.predicted[chosen].T):
        actual = y[:, index] if task == "regression" else (y == index).astype(np.float64)
        centre = float(np.average(actual, weights=weights))
        output = {"mean": centre, "observed": means(actual).tolist(), "predicted": means(predicted).tolist()}
        if task == "regression":
            variance = means((actual - centre) ** 2) - means(actual - centre) ** 2
            output |= {"std": float(actual.std()), "variance": np.maximum(variance, 0).tolist()}
        outputs.append(output)
    repeated = np.repeat(np.arange(len(all_weights)), all_weights)
    return {
        "source": held_out.source,
        "rows": len(all_weights),
        "tallied_rows": len(chosen),
        "is_weighted": held_out.weights is not None,
        "scores": all_scores(task, held_out.examples.y[repeated], held_out.predicted[repeated]),
        "leaf_rows": np.bincount(flat, minlength=n_leaves).tolist(),
        "effective_rows": (weight**2 / np.maximum(totals(weights), 1)).tolist(),  # Kish's
        "outputs": outputs,
    }


def leaf_check(totals: Mapping[str, Any], target: Target, leaf: int, output: int) -> Check:
    """Return what `tally`'s totals say of one class or target in one leaf."""
    figures = totals["outputs"][output]
    name = target.output_names[output]
    is_rate = bool(target.labels)
    if is_rate:
        decimals = 1 if _RARE < figures["mean"] < 1 - _RARE else 2
    else:
        decimals = max(0, 2 - math.floor(math.log10(figures["std"] or 1)))
    n_rows = totals["leaf_rows"][leaf]
    if not n_rows:
        return Check(name, 0, None, None, None, is_rate, decimals)
    n = totals["effective_rows"][leaf]
    observed = figures["observed"][leaf]
    interval = _wilson_interval(observed, n) if is_rate else _t_interval(observed, figures["variance"][leaf], n)
    return Check(name, n_rows, observed, interval, figures["predicted"][leaf], is_rate, decimals)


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
