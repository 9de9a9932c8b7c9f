"""From a user's table to a dataset."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import describe_rows, text_of
from treetune.inputs.columns import Column, ColumnKind
from treetune.inputs.dataset import Examples
from treetune.inputs.dialect import NO_HEADER
from treetune.inputs.errors import InputError
from treetune.inputs.files import progress
from treetune.inputs.guessing.kinds import guess_column
from treetune.inputs.monotone import (
    Direction,
    as_ordered,
    check_target,
    notes_on_contrary_columns,
    positive_or_second,
    sign_of,
)
from treetune.inputs.parsing.codes import codes_in
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.numbers import find_run_together
from treetune.inputs.parsing.wide import with_plain_numbers_typed
from treetune.inputs.preparing.earlier_reading import EarlierReading
from treetune.inputs.preparing.labelled_rows import (
    LabelledRows,
    find_targets,
    names_of_targets,
    read_labelled_rows,
    require_column,
)
from treetune.inputs.preparing.leaks import leak_warnings
from treetune.inputs.preparing.prepared import PreparedData, Samples, check_labelled, class_warnings
from treetune.inputs.preparing.relevance import relevance
from treetune.inputs.preparing.roles import Roles, as_repeats
from treetune.inputs.preparing.splits import default_folds
from treetune.inputs.preparing.table_splits import TableSplit, split_table
from treetune.inputs.problem import Feature, Problem, Task
from treetune.inputs.schema import TableSchema, without_gaps
from treetune.inputs.tables import RawTable, TableSource, read_table
from treetune.inputs.targets import infer_target, target_shapes, with_positive

_RANKING_ROWS = 10_000


def prepare_table(
    source: TableSource,
    targets: Sequence[str],
    *,
    task: Task | None = None,
    test: TableSource | None = None,
    positive: str | None = None,
    kinds: Mapping[str, ColumnKind] | None = None,
    earlier: EarlierReading | None = None,
    roles: Roles | None = None,
    missing: Sequence[str] = (),
    monotone: Mapping[str, Direction] | None = None,
    n_folds: int | None = None,
    for_ensemble: bool = True,
    seed: int = 0,
) -> PreparedData:
    """Read a table, and split it for a search.

    Args:
        source: The training table.
        targets: The columns to predict. A comma separates names too, unless a column has it.
        task: What the user said it is, or None to guess.
        test: A table of test rows.
        positive: Of two classes, the positive one's label.
        kinds: How to read columns, where that is not to be guessed.
        earlier: How the model that is refitted read them.
        roles: The file and the columns that say how rows are used.
        missing: More spellings of a gap.
        monotone: The columns along which the answer may move one way only.
        n_folds: How many folds, or None to choose by the table's size.
        for_ensemble: Whether an ensemble is wanted, which makes folds worth their time on larger tables.
        seed: That of the split.
    """
    roles = roles or Roles()
    roles.check(n_folds)
    notes: list[str] = []
    table = earlier.read(source) if earlier else read_table(source, names_of_targets(targets))
    schema, typed, y = _read_training_data(table, targets, task, kinds or {}, earlier, roles, missing, notes)
    schema = replace(schema, target=with_positive(schema.target, positive))
    schema, signs = _with_monotone(schema, typed.cells, monotone or {}, notes)
    emptied = replace(typed, cells=without_gaps(typed, schema.missing))
    rows = LabelledRows(emptied, Examples(schema.encode(typed, notes), y))
    validation = (
        None if roles.validation is None else read_labelled_rows(roles.validation, schema, "validation data", notes)
    )
    n_columns = len(schema.used)
    usual_folds = default_folds(len(y), n_columns, for_ensemble)
    split = split_table(rows, validation, roles, n_columns, n_folds, usual_folds, seed, notes)
    features = _features(schema, split, signs)
    target = schema.target
    shapes = target_shapes(split.examples.y)
    problem = Problem(
        target.task,
        target.output_names,
        len(split.folds),
        features,
        texts=schema.texts,
        target_shapes=shapes,
        target_scales=target.scales,
        positive=positive_or_second(target),
    )
    notes += leak_warnings(schema, problem, split.examples.x, split.examples.y)
    if signs:
        ranked = _ranking_rows(split)
        notes += notes_on_contrary_columns(schema, problem, split.examples.x[ranked], split.examples.y[ranked])
    dataset = replace(split.as_dataset(problem, roles), positions=_positions(table, typed, len(split.folds)))
    test_examples = None if test is None else read_test_table(test, schema, notes, roles.weight)
    notes += class_warnings(schema.target, split.examples, test_examples)
    samples = _samples(typed.cells.iloc[dataset.sample_rows()], schema)
    return PreparedData(schema, dataset, test_examples, tuple(dict.fromkeys(notes)), samples)


def read_test_table(source: TableSource, schema: TableSchema, notes: list[str], weight: str | None = None) -> Examples:
    """Read labelled rows as `schema` says. If the table has the column `weight`, rows are repeated by it."""
    rows = read_labelled_rows(source, schema, "test data", notes)
    weights = rows.weights(weight)
    if weights is None:
        return rows.examples
    repeats = as_repeats(weights, rows.examples.y)
    return Examples(np.repeat(rows.examples.x, repeats, axis=0), np.repeat(rows.examples.y, repeats, axis=0))


def _read_training_data(
    table: RawTable,
    targets: Sequence[str],
    task: Task | None,
    kinds: Mapping[str, ColumnKind],
    earlier: EarlierReading | None,
    roles: Roles,
    missing: Sequence[str],
    notes: list[str],
) -> tuple[TableSchema, RawTable, NDArray[Any]]:
    """Return the schema, the rows that are kept as they were typed, and their targets."""
    notes += table.notes
    if table.has_unused_index:
        notes.append("The index is left out, since it has no name. To use it, name it or make it a column.")
    missing = tuple(dict.fromkeys([*(earlier.schema.missing if earlier else ()), *missing, *table.dialect.missing]))
    cells = without_gaps(table, missing)
    conventions = Conventions(replace(table, cells=cells), notes)
    target_names = find_targets(cells, targets)
    kinds = _given_kinds(cells, kinds, roles)

    verbatim = kinds.get(target_names[0]) == "category"
    is_number = kinds.get(target_names[0]) == "number"
    task = task or ("classification" if verbatim else "regression" if is_number else None)
    target = infer_target(cells[target_names], task, not table.is_typed, conventions, notes, verbatim, is_number)
    target = earlier.target(target, notes) if earlier else target
    y, is_labelled = target.encode(cells[target_names], conventions, trust_saved_mark=True)
    check_labelled(cells.index, is_labelled, "data", notes)

    if not earlier:
        cells = with_plain_numbers_typed(cells, cells.columns.difference([*kinds, *target_names]))
    is_whole = _whole_rows(cells.drop(columns=[name for name in kinds if kinds[name] != "number"]), notes)
    y = y[is_whole[is_labelled]]
    is_kept = is_labelled & is_whole
    if not is_kept.all():
        cells = cells[is_kept]
        table = replace(table, cells=table.cells[is_kept])

    input_names = [name for name in cells if name not in target_names]
    if earlier:
        columns = tuple(earlier.columns(cells[input_names], conventions, notes))
    else:
        counted = zip(progress.counting("Reading columns", input_names), cells[input_names].items(), strict=True)
        columns = tuple(guess_column(own, kinds.get(name), conventions, notes) for name, (_, own) in counted)
    if not (earlier and earlier.is_binding):
        columns = _with_own_names(_with_codes(columns, table, missing), set(table.cells.columns))
    schema = TableSchema(columns, target, missing, tuple(cells), table.dialect.header != NO_HEADER)
    if not schema.used:
        raise InputError(" ".join(["No column is left to predict the target from.", *notes]))
    return schema, table, y


def _samples(rows: pd.DataFrame, schema: TableSchema) -> Samples:
    """Return the inputs of a few rows as text."""
    names = [column.name for column in schema.inputs]
    cells = rows[names].to_numpy(object)
    return {
        name: [text_of(cell) for cell in own]
        for name, own in zip(names, np.where(pd.isna(cells), "", cells).T, strict=True)
    }


def _positions(whole: RawTable, kept: RawTable, n_rows: int) -> NDArray[np.intp] | None:
    """Find the kept rows in the whole table, if some were left out. Those of a validation file follow its last."""
    if len(kept.cells) == len(whole.cells):
        return None
    following = len(whole.cells) + np.arange(n_rows - len(kept.cells))
    return np.append(whole.cells.index.get_indexer(kept.cells.index), following)


def _with_codes(columns: Sequence[Column], typed: RawTable, missing: Sequence[str]) -> list[Column]:
    """Give each number and category the codes that stand in it."""
    conventions = Conventions(typed, [])
    return [
        replace(column, codes=codes_in(typed.cells[column.name], missing, conventions))
        if missing and column.kind in ("number", "category")
        else column
        for column in columns
    ]


def _with_own_names(columns: list[Column], taken: set[str]) -> tuple[Column, ...]:
    """Give each column's codes, or a text's length, a name that no column of the table has."""

    def free_name(column: Column, part: str) -> str:
        names = (f"{column.name} ({part} {number})" for number in itertools.count(2))
        return next(name for name in names if name not in taken)

    named = []
    for column in columns:
        if column.codes and column.code_column.name in taken:
            column = replace(column, codes_name=free_name(column, "code"))
        if column.kind == "text" and column.features[0].name in taken:
            column = replace(column, length_name=free_name(column, "length"))
        named.append(column)
    return tuple(named)


def _with_monotone(
    schema: TableSchema, cells: pd.DataFrame, monotone: Mapping[str, Direction], notes: list[str]
) -> tuple[TableSchema, dict[int, int]]:
    """Return the schema with each monotone column as one number, and `Feature.monotone` by that number's place."""
    directions: dict[str, Direction] = {}
    for given, direction in monotone.items():
        check_target(schema.target)
        name = require_column(cells, given, "column for --monotone called")
        if name in schema.target.names:
            raise InputError(f"--monotone names the target, {name!r}. Name the input columns that it should follow.")
        if directions.setdefault(name, direction) != direction:
            raise InputError(f"--monotone gives {name!r} both up and down. Give one of them.")
    columns: list[Column] = []
    signs = {}
    place = 0
    for column in schema.columns:
        if column.name in directions:
            column = replace(as_ordered(column, notes), codes=column.codes, codes_name=column.codes_name)
            signs[place] = sign_of(directions[column.name], schema.target)
        columns.append(column)
        place += len(column.features)
    return replace(schema, columns=tuple(columns)), signs


