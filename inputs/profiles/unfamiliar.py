"""Values that training never saw: new categories, and numbers or dates outside its range."""

from collections import Counter
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.cells import describe_rows, text_of
from treetune.inputs.columns import Column
from treetune.inputs.profiles.profile import Profile
from treetune.inputs.schema import TableSchema
from treetune.inputs.tables import RawTable, find_column

_LISTED_COLUMNS = 8
_LONGEST_EXAMPLE = 60


class UnfamiliarValuesWarning(UserWarning):
    """Some rows have new categories, or values outside the range of the training data; or images match nothing."""


def find_unfamiliar(schema: TableSchema, profile: Profile, x: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark such cells of encoded rows, [rows, the schema's inputs]. Without a profile, only new categories show."""
    found = np.zeros((len(x), len(schema.inputs)), dtype=bool)
    for number, (column, place) in enumerate(zip(schema.inputs, first_features(schema), strict=True)):
        values = x[:, place]
        if column.kind == "category":
            found[:, number] = values < 0
        elif profile and (column.kind == "number" or column.date_parts[:1] == ("year",)):
            quantiles = profile[place].quantiles
            found[:, number] = (values < np.float32(quantiles[0])) | (values > np.float32(quantiles[-1]))
    return found


def first_features(schema: TableSchema) -> list[int]:
    """List where each of the schema's inputs begins in the input matrix."""
    return list(np.cumsum([0, *(len(column.features) for column in schema.inputs)])[:-1])


class UnfamiliarCount:
    """The unfamiliar values of a table that may come in parts, by column, each with an example."""

    def __init__(self, schema: TableSchema, profile: Profile) -> None:
        self._schema = schema
        self._profile = profile
        self._counts: Counter[int] = Counter()
        self._examples: dict[int, str] = {}
        self._n_rows = 0
        self._n_unfamiliar_rows = 0

    def add(self, table: RawTable, found: NDArray[np.bool_]) -> None:
        """Count what `find_unfamiliar` has marked in a table."""
        self._n_rows += len(found)
        self._n_unfamiliar_rows += int(found.any(axis=1).sum())
        inputs = self._schema.inputs
        for number in np.flatnonzero(found.any(axis=0)).tolist():
            self._counts[number] += int(found[:, number].sum())
            if number not in self._examples:
                self._examples[number] = _example(inputs[number], table, int(found[:, number].argmax()))

    def absorb(self, later: "UnfamiliarCount") -> None:
        """Add the count of rows that follow these."""
        self._n_rows += later._n_rows
        self._n_unfamiliar_rows += later._n_unfamiliar_rows
        self._counts += later._counts
        self._examples = later._examples | self._examples

    def warning(self) -> UnfamiliarValuesWarning | None:
        """Say how many there were, if any. New categories come first, since a typo makes one."""
        if not self._counts:
            return None
        inputs = self._schema.inputs
        places = first_features(self._schema)
        ranked = sorted(self._counts, key=lambda number: (inputs[number].kind != "category", -self._counts[number]))
        findings = [
            f"{inputs[number].name!r} has {self._finding(inputs[number], places[number], self._counts[number])}, "
            f"such as {self._examples[number]}"
            for number in ranked[:_LISTED_COLUMNS]
        ]
        if ranked[_LISTED_COLUMNS:]:
            findings.append(f"other columns have {sum(map(self._counts.__getitem__, ranked[_LISTED_COLUMNS:])):,} more")
        return UnfamiliarValuesWarning(
            f"In {self._n_unfamiliar_rows:,} of {self._n_rows:,} rows there are values that training never saw: "
            f"{'; '.join(findings)}."
        )

    def _finding(self, column: Column, place: int, count: int) -> str:
        if column.kind == "category":
            return f"a new category in {count:,} {'row' if count == 1 else 'rows'}"
        values = f"{count:,} {'value' if count == 1 else 'values'} outside training's range"
        if column.kind == "date":
            return values
        quantiles = self._profile[place].quantiles
        least, greatest = ((end + column.origin) * column.spelling.scale for end in (quantiles[0], quantiles[-1]))
        return f"{values} of {least:.12g} to {greatest:.12g}"


def _example(column: Column, table: RawTable, position: int) -> str:
    cells = table.cells[find_column(table.cells, column.name)]
    text = text_of(cells.iloc[position])[:_LONGEST_EXAMPLE]
    by_folded = {level.casefold(): level for level in column.levels}
    nearest = get_close_matches(text.casefold(), by_folded, n=1, cutoff=0.7)
    hint = f", perhaps for {by_folded[nearest[0]]!r}" if nearest else ""
    return f"{text!r} ({describe_rows(cells.index[[position]])}{hint})"
