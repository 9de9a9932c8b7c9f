"""What each database spells in its own way. Arguments and results are pieces of SQL, unless they are called text."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import ClassVar

from treetune.inputs.cells import NO_VALUE
from treetune.inputs.errors import InputError, unknown_name

_PADDING = " \t\n\r\u00a0\u2009\u202f\u200b\ufeff"
_OTHER_SPACES = "\t\n\r\u00a0\u2009\u202f"
_ISO_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


class SqlDialect:
    """Standard SQL, from which the others depart. It keeps to what nearly every database has."""

    name: ClassVar[str] = "ansi"
    title: ClassVar[str] = "standard SQL"
    double: ClassVar[str] = "DOUBLE PRECISION"
    most_columns: ClassVar[int] = 1600
    most_compared: ClassVar[int] = 8
    """How many values `greatest` may be given."""
    names_differ_by_case: ClassVar[bool] = False
    longest_name: ClassVar[int | None] = None
    """The number of bytes after which the database cuts a name off."""
    runs_in_sqlite: ClassVar[bool] = True
    keeps_row_order: ClassVar[bool] = False
    """Whether a table's rows are read in the order in which they were loaded."""
    first_step: ClassVar[str] = "AS"
    """What stands between the name of the step that reads the table and its SELECT."""
    fence: ClassVar[tuple[str, str]] = (", COUNT(*) OVER () AS n_rows", "")
    """What follows a step's columns, and what follows its FROM, so that the database works each step out once.

    It would otherwise copy a step's expressions into every place that uses them, which multiplies from step to step.
    """
    cautions: ClassVar[tuple[str, ...]] = (
        "Standard SQL cannot tidy text: cells may be padded with spaces, but with nothing else, and the words of a "
        "category must be one space apart. A long dash is no gap.",
    )
    gap_words: ClassVar[tuple[str, ...]] = tuple(sorted(filter(str.isascii, NO_VALUE)))
    """In lower case, the texts that are a gap in a column of any kind, unless they are one of its categories."""
    for_true_lengths: ClassVar[str] = (
        " of at most 4,000 characters, without carriage returns, and with accents joined to their letters (NFC)"
    )
    """What more a text must be for `length` to count as `predict` does."""

    def identifier(self, text: str) -> str:
        """Quote a column's name."""
        _refuse_nul(text)
        return '"' + text.replace('"', '""') + '"'

    def string(self, text: str) -> str:
        """Quote a text."""
        _refuse_nul(text)
        return "'" + text.replace("'", "''") + "'"

    def trimmed(self, cell: str) -> str:
        """Turn a cell of any type into text without padding."""
        return f"TRIM(CAST({cell} AS VARCHAR(4000)))"

    def lower(self, value: str) -> str:
        """Put at least the letters of ASCII into lower case."""
        return f"LOWER({value})"

    def composed(self, value: str) -> str:
        """Join letters and their accents, if the database can."""
        return value

    def single_spaced(self, value: str) -> str:
        """Make one space of each run of white space, if the database can."""
        return value

    def length(self, value: str) -> str:
        """Count a text's characters, with a carriage return and its line feed as one, if the database can tell them."""
        return f"LENGTH({value})"

    def number(self, cell: str, written: str, is_plain: bool, complaint: str) -> list[str]:
        """Write the last branches of a CASE, which read a number or stop the query.

        Args:
            cell: As the table holds it.
            written: The cell as the text of a plain number.
            is_plain: Whether no unit or decimal comma had to be taken out for that.
            complaint: Text for the error, where the database has none of its own.
        """
        return [f"ELSE CAST({cell if is_plain else written} AS {self.double})"]

    def number_or_null(self, cell: str, written: str) -> str | None:
        """Read a cell that may be no number. None if the database cannot try."""
        return None

    def float32(self, value: str) -> str:
        """Round to the 24 bits of a float32, by Veltkamp's splitting with the factor 2^29 + 1."""
        return f"{value} * 536870913 - ({value} * 536870913 - {value})"

    def clipped(self, value: Sequence[str], low: str, high: str) -> list[str]:
        """Keep a value, given as lines, from `low` to `high`."""
        inner = [f"    {line}" for line in value]
        too_low = ["  WHEN", *inner, f"    < {low} THEN {low}"]
        too_high = ["  WHEN", *inner, f"    > {high} THEN {high}"]
        return ["CASE", *too_low, *too_high, "  ELSE", *inner, "END"]

    def greatest(self, values: Sequence[str]) -> str:
        """Choose the greatest of two or more values."""
        branches = [
            f"WHEN {' AND '.join(f'{value} >= {later}' for later in values[place + 1 :])} THEN {value}"
            for place, value in enumerate(values[:-1])
        ]
        return f"CASE {' '.join(branches)} ELSE {values[-1]} END"

    def moment(self, written: str, complaint: str) -> list[str]:
        """Write the last branches of a CASE, which read an ISO date or time as UTC, or stop the query."""
        raise InputError(
            "The model uses a column of dates, and standard SQL can tell neither a weekday nor a day of the year. "
            "Give --sql sqlite, postgresql or duckdb."
        )

    def date_field(self, moment: str, field: str) -> str:
        """Take from what `moment` read: year, month, day, hour, minute, second, doy, isodow or days_in_year."""
        raise NotImplementedError

    def without_zone(self, written: str) -> str:
        """Cut an ISO time off after its seconds or, if it has none, its minutes."""
        return f"SUBSTR({written}, 1, CASE WHEN SUBSTR({written}, 17, 1) = ':' THEN 19 ELSE 16 END)"


