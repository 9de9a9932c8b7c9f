"""Parting labelled rows by one of their columns."""

import numpy as np
import pandas as pd

from treetune.inputs.cells import as_texts
from treetune.inputs.errors import InputError
from treetune.inputs.parsing.codes import without_codes
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.dates import holds_dates, read_dates
from treetune.inputs.parsing.levels import count_levels, match_levels, sort_levels
from treetune.inputs.parsing.numbers import read_numbers
from treetune.inputs.preparing.labelled_rows import require_column
from treetune.inputs.tables import RawTable
from treetune.models.metrics import Array

_MOST_SLICES = 24
_MOST_OWN_NUMBERS = 12
_N_RANGES = 5
_MISSING = "(missing)"
_OTHERS = "(others)"


def slices_by(table: RawTable, name: str, missing: tuple[str, ...]) -> dict[str, Array]:
    """Return the positions of the rows of each month or year of a date, each fifth of a number, or each value.

    Args:
        table: The rows.
        name: The column.
        missing: What stands for a gap in it.
    """
    conventions = Conventions(table, [])
    cells = without_codes(
        table.cells[require_column(table.cells, name, "column for --by called")], missing, conventions
    )
    numbers = read_numbers(cells)
    if holds_dates(cells):
        labels = _periods(cells, conventions)
    elif numbers.unreadable.any():
        labels = _values(cells)
    else:
        labels = _ranges(cells, numbers.values(conventions.decimal(cells, numbers)))
    if _MISSING in labels.categories:
        raise InputError(f"Column {name!r} has the value {_MISSING}, which --by uses for its gaps. Rename it.")
    labels = labels.add_categories(_MISSING).fillna(_MISSING).remove_unused_categories()
    return {str(label): np.flatnonzero(labels.codes == code) for code, label in enumerate(labels.categories)}


def _periods(cells: pd.Series, conventions: Conventions) -> pd.Categorical:
    dates = read_dates(cells)
    moments = dates.day_first if conventions.date_order(cells, dates) == "dmy" else dates.month_first
    months = pd.Categorical(moments.strftime("%Y-%m"))
    return months if len(months.categories) <= _MOST_SLICES else pd.Categorical(moments.strftime("%Y"))


def _values(cells: pd.Series) -> pd.Categorical:
    counts, _ = count_levels(cells, verbatim=False)
    levels = sort_levels([level for level, _ in counts.most_common(_MOST_SLICES) if level != _OTHERS])
    codes = match_levels(cells, levels)
    return pd.Categorical.from_codes(
        np.nan_to_num(np.where(codes < 0, len(levels), codes), nan=-1).astype(int), [*levels, _OTHERS]
    )


def _ranges(cells: pd.Series, values: Array) -> pd.Categorical:
    """Give few numbers a slice each, and more a slice for each fifth, named by its least and greatest as typed."""
    present = ~np.isnan(values)
    edges = np.unique(values[present])
    if len(edges) > _MOST_OWN_NUMBERS:
        edges = np.unique(np.quantile(values[present], np.arange(1, _N_RANGES + 1) / _N_RANGES, method="lower"))
    codes = np.where(present, np.searchsorted(edges, values), -1)
    texts = as_texts(cells).to_numpy()
    names = []
    for code in range(len(edges)):
        rows = np.flatnonzero(codes == code)
        names.append(" to ".join(dict.fromkeys(texts[rows[[values[rows].argmin(), values[rows].argmax()]]])))
    return pd.Categorical.from_codes(codes, names)
