"""The rows of a table that have a target, both as cells and as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.dataset import Examples
from treetune.inputs.errors import InputError, listing, unknown_name
from treetune.inputs.files.grid import ExpectedNames
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.preparing.prepared import check_labelled
from treetune.inputs.preparing.roles import read_weights
from treetune.inputs.schema import TableSchema
from treetune.inputs.tables import RawTable, TableSource, find_column


@dataclass(frozen=True)
class LabelledRows:
    """A table and its examples, row for row."""

    table: RawTable
    examples: Examples

    def column(self, name: str, what: str) -> pd.Series:
        """Return the cells of the column `name`. If there is none, the message calls it `what`."""
        return self.table.cells[require_column(self.table.cells, name, what)]

    def weights(self, name: str | None) -> NDArray[np.float64] | None:
        """Read the column `name` as weights, if the table has it."""
        found = find_column(self.table.cells, name) if name else None
        if not found:
            return None
        return read_weights(self.table.cells[found], Conventions(self.table, []))


def read_labelled_rows(source: TableSource, schema: TableSchema, what: str, notes: list[str]) -> LabelledRows:
    """Read a further table as the training table was read. Messages and `notes` call it `what`."""
    table = schema.read(source)
    notes += [f"In the {what}: {note}" for note in table.notes]
    y, present = schema.encode_targets(table, what)
    check_labelled(table.cells.index, present, what, notes)
    table = replace(table, cells=table.cells[present])
    return LabelledRows(table, Examples(schema.encode(table, notes), y))


def require_column(frame: pd.DataFrame, name: str, what: str) -> str:
    """Find a column as `find_column` does. If there is none, the message calls it `what`."""
    found = find_column(frame, name)
    if found is None:
        raise unknown_name(what, name, frame.columns)
    return found


def names_of_targets(targets: Sequence[str]) -> ExpectedNames:
    """Return what the user's targets tell of a training file's header."""
    return ExpectedNames([part for name in targets for part in (name, *name.split(","))])


def find_targets(frame: pd.DataFrame, targets: Sequence[str]) -> list[str]:
    """Find the columns to predict. A comma separates their names too, unless a column has it."""
    if not targets:
        raise InputError(f"Name the column to predict with --target. Columns: {listing([*frame], 25)}.")
    names = []
    for target in targets:
        parts = [target] if find_column(frame, target) else target.split(",")
        names += [require_column(frame, part, "target column") for part in parts]
    return list(dict.fromkeys(names))