class Sqlite(SqlDialect):
    """SQLite, in which a column has no fixed type and a cast never fails."""

    name = "sqlite"
    title = "SQLite"
    double = "REAL"
    keeps_row_order = True
    most_compared = 100
    fence = ("", " LIMIT -1 OFFSET 0")
    cautions = ()
    gap_words = tuple(sorted(NO_VALUE))
    for_true_lengths = ", with accents joined to their letters (NFC)"
    _FORMATS: ClassVar = {"year": "Y", "month": "m", "day": "d", "hour": "H", "minute": "M", "second": "S", "doy": "j"}

    def string(self, text: str) -> str:
        return _with_character_codes(text, "CHAR")

    def trimmed(self, cell: str) -> str:
        return f"TRIM({cell}, CHAR({', '.join(str(ord(character)) for character in _PADDING)}))"

    def single_spaced(self, value: str) -> str:
        for space in _OTHER_SPACES:
            value = f"REPLACE({value}, CHAR({ord(space)}), ' ')"
        # Each space gets a mark after it. A mark before a space goes with that space, and then so do the others.
        return f"REPLACE(REPLACE(REPLACE({value}, ' ', CHAR(32, 1)), CHAR(1, 32), ''), CHAR(1), '')"

    def length(self, value: str) -> str:
        return f"LENGTH(REPLACE({value}, CHAR(13, 10), CHAR(10)))"

    def number(self, cell: str, written: str, is_plain: bool, complaint: str) -> list[str]:
        typed = f"WHEN TYPEOF({cell}) IN ('integer', 'real') THEN CAST({cell} AS REAL)"  # its text has only 15 digits
        return [typed, self._when_number(written), self._stop(complaint, written)]

    def number_or_null(self, cell: str, written: str) -> str:
        return f"CASE WHEN TYPEOF({cell}) = 'real' THEN {cell} {self._when_number(written)} END"

    def clipped(self, value: Sequence[str], low: str, high: str) -> list[str]:
        return [f"MAX({low}, MIN({high},", *(f"  {line}" for line in value), "))"]

    def greatest(self, values: Sequence[str]) -> str:
        return f"MAX({', '.join(values)})"

    def moment(self, written: str, complaint: str) -> list[str]:
        moment = f"DATETIME({written}, '+0 days')"
        return [
            f"WHEN {written} GLOB '{_ISO_DAY}*' AND {moment} IS NOT NULL THEN {moment}",
            self._stop(complaint, written),
        ]

    def date_field(self, moment: str, field: str) -> str:
        if field == "isodow":
            return f"CAST(REPLACE(STRFTIME('%w', {moment}), '0', '7') AS REAL)"
        if field == "days_in_year":
            return f"CAST(STRFTIME('%j', SUBSTR({moment}, 1, 4) || '-12-31') AS REAL)"
        return f"CAST(STRFTIME('%{self._FORMATS[field]}', {moment}) AS REAL)"

    def _when_number(self, written: str) -> str:
        # Text that is compared with a number becomes one only if all of it is a number.
        return f"WHEN CAST({written} AS REAL) = {written} THEN CAST({written} AS REAL)"

    def _stop(self, complaint: str, written: str) -> str:
        # Outside triggers there is no RAISE. A bad JSON path is an error too, and its message quotes the path.
        return f"ELSE JSON_EXTRACT('0', {self.string(complaint)} || {written})"


