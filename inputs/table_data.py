"""From a user's table to a dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import as_texts
from treetune.inputs.columns import ColumnKind, infer_column
from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.errors import InputError, listing, unknown_name
from treetune.inputs.prepared import PreparedData, class_warnings, labelled_rows
from treetune.inputs.problem import Feature, Problem, Task
from treetune.inputs.relevance import relevance
from treetune.inputs.schema import TableSchema
from treetune.inputs.splits import ALWAYS_TRAINS, assign_folds, default_folds
from treetune.inputs.tables import TableSource, find_column, read_table
from treetune.inputs.targets import Target, infer_target

_GIVES_TARGET_AWAY = 0.98
_MANY_COLUMNS = 48


def prepare_table(
    source: TableSource,
    targets: Sequence[str],
    *,
    task: Task | None = None,
    test: TableSource | None = None,
    kinds: Mapping[str, ColumnKind] | None = None,
    n_folds: int | None = None,
    seed: int = 0,
) -> PreparedData:
    frame = read_table(source)
    names = _target_names(frame, targets)
    target = infer_target(frame[names], task, from_text=not isinstance(source, pd.DataFrame))
    warnings: list[str] = []
    y, labelled = _labelled_rows(frame, target, "data", warnings)

    given = {_require_column(frame, name, "column"): kind for name, kind in (kinds or {}).items()}
    readings = [infer_column(name, frame[name], given.get(name)) for name in frame if name not in names]
    schema = TableSchema(tuple(column for column, _ in readings), target)
    left_out = [warning for _, warning in readings if warning]
    if not schema.used:
        raise InputError(" ".join(["No column is left to predict the target from.", *left_out]))
    warnings += left_out

    examples = Examples(schema.encode(labelled), y)
    folds, screened = _split(y, n_folds or default_folds(len(y)), len(schema.used), seed)
    problem = Problem(target.task, target.output_names, len(y), _features(schema, examples, screened))
    warnings += [
        f"Column {feature.name!r} gives the target away almost alone. If it is not known at prediction time, "
        f"leave it out with --column '{feature.name}=ignored'."
        for feature in problem.features
        if feature.relevance >= _GIVES_TARGET_AWAY
    ]

    test_examples = None if test is None else read_test_table(test, schema, warnings)
    warnings += class_warnings(target, examples, test_examples)
    dataset = Dataset(problem, examples, folds)
    sampled = labelled.iloc[dataset.sample_rows()]
    samples = {column.name: as_texts(sampled[column.name]).tolist() for column in schema.used}
    return PreparedData(schema, dataset, test_examples, tuple(warnings), samples)


def read_test_table(source: TableSource, schema: TableSchema, warnings: list[str]) -> Examples:
    y, frame = _labelled_rows(read_table(source), schema.target, "test data", warnings)
    return Examples(schema.encode(frame), y)


def _split(y: NDArray[Any], n_folds: int, n_columns: int, seed: int) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    """The folds, and the rows on which columns are ranked."""
    if n_folds == 1 or n_columns <= _MANY_COLUMNS:
        folds = assign_folds(y, n_folds, seed)
        return folds, folds != 0
    # Among many columns some fit any rows by chance, so the rows that rank them must never validate.
    folds = assign_folds(y, n_folds + 1, seed)
    folds[folds == n_folds] = ALWAYS_TRAINS
    return folds, folds == ALWAYS_TRAINS


def _require_column(frame: pd.DataFrame, name: str, what: str) -> str:
    found = find_column(frame, name)
    if found is None:
        raise unknown_name(what, name, frame.columns)
    return found


def _target_names(frame: pd.DataFrame, targets: Sequence[str]) -> list[str]:
    if not targets:
        raise InputError(f"Name the column to predict with --target. Columns: {listing([*frame], 25)}.")
    # A comma separates targets, unless it is part of a column's name.
    parts = [part for name in targets for part in ([name] if find_column(frame, name) else name.split(","))]
    return [*dict.fromkeys(_require_column(frame, part, "target column") for part in parts)]


def _labelled_rows(
    frame: pd.DataFrame, target: Target, what: str, warnings: list[str]
) -> tuple[NDArray[Any], pd.DataFrame]:
    names = [_require_column(frame, name, f"column in the {what} for the target") for name in target.names]
    y, present = labelled_rows(frame[names], target, what, warnings)
    return y, frame if present.all() else frame[present]


def _features(schema: TableSchema, examples: Examples, trains: NDArray[np.bool_]) -> tuple[Feature, ...]:
    scores = relevance(examples.x[trains], examples.y[trains], [bool(column.levels) for column in schema.used])
    return tuple(
        Feature(column.name, len(column.levels), bool(np.isnan(values).any()), round(float(score), 6))
        for column, values, score in zip(schema.used, examples.x.T, scores, strict=True)
    )
