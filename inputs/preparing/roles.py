"""What a user may say about a table's rows: which validate, which belong together, and how much each counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from treetune.inputs.cells import as_texts, places
from treetune.inputs.columns import Spelling, not_dates
from treetune.inputs.errors import InputError
from treetune.inputs.parsing.conventions import Conventions
from treetune.inputs.parsing.dates import holds_dates, read_dates
from treetune.inputs.tables import TableSource

_MOST_REPEATS_A_ROW = 4
_MOST_REPEATED_ROWS = 400_000


@dataclass(frozen=True)
class Roles:
    validation: TableSource | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None

    def check(self, n_folds: int | None) -> None:
        ways = [f"--{name}" for name in ("validation", "group", "time") if getattr(self, name) is not None]
        if len(ways) > 1:
            raise InputError(f"{' and '.join(ways)} each choose the validation rows. Give one of them.")
        if ways and self.group is None and (n_folds or 1) > 1:
            raise InputError(f"{ways[0]} makes one validation set, so drop --folds.")


def read_groups(cells: pd.Series) -> NDArray[np.intp]:
    """A row with none is a group of its own."""
    texts = as_texts(cells)
    groups = np.where(texts == "", -1 - np.arange(len(texts)), pd.factorize(texts)[0])
    return np.unique(groups, return_inverse=True)[1]


def read_times(cells: pd.Series, conventions: Conventions) -> NDArray[np.float64]:
    if not holds_dates(cells):
        return Spelling().read(cells, conventions, False, "A time column holds dates or numbers.")
    if (dates := read_dates(cells)).unreadable.any():
        raise not_dates(str(cells.name), cells[dates.unreadable], "Correct those cells or empty them.")
    return dates.part("year", conventions.date_order(cells, dates))


def read_weights(cells: pd.Series, conventions: Conventions) -> NDArray[np.float64]:
    weights = Spelling().read(cells, conventions, False, "Correct those cells.")
    if (bad := ~(weights >= 0)).any() or not weights.any():
        where = places(cells.index[bad]) if bad.any() else "all are 0"
        raise InputError(f"The weights in {cells.name!r} must be numbers of 0 or more, in every row ({where}).")
    return weights


def as_repeats(weights: NDArray[np.float64], y: NDArray[Any]) -> NDArray[np.int32]:
    """How often each row is to be used. Every loss and score then follows the weights without knowing of them.

    Where whole counts in proportion would be too many, they are rounded, so that each run of similar targets keeps
    its total.
    """
    most = max(len(weights), min(_MOST_REPEATS_A_ROW * len(weights), _MOST_REPEATED_ROWS))
    for multiple in range(1, _MOST_REPEATS_A_ROW + 1):
        counts = multiple * weights / weights[weights > 0].min()
        if counts.sum() <= most and np.allclose(counts, counts.round()):
            return np.asarray(counts.round(), dtype=np.int32)
    order, repeats = np.argsort(y if y.ndim == 1 else y[:, 0], kind="stable"), np.empty(len(weights), dtype=np.int32)
    repeats[order] = np.diff(np.round(np.cumsum(weights[order]) * most / weights.sum()), prepend=0)
    return repeats
