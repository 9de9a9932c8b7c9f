"""The columns of the input matrix as a family's SQL sees them."""

from collections import defaultdict
from collections.abc import Sequence

from treetune.inputs.schema import TableSchema
from treetune.models.sql.columns.categories import CategoryReader
from treetune.models.sql.columns.dates import DateReader
from treetune.models.sql.columns.numbers import NumberReader
from treetune.models.sql.columns.reader import MISSING, ColumnReader, Reading, unlike_any
from treetune.models.sql.columns.texts import TextReader
from treetune.models.sql.dialects import SqlDialect
from treetune.models.sql.literals import Lines, is_among, upper_bound

_READERS: dict[str, type[ColumnReader]] = {
    "number": NumberReader,
    "category": CategoryReader,
    "date": DateReader,
    "text": TextReader,
}


class Features:
    """Words conditions about columns of the input matrix, given by index, and notes what must be read for them.

    Args:
        schema: How the table is read.
        dialect: The database's.

    Attributes:
        columns: Those of the input matrix.
        cuts: For each of them, the numbers that it was compared with.
    """

    def __init__(self, schema: TableSchema, dialect: SqlDialect) -> None:
        self.dialect = dialect
        self.columns = schema.used
        self.cuts: dict[int, list[float]] = defaultdict(list)
        self.reading = Reading(dialect, schema.missing)
        self.aliases = self.reading.aliases
        self._readers = [_READERS[column.kind](column, self.reading) for column in schema.inputs]
        self._places = [(reader, place) for reader in self._readers for place in range(len(reader.aliases))]

    def value(self, column: int) -> str:
        """Return a column's alias. A number is a float32 in double precision or NULL, and a category is never NULL."""
        reader, place = self._places[column]
        reader.asked.setdefault(place, set())
        return reader.aliases[place]

    def is_missing(self, column: int, negated: bool = False) -> Lines:
        """Write that a cell is a gap."""
        if self.columns[column].kind == "category":
            return self.is_among(column, (), missing=True, negated=negated)
        return [f"{self.value(column)} IS {'NOT NULL' if negated else 'NULL'}"]

    def is_at_most(self, column: int, cut: float, negated: bool = False, value: str | None = None) -> Lines:
        """Write that a number is at most `cut` in float32. `value` may name the column with its gaps filled."""
        self.cuts[column].append(cut)
        return [f"{value or self.value(column)} {'>' if negated else '<='} {upper_bound(cut)}"]

    def is_among(self, column: int, codes: Sequence[int], missing: bool = False, negated: bool = False) -> Lines:
        """Write that a category is one of those with these indices or, with `missing`, a gap."""
        value = self.value(column)
        reader, place = self._places[column]
        levels = self.columns[column].levels
        reader.asked[place].update(codes)
        texts = [levels[code] for code in codes]
        if missing:
            texts.append(unlike_any(MISSING, levels))
        return is_among(value, [self.dialect.string(text) for text in texts], negated)

    def write_reading(self) -> list[str]:
        """Fill the steps of `reading` for all that was asked about, and return the names of the table's columns."""
        readers = [reader for reader in self._readers if reader.asked]
        for reader in readers:
            reader.write()
        return [reader.column.name for reader in readers]
