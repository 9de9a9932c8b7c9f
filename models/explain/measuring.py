"""The figures that an explanation needs rows for. They are totals, so a saved model holds them and no row."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.metrics import DEFAULT_METRICS, Array, get_metric
from treetune.models.model import Model
from treetune.models.registry import family_of

CLOSE = 0.1
"""Two values agree if they are within this many of the target's standard deviations."""
_SHARE_OF_TRAINING = 0.02
_LEAST_ROWS, _MOST_ROWS = 128, 2000
_LEAST_SHUFFLED_ROWS, _MOST_SHUFFLED_ROWS = 100, 1000
_LEAST_COLUMNS = 24
_BATCH_VALUES = 4_000_000


def measure(
    model: Model,
    problem: Problem,
    rows: Examples,
    served: Array,
    seconds_per_row: float,
    trained_seconds: float,
    is_first: bool = True,
) -> dict[str, Any]:
    """`served` is the model's predictions for `rows`, which it did not train on.

    It takes about a fiftieth of `trained_seconds`, by using no more rows and columns than that allows. If that is
    too few, only a trial's first fold, which is the one that can be picked alone, gets an importance all the same.
    """
    passes = _SHARE_OF_TRAINING * trained_seconds / max(seconds_per_row, 1e-9)
    share, n_columns = 0.15 if problem.features else 0.5, len(problem.features)
    chosen = _sample(len(rows.y), int(np.clip(share * passes, _LEAST_ROWS, _MOST_ROWS)))
    figures = _measure_paths(model, problem, Examples(rows.x[chosen], rows.y[chosen]), served[chosen])
    passes *= 1 - 2 * share
    affordable = passes / min(_LEAST_SHUFFLED_ROWS, len(rows.y))
    if n_columns and (is_first or affordable >= min(n_columns, _LEAST_COLUMNS)):
        ranked = sorted(range(n_columns), key=lambda place: -problem.features[place].relevance)
        columns = ranked[: int(min(max(affordable, _LEAST_COLUMNS), n_columns))]
        chosen = _sample(len(rows.y), int(np.clip(passes / n_columns, _LEAST_SHUFFLED_ROWS, _MOST_SHUFFLED_ROWS)))
        shuffled = Examples(rows.x[chosen], rows.y[chosen])
        figures["importance"] = _permutation_importance(model.predict, problem, shuffled, served[chosen], columns)
    return figures


def measure_anew(
    members: Sequence[Model], predict: Callable[[Array], Array], problem: Problem, rows: Examples
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """On a user's table: each member's figures, and the importance of every column to `predict`, the whole model."""
    chosen = _sample(len(rows.y), _MOST_ROWS)
    rows = Examples(rows.x[chosen], rows.y[chosen])
    figures = [{**_measure_paths(m, problem, rows, m.predict(rows.x)), "source": "given"} for m in members]
    rows = Examples(rows.x[:_MOST_SHUFFLED_ROWS], rows.y[:_MOST_SHUFFLED_ROWS])
    return figures, _permutation_importance(predict, problem, rows, predict(rows.x), range(len(problem.features)))


def _sample(n_rows: int, most: int) -> Array:
    """Indices in a random order, the same for every model. A smaller sample is the start of a larger one."""
    return np.random.default_rng(0).permutation(n_rows)[:most]


def _measure_paths(model: Model, problem: Problem, rows: Examples, served: Array) -> dict[str, Any]:
    """The family's own figures, and how often the path that is drawn gives the served answer."""
    explainer = family_of(model.family, asdict(model.config)).learner(model.config, problem).explainer
    if explainer is None:
        return {}
    figures = {"rows": len(rows.y), **explainer.measure(model, problem, rows)}
    if explainer.drawn_inference is not None:
        drawn = model.predict(rows.x, explainer.drawn_inference)
        figures["agreement"] = float(agree(model, drawn, served).mean())
        if problem.task == "regression":
            figures["median_gaps"] = np.median(np.abs(drawn - served), axis=0).tolist()
    return figures


def agree(model: Model, drawn: Array, served: Array) -> Array:
    """For each row, whether two predictions are the same class, or values that are close."""
    if model.scaling.task == "classification":
        return np.asarray(drawn.argmax(1) == served.argmax(1))
    return np.asarray((np.abs(drawn - served) <= CLOSE * model.scaling.std.cpu().numpy()).all(1))


def _permutation_importance(
    predict: Callable[[Array], Array], problem: Problem, rows: Examples, served: Array, columns: Sequence[int]
) -> dict[str, Any]:
    """How far the error rises when one column's cells change rows; None for a column that is not in `columns`.

    `rows` are in a random order, so each takes the cell of the one before it.
    """
    metric = get_metric(DEFAULT_METRICS[problem.task])
    error = metric.error(rows.y, served)
    rises: list[float | None] = [None] * len(problem.features)
    at_once = max(1, _BATCH_VALUES // rows.x.size)
    for start in range(0, len(columns), at_once):
        batch = columns[start : start + at_once]
        copies = np.tile(rows.x, (len(batch), 1, 1))
        for copy, column in zip(copies, batch, strict=True):
            copy[:, column] = np.roll(rows.x[:, column], 1)
        predictions = np.split(predict(np.concatenate(copies)), len(batch))
        for column, predicted in zip(batch, predictions, strict=True):
            rises[column] = round(metric.error(rows.y, predicted) - error, 12)
    return {"metric": metric.name, "rows": len(rows.y), "error": error, "rises": rises}
