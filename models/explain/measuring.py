"""The figures that an explanation needs rows for. They are totals, so a saved model holds them and no row."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.answers.decision import Decision
from treetune.models.base.held_out import HeldOutRows, tally
from treetune.models.explain.lookup import exact_explainer_type_of, explainer_type_of, used_columns
from treetune.models.explain.texts.word_effects import strongest_words
from treetune.models.metrics import DEFAULT_METRICS, Array, get_metric
from treetune.models.model import Model
from treetune.models.tabular.derived.encoder import reads_words

CLOSE = 0.1
"""Two values agree if they are within this many of the target's standard deviations."""
_SHARE_OF_TRAINING = 0.02
_TABLE_PATH_SHARE = 0.15  # of the rows that there is time to predict; the paths take two passes
_IMAGE_PATH_SHARE = 0.5
_LEAST_ROWS = 128
_MOST_ROWS = 2000
_LEAST_SHUFFLED_ROWS = 100
_MOST_SHUFFLED_ROWS = 1000
_LEAST_COLUMNS = 24
_BATCH_VALUES = 4_000_000
_MOST_CHECKED_ROWS = 20_000
_SHIPPED_IMPORTANCE_SECONDS = 0.1


def measure(
    model: Model,
    problem: Problem,
    rows: Examples,
    served: Array,
    seconds_per_row: float,
    trained_seconds: float,
    is_first: bool = True,
) -> dict[str, Any]:
    """Measure, as JSON, what a newly trained model's explanation shows: its paths, and its columns' importance.

    It takes about a fiftieth of `trained_seconds`, by using no more rows and columns than that allows. If that is
    too few, only a trial's first fold, which is the one that can be picked alone, gets an importance all the same.

    Args:
        model: One fold's model.
        problem: What it predicts, and from which columns.
        rows: Rows that it did not train on.
        served: Its predictions for `rows`.
        seconds_per_row: How long each of those predictions took.
        trained_seconds: How long its training took.
        is_first: Whether it is of the trial's first fold.
    """
    affordable_rows = _SHARE_OF_TRAINING * trained_seconds / max(seconds_per_row, 1e-9)
    path_share = _TABLE_PATH_SHARE if problem.features else _IMAGE_PATH_SHARE
    n_rows = int(np.clip(path_share * affordable_rows, _LEAST_ROWS, _MOST_ROWS))
    chosen = _sample(len(rows.y), n_rows)
    figures = _measure_paths(model, problem, rows.take(chosen), served[chosen])

    affordable_rows *= 1 - 2 * path_share
    affordable_columns = affordable_rows / min(_LEAST_SHUFFLED_ROWS, len(rows.y))
    used = _likeliest_first(used_columns(model, problem), problem)
    if problem.features and (is_first or affordable_columns >= min(len(used), _LEAST_COLUMNS)):
        n_measured = int(min(max(affordable_columns, _LEAST_COLUMNS), len(used)))
        n_rows = int(np.clip(affordable_rows / max(len(used), 1), _LEAST_SHUFFLED_ROWS, _MOST_SHUFFLED_ROWS))
        chosen = _sample(len(rows.y), n_rows)
        shuffled = rows.take(chosen)
        importance = _permutation_importance(model.predict, problem, shuffled, served[chosen], used[:n_measured])
        for place in used[n_measured:]:
            importance["rises"][place] = None
        figures["importance"] = importance
        figures |= _measure_words(model, problem, rows, served)
    return figures


def measure_shipped(
    model: Model, folds: Sequence[Model], problem: Problem, held_out: HeldOutRows, seconds_per_row: float
) -> dict[str, Any]:
    """Measure, as JSON, what the page shows of the model that stands for a trial which fitted all its folds at once.

    However little time there is, every column that the model uses gets an importance.

    Args:
        model: That model.
        folds: The model of each fold.
        problem: What they predict, and from which columns.
        held_out: The validation rows, each predicted by its own fold's model.
        seconds_per_row: How long each of those predictions took.
    """
    figures = check_leaves(model, problem, held_out)
    exact = exact_explainer_type_of(model, problem)
    rows = held_out.examples.take(_sample(len(held_out.predicted), _MOST_ROWS))
    if exact and any(fold.tree is not model.tree for fold in folds):
        figures["recurrence"] = {"folds": len(folds), **exact.recurrence(model, folds, rows.x)}
    used = used_columns(model, problem)
    affordable_rows = _SHIPPED_IMPORTANCE_SECONDS / max(seconds_per_row * len(used), 1e-9)
    rows = rows.take(slice(int(np.clip(affordable_rows, 2 * _LEAST_SHUFFLED_ROWS, _MOST_SHUFFLED_ROWS))))
    importance = _permutation_importance(model.predict, problem, rows, model.predict(rows.x), used)
    return {**figures, "importance": {**importance, "was_fitted": held_out.source == "cross_validation"}}


