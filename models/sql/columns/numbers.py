"""A column of numbers in SQL, and the declared codes that stand in its gaps."""

from collections.abc import Sequence

from treetune.inputs.cells import TRUTHS
from treetune.models.sql.columns.reader import ColumnReader, finite_value, spellings
from treetune.models.sql.literals import Lines, case, enclosed, is_among, number, when

_NOT_FINITE = ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity", "-nan")


class NumberReader(ColumnReader):
    """Reads typed numbers and plain text, with the unit and the decimal comma that training had."""

    def write(self) -> None:
        cell = self._take_cell()
        text = self._alias("text")
        value = self._alias("number")
        self.reading.texts.columns[text] = [self.dialect.lower(self.dialect.trimmed(cell))]
        self.reading.parsed.columns[value] = self._parsed(cell, text)
        if 0 in self.asked:
            self._write_number(text, value)
        if 1 in self.asked:
            self._write_codes(
                lambda code: self._is_declared_number(text, value, [code]) or self._is_among(text, _words([code]))
            )
        spelling = self.column.spelling
        if spelling.quantity or spelling.has_strays:
            unit = f" in {spelling.unit}" if spelling.unit else ""
            self._caution(
                f"had several units or stray words, which the query does not read. Give it plain numbers{unit}."
            )
        elif self.column.spelling.unit or self.column.spelling.decimal == ",":
            self._caution(
                f"was written {self._manner()}. Give it a numeric type, or load it as text with no thousands marks."
            )

    def _manner(self) -> str:
        spelling = self.column.spelling
        unit = [f"in {spelling.unit}"] if spelling.unit else []
        comma = ["with a decimal comma"] if spelling.decimal == "," else []
        return " and ".join([*unit, *comma])

    def _parsed(self, cell: str, text: str) -> Lines:
        gaps = [*self.dialect.gap_words, *_NOT_FINITE, *_words(self.reading.declared)]
        branches = when(enclosed(f"{text} IS NULL OR ", self._is_among(text, gaps)), "NULL")
        if self.column.spelling.is_fraction:
            for truth in (False, True):
                words = [word for word, meaning in TRUTHS.items() if meaning == truth and word.isalpha()]
                branches += when(self._is_among(text, words), str(int(truth)))
        for code in self.reading.declared:
            value = finite_value(code)
            if "," in code and value is not None:  # it is a code in a column of any spelling
                branches += when(self._is_among(text, spellings(code)), number(value))
        written = self._without_unit(text)
        if self.column.spelling.decimal == ",":
            written = f"REPLACE({written}, ',', '.')"
        complaint = f"Column {self.column.name} should hold plain numbers, but has: "
        return case([*branches, *self.dialect.number(cell, written, written == text, complaint)])

    def _without_unit(self, text: str) -> str:
        unit = self.column.spelling.unit
        if unit in ("", "e"):  # that letter may also be an exponent
            return text
        return f"TRIM(REPLACE({text}, {self.dialect.string(unit)}, ''))"

    def _write_number(self, text: str, value: str) -> None:
        origin = self.column.origin
        spelling = self.column.spelling
        scaled = f"{value} / {number(spelling.scale)}" if spelling.exponent else value
        less_origin = f"{scaled} - ({number(origin)})" if origin else scaled
        declared = self._is_declared_number(text, value, self.reading.declared)
        self.reading.known.columns[self.aliases[0]] = case(when(declared, "NULL") if declared else [], less_origin)
        self._round(self.aliases[0])

    def _is_declared_number(self, text: str, value: str, codes: Sequence[str]) -> Lines:
        """Write that the cell is one of those `codes` that are numbers. Nothing, if none is."""
        numbers = [number(each) for each in map(finite_value, codes) if each is not None]
        if not numbers:
            return []
        bare = self._without_unit(text)
        return enclosed("", is_among(value, numbers), "" if bare == text else f" AND {bare} = {text}")


def _words(codes: Sequence[str]) -> list[str]:
    words = [code for code in codes if finite_value(code) is None]
    return [spelling for word in words for spelling in (*spellings(word), word.strip().lower())]
