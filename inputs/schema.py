"""How the training data was read. It is saved with a model, and reads new data the same way."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import describe_rows, without_declared_gaps
from treetune.inputs.columns import Column, Spelling
from treetune.inputs.errors import InputError, listing
from treetune.inputs.files.grid import ExpectedNames
from treetune.inputs.files.limits import check_words_fit
from treetune.inputs.parsing.codes import match_codes, notes_on_respelled_codes
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.numbers import find_run_together
from treetune.inputs.problem import Text
from treetune.inputs.tables import RawTable, TableSource, find_column, read_table
from treetune.inputs.targets import Target


@dataclass(frozen=True)
class TableSchema:
    """A table's kinds, vocabularies and spellings. Statistics belong to each model, which fits them on its own rows."""

    columns: tuple[Column, ...]
    target: Target
    missing: tuple[str, ...] = ()
    """The gaps that the user declared."""
    header: tuple[str, ...] = ()
    """All the training table's names, in order, for a file that has none."""
    had_header: bool = True

    @property
    def inputs(self) -> list[Column]:
        """The columns that new data must have."""
        return [column for column in self.columns if column.kind != "ignored"]

    @property
    def used(self) -> list[Column]:
        """The columns of the input matrix, where a date is several numbers and a column's codes follow it."""
        return [feature for column in self.columns for feature in column.features]

    @property
    def sources(self) -> list[Column]:
        """For each of `used`, the table's column that it comes from."""
        return [column for column in self.columns for _ in column.features]

    @property
    def texts(self) -> tuple[Text, ...]:
        """Where the input matrix holds the words of each column that has any."""
        texts = []
        place = 0
        slot = len(self.used)
        for column in self.columns:
            if column.words:
                texts.append(Text(place, slot, column.word_slots, len(column.words)))
            place += len(column.features)
            slot += column.word_slots
        return tuple(texts)

    @property
    def names(self) -> ExpectedNames:
        """What to expect of the columns of a new file."""
        without_targets = [name for name in self.header if name not in self.target.names]
        return ExpectedNames(
            [column.name for column in self.inputs], [self.header, without_targets], not self.had_header
        )

    def read(self, source: TableSource) -> RawTable:
        """Read a table of new data, without interpreting its cells."""
        return read_table(source, self.names)

    def encode(
        self, table: RawTable | pd.DataFrame, notes: list[str] | None = None, rows: Any = slice(None)
    ) -> NDArray[np.float32]:
        """Make the input matrix: `used`, and then the slots of `texts`. Extra columns are ignored.

        Args:
            table: New data.
            notes: Gains a note for each doubtful reading.
            rows: The positions of the rows to encode. The whole table still settles what they leave open.
        """
        table = table if isinstance(table, RawTable) else self.read(table)
        names = [column.name for column in self.inputs]
        typed = _columns_named(table, names, "The data lacks columns that the model needs").iloc[rows]
        cells = self._without_gaps(typed, table)
        notes = [] if notes is None else notes
        conventions = Conventions(table, notes)
        trust_saved_mark = self._mixes_marks
        texts = {text.feature: text for text in self.texts}
        n_slots = sum(text.n_slots for text in texts.values())
        if n_slots:  # the table's own cells were counted as it was read
            check_words_fit(len(cells), len(self.used) + n_slots)
        matrix = np.empty((len(cells), len(self.used) + n_slots), dtype=np.float32)
        place = 0
        for number, column in enumerate(self.inputs):
            column_cells = cells.iloc[:, number]
            if column.kind == "number":
                column_cells = _without_run_together(column_cells, notes)
            features = column.encode(column_cells, conventions, trust_saved_mark)
            if column.kind == "number":
                notes += notes_on_respelled_codes(column_cells, features[0], column.origin, self.missing)
            if column.codes:
                features.append(match_codes(typed.iloc[:, number], column.codes))
            if column.words:
                matrix[:, texts[place].slots] = column.encode_words(column_cells)
            for values in features:
                matrix[:, place] = values
                place += 1
        return matrix

    def encode_targets(self, table: RawTable, what: str = "data") -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Read a table's targets as `Target.encode` does. Messages call the table `what`."""
        cells = _columns_named(table, list(self.target.names), f"The {what} lacks the target")
        return self.target.encode(self._without_gaps(cells, table), Conventions(table, []), self._mixes_marks)

    @property
    def _mixes_marks(self) -> bool:
        """Whether training had both decimal marks. Then one column of a new file says nothing about another."""
        spellings = [*(column.spelling for column in self.columns), *self.target.spellings]
        return len({spelling.decimal for spelling in spellings} - {""}) > 1

    def _without_gaps(self, cells: pd.DataFrame, table: RawTable) -> pd.DataFrame:
        return without_gaps(cells, (*self.missing, *table.dialect.missing))


@dataclass(frozen=True)
class ImageSchema:
    """The shape of the training images, and their target."""

    shape: tuple[int, int, int]
    """Channels, height and width, to which every image is brought."""
    target: Target


Schema = TableSchema | ImageSchema


def without_gaps(cells: pd.DataFrame, missing: tuple[str, ...]) -> pd.DataFrame:
    """Empty the cells of a table that are among `missing`."""
    if not missing:
        return cells
    return pd.concat([without_declared_gaps(column, missing) for _, column in cells.items()], axis="columns")


def _columns_named(table: RawTable, names: list[str], complaint: str) -> pd.DataFrame:
    found = [find_column(table.cells, name) for name in names]
    lacking = [repr(name) for name, column in zip(names, found, strict=True) if column is None]
    if lacking:
        raise InputError(f"{complaint}: {listing(lacking)}. It has {listing([*table.cells], 8)}.")
    return table.cells[found]


def _without_run_together(cells: pd.Series, notes: list[str]) -> pd.Series:
    is_broken = find_run_together(cells)
    if not is_broken.any():
        return cells
    rows = describe_rows(cells.index[is_broken])
    notes.append(f"Column {cells.name!r} has two cells run together ({rows}), read as a gap.")
    return cells.mask(is_broken)


def schema_to_json(schema: Schema) -> dict[str, Any]:
    """Turn a schema into values that JSON can hold."""
    return {"kind": "table" if isinstance(schema, TableSchema) else "image", **asdict(schema)}


def schema_from_json(fields: dict[str, Any]) -> Schema:
    """Rebuild a schema from what `schema_to_json` made."""
    spellings = tuple(Spelling(**spelling) for spelling in fields["target"]["spellings"])
    target = replace(Target(**_with_tuples(fields["target"])), spellings=spellings)
    if fields["kind"] == "image":
        return ImageSchema(tuple(fields["shape"]), target)
    columns = tuple(map(_column_from_json, fields["columns"]))
    return TableSchema(columns, target, tuple(fields["missing"]), tuple(fields["header"]), fields["had_header"])


def _column_from_json(fields: dict[str, Any]) -> Column:
    return replace(Column(**_with_tuples(fields)), spelling=Spelling(**fields["spelling"]))


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
