"""How the training data was read. It is saved with a model, and reads new data the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import describe_rows
from treetune.inputs.columns import Column, Spelling
from treetune.inputs.errors import InputError, listing
from treetune.inputs.files import progress
from treetune.inputs.files.grid import ExpectedNames
from treetune.inputs.files.limits import check_words_fit
from treetune.inputs.parsing.codes import match_codes, notes_on_respelled_codes, without_codes
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.numbers import find_run_together
from treetune.inputs.parsing.wide import with_plain_numbers_typed
from treetune.inputs.plain_columns import encode_plain_columns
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
        wanted = [column.name for column in self.inputs]
        return ExpectedNames(wanted, [self.header, without_targets], not self.had_header, self.missing)

    @property
    def names_to_answer(self) -> ExpectedNames:
        """Likewise, where every row is to get an answer."""
        return replace(self.names, answers_every_row=True)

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
        table = self.read(table)
        names = [column.name for column in self.inputs]
        typed = _columns_named(table, names, "The data lacks columns that the model needs").iloc[rows]
        numbers = [name for name, column in zip(typed, self.inputs, strict=True) if column.kind == "number"]
        typed = with_plain_numbers_typed(typed, numbers)
        notes = [] if notes is None else notes
        conventions = Conventions(table, notes)
        missing = self._missing_in(table)
        trust_saved_mark = self._mixes_marks
        texts = {text.feature: text for text in self.texts}
        n_slots = sum(text.n_slots for text in texts.values())
        if n_slots:  # the table's own cells were counted as it was read
            check_words_fit(len(typed), len(self.used) + n_slots)
        matrix = np.empty((len(typed), len(self.used) + n_slots), dtype=np.float32)
        plain = {} if missing else encode_plain_columns(typed, self.inputs)
        place = 0
        for number, column in enumerate(progress.counting("Encoding columns", self.inputs)):
            if number in plain:
                matrix[:, place] = plain[number]
                place += 1
                continue
            as_typed = typed.iloc[:, number]
            mark = column.spelling.decimal
            column_cells = without_codes(as_typed, missing, conventions, mark)
            if column.kind == "number":
                column_cells = _without_run_together(column_cells, notes)
            features = column.encode(column_cells, conventions, trust_saved_mark)
            if column.kind == "number":
                notes += notes_on_respelled_codes(column_cells, features[0], column.origin, self.missing)
            if column.codes:
                features.append(match_codes(as_typed, column.codes, conventions, mark))
            if column.words:
                matrix[:, texts[place].slots] = column.encode_words(column_cells)
            for values in features:
                matrix[:, place] = values
                place += 1
        return matrix

    def encode_targets(self, table: RawTable, what: str = "data") -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Read a table's targets as `Target.encode` does. Messages call the table `what`."""
        cells = _columns_named(table, list(self.target.names), f"The {what} lacks the target")
        marks = {name: spelling.decimal for name, spelling in zip(cells, self.target.spellings, strict=False)}
        cells = without_gaps(replace(table, cells=cells), self._missing_in(table), marks)
        return self.target.encode(cells, Conventions(table, []), self._mixes_marks)

    @property
    def _mixes_marks(self) -> bool:
        """Whether training had both decimal marks. Then one column of a new file says nothing about another."""
        spellings = [*(column.spelling for column in self.columns), *self.target.spellings]
        return len({spelling.decimal for spelling in spellings} - {""}) > 1

    def _missing_in(self, table: RawTable) -> tuple[str, ...]:
        return (*self.missing, *table.dialect.missing)


@dataclass(frozen=True)
class ImageSchema:
    """The shape of the training images, and their target."""

    shape: tuple[int, int, int]
    """Channels, height and width, to which every image is brought."""
    target: Target
    column: str = ""
    """That of the images' files, if a table listed them."""


Schema = TableSchema | ImageSchema


def without_gaps(table: RawTable, missing: Sequence[str], saved_marks: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Return a table's cells with those emptied that are among `missing`. `saved_marks` are a model's, by column."""
    if not missing:
        return table.cells
    conventions = Conventions(table, [])
    marks = saved_marks or {}
    emptied = [without_codes(cells, missing, conventions, marks.get(str(name))) for name, cells in table.cells.items()]
    return pd.concat(emptied, axis="columns")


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
        return ImageSchema(tuple(fields["shape"]), target, fields.get("column", ""))
    columns = tuple(map(_column_from_json, fields["columns"]))
    return TableSchema(columns, target, tuple(fields["missing"]), tuple(fields["header"]), fields["had_header"])


def _column_from_json(fields: dict[str, Any]) -> Column:
    return replace(Column(**_with_tuples(fields)), spelling=Spelling(**fields["spelling"]))


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
