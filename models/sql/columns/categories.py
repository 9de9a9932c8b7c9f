"""A column of categories in SQL, matched as `match_levels` does: exactly, then by value, then as a gap."""

from collections import Counter

import pandas as pd

from treetune.inputs.cells import NO_VALUE, TRUTHS, comparable_value, fold_text
from treetune.inputs.errors import listing
from treetune.inputs.parsing.levels import match_levels
from treetune.models.sql.columns.reader import (
    MISSING,
    ColumnReader,
    finite_value,
    spellings,
    spellings_with_numbers,
    unlike_any,
)
from treetune.models.sql.literals import Lines, case, number, when

_OTHER = "(other)"


class CategoryReader(ColumnReader):
    """Gives a category as training spelled it, a marker for a gap, and another for one that the model never names."""

    def write(self) -> None:
        cell = self._take_cell()
        text = self._alias("text")
        folded = self._alias("lower")
        levels = self._levels_that_matter()
        matched = [*levels, *self.reading.declared]
        trimmed = self.dialect.trimmed(cell)
        self.reading.texts.columns[text] = [trimmed if "".join(matched).isascii() else self.dialect.composed(trimmed)]
        has_spaces = any(len(each.split()) > 1 for each in matched)
        self.reading.parsed.columns[folded] = [
            self.dialect.lower(self.dialect.single_spaced(text) if has_spaces else text)
        ]
        stand_ins = self._stand_ins(levels)
        value = self._write_value(cell, text, [*stand_ins, *self.reading.declared])

        missing = self.dialect.string(unlike_any(MISSING, self.column.levels))
        branches = when([f"{text} IS NULL"], missing)
        if levels:
            branches += when(self._is_among(text, levels), text)
        for code in self.reading.declared:
            branches += when(self._matches(folded, value, code), missing)
        for stand_in, level in stand_ins.items():
            branches += when(self._matches(folded, value, stand_in), self.dialect.string(level))
        branches += when(self._is_among(folded, self.dialect.gap_words), missing)
        other = self.dialect.string(unlike_any(_OTHER, self.column.levels))
        self.reading.known.columns[self.aliases[0]] = case(branches, other)
        if 1 in self.asked:
            self._write_codes(lambda code: self._matches(folded, value, code))
        self._add_cautions(levels, matches_numbers=value is not None)

    def _levels_that_matter(self) -> list[str]:
        """List the levels that the model names, and those that could be taken for one of them or for a gap."""
        levels = self.column.levels
        named = {comparable_value(levels[code]) for code in self.asked.get(0, ())}
        return [
            level
            for level in levels
            if comparable_value(level) in named or fold_text(level) in NO_VALUE or fold_text(level) in TRUTHS
        ]

    def _stand_ins(self, levels: list[str]) -> dict[str, str]:
        """Map each text by whose value a cell is matched to its level. Of several levels alike, the first has it."""
        firsts: dict[float | str, str] = {}
        for level in levels:
            firsts.setdefault(comparable_value(level), level)
        stand_ins = {level: level for level in firsts.values()}
        for word, code in zip(TRUTHS, match_levels(pd.Series(list(TRUTHS)), self.column.levels), strict=True):
            if code >= 0 and comparable_value(word) not in firsts:
                stand_ins[word] = self.column.levels[int(code)]
        return stand_ins

    def _write_value(self, cell: str, text: str, matched: list[str]) -> str | None:
        """Add the cell as a number, if some text is matched as one and the database can try, and return its alias."""
        expression = self.dialect.number_or_null(cell, f"REPLACE({text}, ',', '.')")
        if expression is None or all(finite_value(each) is None for each in matched):
            return None
        alias = self._alias("number")
        self.reading.parsed.columns[alias] = [expression]
        return alias

    def _matches(self, folded: str, value: str | None, text: str) -> Lines:
        as_number = finite_value(text)
        if value is None or as_number is None:
            return self._is_among(folded, spellings_with_numbers(text))
        return [f"{value} = {number(as_number)}"]

    def _add_cautions(self, levels: list[str], matches_numbers: bool) -> None:
        like_gaps = [repr(level) for level in levels if level.casefold() in NO_VALUE]
        if like_gaps:
            self._caution(f"has {listing(like_gaps)} as a category, which must not be loaded as NULL.")
        if self._loses_levels_unless_text(levels, matches_numbers):
            self._caution("must be loaded as text, spelled as in the file. Another type would lose categories.")
        if any(len(spellings(level)) > 1 for level in levels):
            self._caution(
                "has letters beyond ASCII. Its categories must be written as in training, or all in lower, upper or "
                "title case."
            )

    def _loses_levels_unless_text(self, levels: list[str], matches_numbers: bool) -> bool:
        """Tell whether a loader that guesses types could make numbers, booleans or times that match no level."""
        values = Counter(value for value in map(finite_value, levels) if value is not None)
        if any(count > 1 for count in values.values()) or (values and not matches_numbers):
            return True
        if all(fold_text(level) in TRUTHS for level in self.column.levels):
            return bool((match_levels(pd.Series(["true", "1", "false", "0"]), self.column.levels) < 0).any())
        return all(level[0].isdigit() and finite_value(level) is None for level in self.column.levels)