def check_leaves(
    model: Model, problem: Problem, held_out: HeldOutRows, most_rows: int = _MOST_CHECKED_ROWS
) -> dict[str, Any]:
    """Total at most `most_rows` of the held-out rows by leaf or bin. A model that is not printed exactly has none."""
    exact = exact_explainer_type_of(model, problem)
    if exact is None:
        return {}
    chosen = _sample(len(held_out.predicted), most_rows)
    leaves = exact.leaves_reached(model, held_out.examples.x[chosen])
    return {"held_out": tally(held_out, chosen, leaves, model.tree.n_leaves, problem.task)}


def measure_anew(
    members: Sequence[Model], predict: Callable[[Array], Array], problem: Problem, rows: Examples, decision: Decision
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Measure a saved model on a user's table.

    Args:
        members: Its members.
        predict: The whole model's way from encoded rows to probabilities or values.
        problem: What it predicts, and from which columns.
        rows: The table's encoded rows and targets.
        decision: How the model's probabilities become a label.

    Returns:
        Each member's figures, and the importance of every column to the whole model.
    """
    sample = rows.take(_sample(len(rows.y), _MOST_ROWS))
    figures = []
    for member in members:
        served = member.predict(sample.x)
        paths = _measure_paths(member, problem, sample, served)
        if len(members) == 1 and exact_explainer_type_of(member, problem):
            given = HeldOutRows("given", rows, predict(rows.x), decision=decision)
            paths |= check_leaves(member, problem, given, len(rows.y))
        figures.append({**paths, **_measure_words(member, problem, sample, served), "source": "given"})
    shuffled = rows.take(_sample(len(rows.y), _MOST_SHUFFLED_ROWS))
    columns = sorted({column for member in members for column in used_columns(member, problem)})
    return figures, _permutation_importance(predict, problem, shuffled, predict(shuffled.x), columns)


def _sample(n_rows: int, most: int) -> Array:
    """Return indices in a random order, the same for every model. A smaller sample is the start of a larger one."""
    return np.random.default_rng(0).permutation(n_rows)[:most]


def _likeliest_first(columns: Sequence[int], problem: Problem) -> list[int]:
    """Sort columns by their relevance, but for those with words, of which it knows nothing."""
    with_words = {text.feature for text in problem.texts}
    return sorted(columns, key=lambda place: (place not in with_words, -problem.features[place].relevance))


def _measure_words(model: Model, problem: Problem, rows: Examples, served: Array) -> dict[str, Any]:
    if not reads_words(model.scaling.encoder):
        return {}
    chosen = _sample(len(rows.y), _MOST_ROWS)
    effects = strongest_words(model.predict, problem, rows.x[chosen], served[chosen])
    return {"words": {"rows": len(chosen), "effects": list(map(list, effects))}}


def _measure_paths(model: Model, problem: Problem, rows: Examples, served: Array) -> dict[str, Any]:
    """Return the family's own figures, and how often the path that is drawn gives the served answer."""
    explainer = explainer_type_of(model, problem)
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
    """Say for each row whether two predictions are the same class, or values that are close."""
    if model.scaling.task == "classification":
        return np.asarray(drawn.argmax(1) == served.argmax(1))
    tolerance = CLOSE * model.scaling.std.cpu().numpy()
    return np.asarray((np.abs(drawn - served) <= tolerance).all(1))


def _permutation_importance(
    predict: Callable[[Array], Array], problem: Problem, rows: Examples, served: Array, columns: Sequence[int]
) -> dict[str, Any]:
    """Measure how far the error rises when one column's cells change rows. A column not in `columns` gets 0.

    `rows` are in a random order, so each takes the cell of the one before it. A column's codes and words go with it.
    """
    metric = get_metric(DEFAULT_METRICS[problem.task])
    error = metric.error(rows.y, served)
    rises = [0.0] * len(problem.features)
    columns_a_batch = max(1, _BATCH_VALUES // rows.x.size)
    for start in range(0, len(columns), columns_a_batch):
        batch = columns[start : start + columns_a_batch]
        copies = np.tile(rows.x, (len(batch), 1, 1))
        for copy, column in zip(copies, batch, strict=True):
            moved = problem.places_with(column)
            copy[:, moved] = np.roll(rows.x[:, moved], 1, axis=0)
        predictions = np.split(predict(np.concatenate(copies)), len(batch))
        for column, predicted in zip(batch, predictions, strict=True):
            rises[column] = round(metric.error(rows.y, predicted) - error, 12)
    return {"metric": metric.name, "rows": len(rows.y), "error": error, "rises": rises}
