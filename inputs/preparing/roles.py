"""What a user may say about a table's rows: which validate, which belong together, and how much each counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import as_texts, describe_rows
from treetune.inputs.columns import Spelling
from treetune.inputs.errors import InputError
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.dates import holds_dates, read_dates
from treetune.inputs.parsing.strays import strays_error
from treetune.inputs.tables import TableSource

_MOST_REPEATS_A_ROW = 4
_MOST_REPEATED_ROWS = 400_000


@dataclass(frozen=True)
class Roles:
    """The file and the columns that say how rows are used.

    Args:
        validation: A table whose rows validate, in place of folds.
        group: A column whose equal values keep rows in one fold.
        time: A column whose latest rows validate.
        weight: A column that says how much each row counts.
    """

    validation: TableSource | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None

    def check(self, n_folds: int | None) -> None:
        """Refuse roles that contradict each other or `n_folds`."""
        options = [f"--{name}" for name in ("validation", "group", "time") if getattr(self, name) is not None]
        if len(options) > 1:
            raise InputError(f"{' and '.join(options)} each choose the validation rows. Give one of them.")
        if options and self.group is None and (n_folds or 1) > 1:
            raise InputError(f"{options[0]} makes one validation set, so drop --folds.")


def read_groups(cells: pd.Series) -> NDArray[np.intp]:
    """Number the groups. A row with no value is a group of its own."""
    texts = as_texts(cells)
    groups = np.where(texts == "", -1 - np.arange(len(texts)), pd.factorize(texts)[0])
    return np.unique(groups, return_inverse=True)[1]


def read_times(cells: pd.Series, conventions: Conventions) -> NDArray[np.float64]:
    """Read a column of dates or numbers as numbers that grow with time."""
    if not holds_dates(cells):
        return Spelling().read(cells, conventions, "A time column holds dates or numbers.")
    dates = read_dates(cells)
    if dates.unreadable.any() and not conventions.takes_strays_for_gaps:
        raise strays_error(cells[dates.unreadable], "dates", "Correct those cells or empty them.")
    return dates.part("year", conventions.date_order(cells, dates))


def read_weights(cells: pd.Series, conventions: Conventions) -> NDArray[np.float64]:
    """Read a column of weights, and refuse gaps, negative ones, and all being 0."""
    weights = Spelling().read(cells, conventions, "Correct those cells.")
    is_bad = ~(weights >= 0)  # negative, or a gap
    if is_bad.any() or not weights.any():
        where = describe_rows(cells.index[is_bad]) if is_bad.any() else "all are 0"
        raise InputError(f"The weights in {cells.name!r} must be numbers of 0 or more, in every row ({where}).")
    return weights


def as_repeats(weights: NDArray[np.float64], y: NDArray[Any]) -> NDArray[np.int32]:
    """Turn weights into how often each row is used. Every loss and score then follows them without knowing of them.

    Where whole counts in proportion would be too many, they are rounded, so that each run of similar targets keeps
    its total.
    """
    most = max(len(weights), min(_MOST_REPEATS_A_ROW * len(weights), _MOST_REPEATED_ROWS))
    for multiple in range(1, _MOST_REPEATS_A_ROW + 1):
        counts = multiple * weights / weights[weights > 0].min()
        if counts.sum() <= most and np.allclose(counts, counts.round()):
            return np.asarray(counts.round(), dtype=np.int32)
    order = np.argsort(y if y.ndim == 1 else y[:, 0], kind="stable")
    repeats = np.empty(len(weights), dtype=np.int32)
    repeats[order] = np.diff(np.round(np.cumsum(weights[order]) * most / weights.sum()), prepend=0)
    return repeats
