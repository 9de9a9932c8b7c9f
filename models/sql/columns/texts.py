"""A column of free text in SQL. A model that can be written as a query reads only its length."""

from treetune.inputs.cells import GAPS_AMONG_WORDS
from treetune.models.sql.columns.reader import ColumnReader, spellings_with_numbers
from treetune.models.sql.literals import case, enclosed, when


class TextReader(ColumnReader):
    """Gives the count of a cell's characters, as `text_lengths` does."""

    def write(self) -> None:
        text = self._alias("text")
        self.reading.texts.columns[text] = [self.dialect.composed(self.dialect.trimmed(self._take_cell()))]
        declared = [spelling for code in self.reading.declared for spelling in spellings_with_numbers(code)]
        has_spaces = any(" " in spelling for spelling in declared)
        folded = self.dialect.lower(self.dialect.single_spaced(text) if has_spaces else text)
        is_gap = self._is_among(folded, [*sorted(GAPS_AMONG_WORDS), *declared])
        gap = when(enclosed(f"{text} IS NULL OR {text} = 'NULL' OR ", is_gap), "NULL")
        length = f"CAST({self.dialect.length(text)} AS {self.dialect.double})"
        self.reading.known.columns[self.aliases[0]] = case(gap, length)
        self._caution(f"counts by its length, so it must be loaded as text{self.dialect.for_true_lengths}.")
