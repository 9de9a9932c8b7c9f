"""From a user's table to a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import as_texts, places
from treetune.inputs.columns import ColumnKind
from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.dialect import NO_HEADER
from treetune.inputs.errors import InputError, listing, unknown_name
from treetune.inputs.files.headers import Names
from treetune.inputs.guessing import guess_column
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.numbers import run_together
from treetune.inputs.preparing.prepared import PreparedData, check_labelled, class_warnings, keeping_duplicates_together
from treetune.inputs.preparing.relevance import relevance
from treetune.inputs.preparing.roles import Roles, as_repeats, read_groups, read_times, read_weights
from treetune.inputs.preparing.splits import (
    ALWAYS_TRAINS,
    assign_folds,
    default_folds,
    duplicate_groups,
    hold_out_the_latest,
    joined,
    require_rows,
)
from treetune.inputs.problem import Feature, Problem, Task
from treetune.inputs.schema import TableSchema, without_gaps
from treetune.inputs.tables import RawTable, TableSource, find_column, read_table
from treetune.inputs.targets import infer_target

_GIVES_TARGET_AWAY = 0.98
_MANY_COLUMNS = 48
_RANKING_ROWS = 10_000


@dataclass(frozen=True)
class _Rows:
    """The labelled rows of one table."""

    table: RawTable
    examples: Examples

    def column(self, name: str, what: str) -> pd.Series:
        return self.table.cells[_require_column(self.table.cells, name, what)]

    def weights(self, name: str | None) -> NDArray[np.float64] | None:
        found = name and find_column(self.table.cells, name)
        return read_weights(self.table.cells[found], Conventions(self.table, [])) if found else None


def prepare_table(
    source: TableSource,
    targets: Sequence[str],
    *,
    task: Task | None = None,
    test: TableSource | None = None,
    kinds: Mapping[str, ColumnKind] | None = None,
    roles: Roles | None = None,
    missing: Sequence[str] = (),
    n_folds: int | None = None,
    for_ensemble: bool = True,
    seed: int = 0,
) -> PreparedData:
    roles, notes = roles or Roles(), list[str]()
    roles.check(n_folds)
    schema, rows = _read_training_data(source, targets, task, kinds or {}, roles, missing, notes)
    examples, weights = rows.examples, rows.weights(roles.weight)
    if roles.validation is None:
        usual = default_folds(len(examples.x), examples.x.shape[1], for_ensemble)
        folds, screened = _split(rows, roles, n_folds, usual, seed, notes)
    else:
        held = _read_known(roles.validation, schema, "validation data", notes)
        examples, folds, weights = _with_validation(rows, held, roles.weight, notes)
        screened = folds != 0
    if roles.validation is not None or roles.time is not None:
        _train_on_duplicates(examples, folds, notes)
    problem = Problem(schema.target.task, schema.target.output_names, len(folds), _features(schema, examples, screened))
    notes += [
        f"Column {feature.name!r} gives the target away almost alone. If it is not known at prediction time, "
        f"leave it out with --column '{column.name}=ignored'."
        for feature, column in zip(problem.features, (c for c in schema.inputs for _ in c.features), strict=True)
        if feature.relevance >= _GIVES_TARGET_AWAY
    ]
    dataset = Dataset(problem, examples, folds, repeats=None if weights is None else as_repeats(weights, examples.y))
    if not all(len(dataset.validation_rows(n)) and len(dataset.training_rows(n)) for n in range(dataset.n_folds)):
        raise InputError(f"So few rows have a weight that a fold is left without any. Check {roles.weight!r}.")
    test_examples = None if test is None else read_test_table(test, schema, notes, roles.weight)
    notes += class_warnings(schema.target, examples, test_examples)
    sampled = rows.table.cells.iloc[dataset.sample_rows()]
    samples = {column.name: as_texts(sampled[column.name]).tolist() for column in schema.inputs}
    return PreparedData(schema, dataset, test_examples, tuple(dict.fromkeys(notes)), samples)


def read_test_table(source: TableSource, schema: TableSchema, notes: list[str], weight: str | None = None) -> Examples:
    rows = _read_known(source, schema, "test data", notes)
    if (weights := rows.weights(weight)) is None:
        return rows.examples
    repeats = as_repeats(weights, rows.examples.y)
    return Examples(np.repeat(rows.examples.x, repeats, axis=0), np.repeat(rows.examples.y, repeats, axis=0))


def _read_training_data(
    source: TableSource,
    targets: Sequence[str],
    task: Task | None,
    kinds: Mapping[str, ColumnKind],
    roles: Roles,
    missing: Sequence[str],
    notes: list[str],
) -> tuple[TableSchema, _Rows]:
    table = read_table(source, Names([part for name in targets for part in (name, *name.split(","))]))
    notes += table.notes
    missing = tuple(dict.fromkeys([*missing, *table.dialect.missing]))
    table = replace(table, cells=without_gaps(table.cells, missing))
    cells, conventions = table.cells, Conventions(table, notes)
    names = _target_names(cells, targets)
    given = {_require_column(cells, name, "column"): kind for name, kind in kinds.items()}
    for role, name in (("group", roles.group), ("weight", roles.weight)):
        if name is not None:
            given.setdefault(_require_column(cells, name, f"{role} column"), "ignored")
    from_text, verbatim = not isinstance(source, pd.DataFrame), given.get(names[0]) == "category"
    task = task or ("classification" if verbatim else None)
    target = infer_target(cells[names], task, from_text, conventions, notes, verbatim)
    y, present = target.encode(cells[names], conventions, is_firm=True)
    check_labelled(cells.index, present, "data", notes)
    is_whole = _whole_rows(cells.drop(columns=[name for name in given if given[name] != "number"]), notes)
    y, present = y[is_whole[present]], present & is_whole
    if not present.all():
        table = replace(table, cells=(cells := cells[present]))

    columns = [guess_column(cells[name], given.get(name), conventions, notes) for name in cells if name not in names]
    schema = TableSchema(tuple(columns), target, missing, tuple(cells), table.dialect.header != NO_HEADER)
    if not schema.used:
        raise InputError(" ".join(["No column is left to predict the target from.", *notes]))
    return schema, _Rows(table, Examples(schema.encode(table), y))


def _whole_rows(cells: pd.DataFrame, notes: list[str]) -> NDArray[np.bool_]:
    """Where a separator was lost, the cells after it may be in the wrong columns too."""
    is_whole = np.ones(len(cells), dtype=bool)
    for name, column in cells.items():
        if (broken := run_together(column)).any():
            found = f"{column[broken].iloc[0]!r} ({places(cells.index[broken])})"
            notes.append(f"Column {name!r} has two cells run together in {found}. Such rows are left out.")
            is_whole &= ~broken
    return is_whole


def _read_known(source: TableSource, schema: TableSchema, what: str, notes: list[str]) -> _Rows:
    table = schema.read(source)
    notes += [f"In the {what}: {note}" for note in table.notes]
    y, present = schema.encode_targets(table, what)
    check_labelled(table.cells.index, present, what, notes)
    table = replace(table, cells=table.cells[present])
    return _Rows(table, Examples(schema.encode(table, notes), y))


def _split(
    rows: _Rows, roles: Roles, n_folds: int | None, usual_folds: int, seed: int, notes: list[str]
) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    """The folds, and the rows on which columns are ranked."""
    x, y = rows.examples.x, rows.examples.y
    if roles.time is not None:
        folds = hold_out_the_latest(read_times(rows.column(roles.time, "time column"), Conventions(rows.table, [])))
        return folds, folds != 0
    groups = keeping_duplicates_together(rows.examples, notes)
    if roles.group is not None:
        own = read_groups(rows.column(roles.group, "group column"))
        # Where chance makes rows of different groups alike, joining them all could leave nothing to split.
        groups = own if groups is None or (both := joined(own, groups)).max() < own.max() / 2 else both
        n_folds = n_folds or min(usual_folds, int(groups.max()) + 1)
    n_folds = n_folds or usual_folds
    if n_folds == 1 or x.shape[1] <= _MANY_COLUMNS or (groups is not None and groups.max() < n_folds):
        folds = assign_folds(y, n_folds, seed, groups)
        return folds, folds != 0
    # Among many columns some fit any rows by chance, so the rows that rank them must never validate.
    folds = assign_folds(y, n_folds + 1, seed, groups)
    folds[folds == n_folds] = ALWAYS_TRAINS
    return folds, folds == ALWAYS_TRAINS


def _with_validation(
    rows: _Rows, held: _Rows, weight: str | None, notes: list[str]
) -> tuple[Examples, NDArray[np.int8], NDArray[np.float64] | None]:
    require_rows(n_rows := len(rows.examples.y))
    y = held.examples.y
    if not (is_known := y >= 0 if y.ndim == 1 else np.ones(len(y), dtype=bool)).all():
        notes.append(f"{(~is_known).sum()} validation rows have a class that training lacks, and are left out.")
    examples = Examples(
        np.concatenate([rows.examples.x, held.examples.x[is_known]]), np.concatenate([rows.examples.y, y[is_known]])
    )
    folds = np.where(np.arange(len(examples.y)) < n_rows, ALWAYS_TRAINS, 0).astype(np.int8)
    if (weights := rows.weights(weight)) is None:
        return examples, folds, None
    held_weights = held.weights(weight)
    held_weights = np.full(len(y), weights.mean()) if held_weights is None else held_weights
    return examples, folds, np.concatenate([weights, held_weights[is_known]])


def _train_on_duplicates(examples: Examples, folds: NDArray[np.int8], notes: list[str]) -> None:
    groups = duplicate_groups(examples)
    is_seen = (folds == 0) & np.isin(groups, groups[folds != 0])
    if (folds == 0).sum() == is_seen.sum():
        raise InputError("No validation row is new: each is also a training row, or has a class that training lacks.")
    if is_seen.any():
        folds[is_seen] = ALWAYS_TRAINS
        notes.append(f"{is_seen.sum():,} validation rows are also training rows, and do not validate.")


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


def _features(schema: TableSchema, examples: Examples, trains: NDArray[np.bool_]) -> tuple[Feature, ...]:
    rows = np.flatnonzero(trains)[:: -(-int(trains.sum()) // _RANKING_ROWS)]
    scores = relevance(examples.x[rows], examples.y[rows], [bool(column.levels) for column in schema.used])
    return tuple(
        Feature(column.name, len(column.levels), bool(np.isnan(values).any()), round(float(score), 6))
        for column, values, score in zip(schema.used, examples.x.T, scores, strict=True)
    )