def _given_kinds(frame: pd.DataFrame, kinds: Mapping[str, ColumnKind], roles: Roles) -> dict[str, ColumnKind]:
    """Return `kinds` under the table's own names. The group and the weight are ignored, unless they are among them."""
    given = {require_column(frame, name, "column"): kind for name, kind in kinds.items()}
    for role, name in (("group", roles.group), ("weight", roles.weight)):
        if name is not None:
            given.setdefault(require_column(frame, name, f"{role} column"), "ignored")
    return given


def _whole_rows(cells: pd.DataFrame, notes: list[str]) -> NDArray[np.bool_]:
    """Mark the rows that lost no separator. After a lost one, the cells may be in the wrong columns too."""
    is_whole = np.ones(len(cells), dtype=bool)
    for name, column in cells.items():
        is_broken = find_run_together(column)
        if is_broken.any():
            found = f"{column[is_broken].iloc[0]!r} ({describe_rows(cells.index[is_broken])})"
            notes.append(f"Column {name!r} has two cells run together in {found}. Such rows are left out.")
            is_whole &= ~is_broken
    return is_whole


def _ranking_rows(split: TableSplit) -> NDArray[np.intp]:
    rows = np.flatnonzero(split.ranks_columns)
    return rows[:: math.ceil(len(rows) / _RANKING_ROWS)]


def _features(schema: TableSchema, split: TableSplit, signs: Mapping[int, int]) -> tuple[Feature, ...]:
    x = split.examples.x[:, : len(schema.used)]
    rows = _ranking_rows(split)
    scores = relevance(x[rows], split.examples.y[rows], [bool(column.levels) for column in schema.used])
    code_columns = {column.code_column.name for column in schema.columns if column.codes}
    return tuple(
        Feature(
            column.name,
            len(column.levels),
            has_missing=bool(np.isnan(values).any()),
            relevance=round(float(score), 6),
            monotone=signs.get(place, 0),
            holds_codes=column.name in code_columns,
        )
        for place, (column, values, score) in enumerate(zip(schema.used, x.T, scores, strict=True))
    )
