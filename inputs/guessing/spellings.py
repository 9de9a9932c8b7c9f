"""How a column of numbers is written: its units, its decimal mark, its strays and its size."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treetune.inputs.cells import as_texts, describe_rows, distinct_values, text_of
from treetune.inputs.columns import Spelling
from treetune.inputs.errors import InputError
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.numbers import Numbers, holds_no_numbers, read_numbers, read_plain_numbers
from treetune.inputs.parsing.quantities import DURATION, MULTIPLE, find_kind
from treetune.inputs.parsing.strays import find_strays, strays_error, usual_unit

MOSTLY = 0.9
FEW_VALUES = 20
_SAMPLED_CELLS = 2000
_USUAL_EXPONENTS = range(-9, 15)  # whose squares, and sums of those, keep their digits in 32 bits


class Reading(NamedTuple):
    """A column's numbers and, if they were converted from several units, their kind and the unit that they are in."""

    numbers: Numbers
    quantity: str = ""
    unit: str = ""


def read_in_its_units(cells: pd.Series, is_guess: bool) -> Reading | None:
    """Read a column as numbers, converting units where it has several. A guess gives up on one that is mostly words."""
    if plain := read_plain_numbers(cells):
        return Reading(plain)
    if cells.dtype.kind == "m":
        return Reading(read_numbers(cells, DURATION, "s"), DURATION, "s")
    _, values = distinct_values(cells)
    sample = values[:: max(1, len(values) // _SAMPLED_CELLS)]
    found = find_kind(map(text_of, sample)) if len(values) > FEW_VALUES + 1 or not is_guess else None
    if found:
        converted = read_numbers(cells, *found)
        n_converted = np.count_nonzero(converted.by_point != read_numbers(cells).by_point)
        # A lone 5k among thousands of plain numbers is as likely a typo as a multiple.
        if found[0] != MULTIPLE or n_converted - np.isnan(converted.by_point).sum() > (1 - MOSTLY) * len(cells) / 2:
            return Reading(converted, *found)
    return None if is_guess and holds_no_numbers(cells) else Reading(read_numbers(cells))


def are_codes(numbers: Numbers, forgives: bool) -> bool:
    """Tell codes, as in "2", "4", "5more", from numbers with typos, of which there are many different ones.

    Args:
        numbers: A column's.
        forgives: Whether the user has said that strays are gaps, so that half of the cells being numbers will do.
    """
    if not numbers.unreadable.any() and not numbers.units:
        return False
    present = numbers.by_point[~np.isnan(numbers.by_point)]
    n_strays = numbers.unreadable.sum()
    if forgives:
        return bool(len(present) <= n_strays)
    has_few_values = len(np.unique(present)) <= FEW_VALUES
    if not n_strays and len(numbers.units) <= 1:
        return bool(numbers.doubtful_suffixes().any()) and has_few_values
    return bool(len(present) < MOSTLY * (len(present) + n_strays) or has_few_values)


def padded_code(cells: pd.Series) -> str | None:
    """Return a cell such as 02208, if a column of whole numbers has one. Months and hours, as in 07, are numbers."""
    if pd.api.types.is_numeric_dtype(cells.dtype) or cells.dtype.kind == "m":
        return None
    texts = pa.array((cells if isinstance(cells.dtype, pd.StringDtype) else as_texts(cells)).array)
    padded = texts.filter(pc.match_substring_regex(texts, r"^ *0\d\d+ *$"))
    if not len(padded) or pc.any(pc.match_substring_regex(texts, r"\d[.,]|[-+]\d")).as_py():
        return None
    return text_of(padded[0].as_py())


def infer_spelling(
    cells: pd.Series, reading: Reading, conventions: Conventions, remedy: str, forgives: bool
) -> tuple[Spelling, NDArray[np.float64]]:
    """Find how a column of numbers is written.

    Args:
        cells: The column.
        reading: What `read_in_its_units` made of it.
        conventions: Those of its table.
        remedy: What a message advises for a stray word or a second unit.
        forgives: Whether those are gaps, and no error.

    Returns:
        The spelling, and the values as read with it.
    """
    numbers = reading.numbers
    unit = reading.unit or usual_unit(numbers)
    is_stray = find_strays(numbers, unit)
    has_strays = bool(is_stray.any())
    if has_strays and not (forgives and np.isfinite(numbers.by_point).any()):
        raise _refusal(cells, numbers, is_stray, remedy)
    if has_strays:
        cells = cells.mask(is_stray)
        numbers = read_numbers(cells, reading.quantity, unit)
    decimal = conventions.decimal(cells, numbers)
    values = numbers.values(decimal)
    is_fraction = not unit and bool(np.nanmax(np.abs(values), initial=0) <= 1)
    if not decimal and (values[~np.isnan(values)] % 1).any():
        decimal = "."  # typed numbers, as programs write them
    return Spelling(decimal, unit, is_fraction, quantity=reading.quantity, has_strays=has_strays), values


def exponent_for(size: float) -> int:
    """Return the power of ten in which to count numbers of about this size. For any usual size it is 0."""
    exponent = math.floor(math.log10(size)) if size else 0
    return 0 if exponent in _USUAL_EXPONENTS else max(exponent, -300)


def _refusal(cells: pd.Series, numbers: Numbers, is_stray: NDArray[np.bool_], remedy: str) -> InputError:
    if len(numbers.units) < 2 or numbers.unreadable.any() or numbers.doubtful_suffixes().any():
        return strays_error(cells[is_stray], "numbers", remedy)
    rows = sorted(numbers.units.values())[:2]
    return InputError(
        f"Column {cells.name!r} mixes units, as in {cells.iloc[rows[0]]!r} and {cells.iloc[rows[1]]!r} "
        f"({describe_rows(cells.index[rows])}). {remedy}"
    )
