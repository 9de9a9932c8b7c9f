"""Writing a model as SQL by its family's hook, and checking the query's answers."""

import math
import sqlite3
import warnings
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import pandas as pd

from treetune.inputs.errors import InputError
from treetune.inputs.profiles.unfamiliar import UnfamiliarValuesWarning
from treetune.inputs.schema import TableSchema
from treetune.models.predictor import Predictor
from treetune.models.registry import FAMILIES
from treetune.models.sql.dialects import SqlDialect, get_dialect
from treetune.models.sql.probes import make_probes
from treetune.models.sql.query import Query, write_query
from treetune.models.sql.steps import TABLE
from treetune.search.errors import ExportError
from treetune.search.shipping.learners import sole_learner

_REMEDY = "Nothing was written. Export another pick, or leave out --sql."
_TOLERANCE = 1e-7
"""How far an answer may be off: in probability, or as a share of a target's largest predicted value."""


def model_as_sql(predictor: Predictor, dialect_name: str, keep: Sequence[str] = ()) -> Query:
    """Write a model as one query. If SQLite can run it, it is checked on made-up rows.

    Args:
        predictor: The model.
        dialect_name: One of `DIALECTS`.
        keep: Columns of the table that the query gives first.

    Raises:
        InputError: There is no such dialect, or the model cannot be written in it.
        ExportError: The query answers otherwise than the model.
    """
    dialect = get_dialect(dialect_name)
    saved = predictor.saved
    learner = sole_learner(saved)
    writer = learner.sql_writer if learner else None
    if writer is None or not isinstance(saved.schema, TableSchema):
        raise _no_sql_error(predictor)
    query = write_query(writer, predictor.members[0].tree, saved.schema, saved.problem, dialect, keep, saved.decision)
    if dialect.runs_in_sqlite:
        _check(query, predictor, make_probes(saved.schema, query.cuts), keep)
    return query


def _no_sql_error(predictor: Predictor) -> InputError:
    if predictor.takes_images:
        return InputError("A model of images cannot be written as SQL. Leave out --sql.")
    problem = predictor.saved.problem
    picks = [
        family.pick.name
        for family in FAMILIES.values()
        if family.pick and family.supports(problem) and family.learner(family.configure({}), problem).sql_writer
    ]
    members = predictor.members
    found = f"an ensemble of {len(members)} models" if members[1:] else f"a model of the family {members[0].family}"
    return InputError(
        f"This is {found}, which cannot be written as SQL. "
        f"Export {' or '.join(f'JOB:{pick}' for pick in picks)}, or leave out --sql."
    )


def _check(query: Query, predictor: Predictor, probes: pd.DataFrame, keep: Sequence[str]) -> None:
    with warnings.catch_warnings(action="ignore", category=UnfamiliarValuesWarning):
        expected = predictor.predict_frame(probes)
    table = probes[list(query.columns)]
    known = {name.encode().lower() for name in table}
    table = table.assign(**{name: None for name in keep or ["key"] if name.encode().lower() not in known})
    try:
        answers = pd.DataFrame(_run_in_sqlite(query.text, table)).iloc[:, len(keep) :]
    except sqlite3.Error as error:
        raise ExportError(f"SQLite {sqlite3.sqlite_version} cannot run the query: {error}. {_REMEDY}") from error
    is_wrong = np.zeros(len(probes), dtype=bool)
    if predictor.schema.target.labels:
        is_wrong |= answers.iloc[:, 0].to_numpy() != expected.iloc[:, 0].to_numpy()
        answers = answers.iloc[:, 1:]
        expected = expected.iloc[:, 1:]
    values = expected.to_numpy(np.float64)
    size = 1.0 if predictor.schema.target.labels else np.abs(values).max(axis=0)
    is_wrong |= ~(np.abs(answers.to_numpy(np.float64) - values) <= _TOLERANCE * size).all(axis=1)  # NULL is wrong too
    if is_wrong.any():
        count = f"{is_wrong.sum()} of {len(probes)}"
        raise ExportError(f"SQLite answers otherwise than treetune for {count} made-up rows. {_REMEDY}")


def _run_in_sqlite(text: str, table: pd.DataFrame) -> list[tuple[object, ...]]:
    names = ", ".join(map(SqlDialect().identifier, table))
    with closing(sqlite3.connect(":memory:")) as database:
        database.create_function("exp", 1, math.exp)  # this SQLite may have been built without it
        database.execute(f"CREATE TABLE {TABLE} ({names})")
        database.executemany(
            f"INSERT INTO {TABLE} VALUES ({', '.join('?' * table.shape[1])})", table.to_numpy().tolist()
        )
        return database.execute(text).fetchall()