class _TypedDialect(SqlDialect):
    """What PostgreSQL and DuckDB share."""

    most_compared = 100
    runs_in_sqlite = False
    cautions = ()
    gap_words = tuple(sorted(NO_VALUE))

    def single_spaced(self, value: str) -> str:
        return f"REGEXP_REPLACE({value}, {self.string(_any_run_of(' ' + _OTHER_SPACES))}, ' ', 'g')"

    def length(self, value: str) -> str:
        return f"LENGTH(REPLACE({value}, CHR(13) || CHR(10), CHR(10)))"

    def number(self, cell: str, written: str, is_plain: bool, complaint: str) -> list[str]:
        return [f"ELSE CAST({written} AS {self.double})"]

    def float32(self, value: str) -> str:
        return f"CAST(CAST({value} AS REAL) AS {self.double})"

    def clipped(self, value: Sequence[str], low: str, high: str) -> list[str]:
        return [f"GREATEST({low}, LEAST({high},", *(f"  {line}" for line in value), "))"]

    def greatest(self, values: Sequence[str]) -> str:
        return f"GREATEST({', '.join(values)})"

    def moment(self, written: str, complaint: str) -> list[str]:
        in_utc = f"CAST({written} AS TIMESTAMPTZ) AT TIME ZONE 'UTC'"
        return [
            f"WHEN {written} ~ '^{_ISO_DAY}[ T].*:.*(Z|UTC|GMT|[-+][0-9:]+)$' THEN {in_utc}",
            f"WHEN {written} ~ '^{_ISO_DAY}.*$' THEN CAST({written} AS TIMESTAMP)",
            f"ELSE CAST({self.string(complaint)} || {written} AS TIMESTAMP)",
        ]

    def date_field(self, moment: str, field: str) -> str:
        if field == "days_in_year":
            return self.date_field(f"MAKE_DATE(CAST(EXTRACT(YEAR FROM {moment}) AS INTEGER), 12, 31)", "doy")
        value = f"CAST(EXTRACT({field.upper()} FROM {moment}) AS {self.double})"
        return f"FLOOR({value})" if field == "second" else value


class Postgresql(_TypedDialect):
    """PostgreSQL 12 and later. What is not the user's own text is in ASCII, and suits a database of any encoding."""

    name = "postgresql"
    title = "PostgreSQL"
    names_differ_by_case = True
    longest_name = 63
    first_step = "AS MATERIALIZED"  # or a large table's rows are shared out among workers, and come back shuffled
    fence = ("", " OFFSET 0")
    for_true_lengths = ", with accents joined to their letters (NFC), into a database that has an encoding"

    def string(self, text: str) -> str:
        plain = super().string(text)
        escaped = "".join(map(_escaped, plain))
        # After an E, a backslash means the same whatever standard_conforming_strings says.
        return plain if escaped == plain else f"E{escaped}"

    def trimmed(self, cell: str) -> str:
        # In a database of no encoding, TRIM would take single bytes off other letters.
        padding = _any_run_of(_PADDING)
        return f"REGEXP_REPLACE(CAST({cell} AS TEXT), {self.string(f'^{padding}|{padding}$')}, '', 'g')"

    def lower(self, value: str) -> str:
        return f'LOWER({value} COLLATE "C")'  # in a Turkish database, I would not become i

    def number_or_null(self, cell: str, written: str) -> str:
        # A code such as 1E999 must not be cast, since it would overflow.
        pattern = "'^[-+]?([0-9]{1,200}([.][0-9]{0,200})?|[.][0-9]{1,200})([eE][-+]?[0-9]{1,2})?$'"
        return f"CASE WHEN {written} ~ {pattern} THEN CAST({written} AS {self.double}) END"


class DuckDb(_TypedDialect):
    """DuckDB."""

    name = "duckdb"
    title = "DuckDB"
    double = "DOUBLE"
    keeps_row_order = True
    fence = ("", "")
    for_true_lengths = ""

    def string(self, text: str) -> str:
        return _with_character_codes(text, "CHR")

    def trimmed(self, cell: str) -> str:
        return f"TRIM(CAST({cell} AS TEXT), {self.string(_PADDING)})"

    def composed(self, value: str) -> str:
        return f"NFC_NORMALIZE({value})"

    def number_or_null(self, cell: str, written: str) -> str:
        return f"TRY_CAST({written} AS DOUBLE)"


DIALECTS = {dialect.name: dialect for dialect in (Sqlite(), Postgresql(), DuckDb(), SqlDialect())}


def get_dialect(name: str) -> SqlDialect:
    """Return the dialect called `name`, or raise an `InputError` with the choices."""
    if name not in DIALECTS:
        raise unknown_name("SQL dialect", name, DIALECTS)
    return DIALECTS[name]


def _refuse_nul(text: str) -> None:
    if re.search("[\0\ud800-\udfff]", text):
        raise InputError(f"SQL cannot hold the text {text!r}. Remove that character from the data, and search again.")


def _escaped(character: str) -> str:
    """Write a character for PostgreSQL, as its bytes if it is hidden or one of the dashes that stand for a gap."""
    if character.isprintable() and character not in "\u2013\u2014":
        return character.replace("\\", "\\\\")
    return "".join(f"\\x{byte:02X}" for byte in character.encode())


def _any_run_of(characters: str) -> str:
    return f"(?:{'|'.join(characters)})+"


def _with_character_codes(text: str, function: str) -> str:
    """Quote a text, with a call of `function` for each character that an editor would hide or change."""
    _refuse_nul(text)
    pieces: list[str] = []
    for is_printable, characters in groupby(text, str.isprintable):
        if is_printable:
            pieces.append(SqlDialect().string("".join(characters)))
        else:
            pieces += [f"{function}({ord(character)})" for character in characters]
    return " || ".join(pieces) or "''"
