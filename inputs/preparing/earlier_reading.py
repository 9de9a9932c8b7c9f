"""Reading new training data as an earlier model's was read, so that the new model can stand in for it."""

from dataclasses import dataclass, replace

import pandas as pd

from treetune.inputs.cells import text_of
from treetune.inputs.columns import Column
from treetune.inputs.errors import InputError, listing
from treetune.inputs.guessing.kinds import column_like
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.levels import match_levels
from treetune.inputs.schema import TableSchema
from treetune.inputs.tables import RawTable, TableSource, find_column
from treetune.inputs.targets import Target


@dataclass(frozen=True)
class EarlierReading:
    """The schema of the model that a refit repeats.

    Args:
        schema: Gives the columns and their kinds.
        is_binding: Whether its categories, classes and origins stay too, since stored splits refer to them.
    """

    schema: TableSchema
    is_binding: bool

    def read(self, source: TableSource) -> RawTable:
        """Read a table and give its columns the model's names, or raise an `InputError` if it lacks one."""
        table = self.schema.read(source)
        needed = [*(column.name for column in self.schema.inputs), *self.schema.target.names]
        found = {name: find_column(table.cells, name) for name in needed}
        lacking = [repr(name) for name, own in found.items() if own is None]
        if lacking:
            raise InputError(
                f"The data lacks columns that the model needs: {listing(lacking)}. Add them, or search anew."
            )
        return replace(table, cells=table.cells.rename(columns={own: name for name, own in found.items()}))

    def target(self, found: Target, notes: list[str]) -> Target:
        """Return the model's own target if the data has the same classes, and otherwise the one that was `found`."""
        earlier = self.schema.target
        if not earlier.labels:
            return found
        codes = match_levels(pd.Series(found.output_names), tuple(map(text_of, earlier.labels)))
        if sorted(codes) == list(range(len(earlier.labels))):
            return earlier
        change = (
            f"The data has the classes {listing(found.output_names)}, and the model {listing(earlier.output_names)}."
        )
        if self.is_binding:
            raise InputError(f"{change} Drop --keep-structure.")
        notes.append(change)
        return found

    def columns(self, cells: pd.DataFrame, conventions: Conventions, notes: list[str]) -> list[Column]:
        """Decide how to read the inputs among `cells`, in the model's order. All others are ignored."""
        inputs = {column.name: column for column in self.schema.inputs}
        others = [name for name in cells if name not in inputs]
        new = [repr(name) for name in others if name not in self.schema.header]
        if new:
            notes.append(f"A refit reads no column that its model does not: {listing(new)}. To use them, search anew.")
        read = [
            column if self.is_binding else column_like(column, cells[name], conventions, notes)
            for name, column in inputs.items()
        ]
        return [*read, *(Column(name, "ignored") for name in others)]
