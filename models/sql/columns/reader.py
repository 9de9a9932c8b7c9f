"""What the readers of all kinds of columns share."""

import math
import string
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from treetune.inputs.cells import comparable_value, fold_text
from treetune.inputs.columns import Column
from treetune.models.sql.dialects import SqlDialect
from treetune.models.sql.literals import Lines, case, is_among, number, when
from treetune.models.sql.steps import TABLE, Aliases, Step

MISSING = "(missing)"
_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Reading:
    """The steps that turn a table's cells into the model's inputs.

    Args:
        dialect: The database's.
        declared: The gaps that the user declared.

    Attributes:
        cautions: What the user must see to when loading the table, because the query cannot.
    """

    def __init__(self, dialect: SqlDialect, declared: tuple[str, ...]) -> None:
        self.dialect = dialect
        self.declared = declared
        self.aliases = Aliases()
        self.cautions: list[str] = []
        self.cells = Step("cells", "The columns that the model uses.")
        self.texts = Step("texts", "Each cell as text, without padding.")
        self.parsed = Step("parsed", "What the text stands for. A cell that cannot be read stops the query.")
        self.known = Step("known", "Gaps, declared codes, categories as they were spelled in training, parts of dates.")
        self.rounded = Step("rounded", "Numbers as the model holds them: within 1e30, and rounded to 32 bits.")

    @property
    def steps(self) -> list[Step]:
        """All of them, in their order."""
        return [self.cells, self.texts, self.parsed, self.known, self.rounded]

    def take(self, name: str, alias: str) -> None:
        """Select the table's column `name` as `alias`."""
        # Without the table's name, SQLite would take a column that is not there for a text.
        self.cells.columns[alias] = [f"{TABLE}.{self.dialect.identifier(name)}"]


class ColumnReader(ABC):
    """Writes the steps for one column of the table, as far as the model asks for its features.

    Args:
        column: How `predict` reads it.
        reading: The steps to write into.

    Attributes:
        aliases: The name that each of the column's features has after the last step.
        asked: For each feature that the model uses, the indices of the categories that it names.
    """

    def __init__(self, column: Column, reading: Reading) -> None:
        self.column = column
        self.reading = reading
        self.dialect = reading.dialect
        self.aliases = [reading.aliases.claim(each.name, _less(each.origin)) for each in column.features]
        self.asked: dict[int, set[int]] = {}

    @abstractmethod
    def write(self) -> None:
        """Add the column to the steps, and any caution about it."""

    def _take_cell(self) -> str:
        cell = self._alias("cell")
        self.reading.take(self.column.name, cell)
        return cell

    def _alias(self, role: str) -> str:
        return self.reading.aliases.claim(self.column.name, f" ({role})")

    def _is_among(self, value: str, texts: Iterable[str]) -> Lines:
        return is_among(value, [self.dialect.string(text) for text in dict.fromkeys(texts)])

    def _caution(self, text: str) -> None:
        self.reading.cautions.append(f"Column {self.column.name!r} {text}")

    def _write_codes(self, is_code: Callable[[str], Lines]) -> None:
        """Add the feature that says which declared code a cell holds. `is_code` writes the condition for one."""
        codes = self.column.codes
        branches = [line for code in codes for line in when(is_code(code), self.dialect.string(code))]
        self.reading.known.columns[self.aliases[1]] = case(branches, self.dialect.string(unlike_any(MISSING, codes)))

    def _round(self, alias: str) -> None:
        # Infinity over infinity is NULL. What would round to 0 is an error in PostgreSQL.
        size = f"ABS({alias})"
        branches = [f"WHEN {size} > 1e30 THEN {alias} / {size} * 1e30", f"WHEN {size} <= {2.0**-150} THEN 0"]
        self.reading.rounded.columns[alias] = case(branches, self.dialect.float32(alias))


def unlike_any(marker: str, levels: Iterable[str]) -> str:
    """Return `marker`, with more brackets around it if that is what it takes to differ from all `levels`."""
    taken = set(levels)
    while marker in taken:
        marker = f"({marker})"
    return marker


def finite_value(text: str) -> float | None:
    """Return the number by which `predict` matches a category or a declared code, if it goes by one."""
    value = comparable_value(text)
    return value if isinstance(value, float) and math.isfinite(value) else None


def spellings(text: str) -> list[str]:
    """List what LOWER makes of the usual ways to write `text`, whether it knows all letters or only those of ASCII."""
    spaced = " ".join(text.split())
    if text.isascii():
        return [spaced.lower()]
    cases = (fold_text(text), spaced, spaced.lower(), spaced.upper(), spaced.title(), spaced.capitalize())
    forms = [unicodedata.normalize(form, each) for each in cases for form in ("NFC", "NFD")]
    lowered = [each for form in forms for each in (form.lower(), form.translate(_ASCII_LOWER))]
    return [each for each in dict.fromkeys(lowered) if fold_text(each) == fold_text(text)]


def spellings_with_numbers(text: str) -> list[str]:
    """List the `spellings` and, for a number, the texts that a database makes of it."""
    value = finite_value(text)
    return spellings(text) if value is None else [*spellings(text), number(value), repr(value)]


def _less(origin: float) -> str:
    """Write what is taken from a feature, for its name."""
    if not origin:
        return ""
    return f" {'-' if origin > 0 else '+'} {number(abs(origin))}"
