"""Which rows validate which model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.errors import InputError

ALWAYS_TRAINS = -1
MIN_ROWS = 10

_MAX_ROWS_FOR_FOLDS = 5_000
_DEFAULT_FOLDS = 5
_HOLDOUT_ONE_IN = 8
_MAX_HOLDOUT_ROWS = 20_000


def default_folds(n_rows: int) -> int:
    """One small validation set misleads the search, so small tables are cross-validated."""
    return _DEFAULT_FOLDS if n_rows <= _MAX_ROWS_FOR_FOLDS else 1


def assign_folds(y: NDArray[Any], n_folds: int, seed: int) -> NDArray[np.int8]:
    """The fold in which each row validates, or `ALWAYS_TRAINS`. One fold means a single holdout.

    Rows are dealt out in order of their target, so every fold sees its whole range.
    """
    if len(y) < MIN_ROWS:
        raise InputError(f"There are only {len(y)} usable rows. A search needs at least {MIN_ROWS}.")
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(y))
    is_classes = y.ndim == 1
    if is_classes:
        rows = rows[np.bincount(y)[y[rows]] > 1]  # a class's only row must be learned from
    if len(rows) < max(n_folds, 2):
        raise InputError(
            f"Only {len(rows)} rows can be used for validation, too few for {n_folds} folds. "
            "A class needs two rows or more; if the target is a quantity, use --task regression."
        )
    rows = rows[np.argsort(y[rows] if is_classes else y[rows, 0], kind="stable")]
    n_piles = n_folds if n_folds > 1 else max(_HOLDOUT_ONE_IN, len(rows) // _MAX_HOLDOUT_ROWS)
    n_piles = min(n_piles, len(rows))
    piles = (np.arange(len(rows)) + rng.integers(n_piles)) % n_piles
    folds = np.full(len(y), ALWAYS_TRAINS, dtype=np.int8)
    folds[rows] = np.where(piles < n_folds, piles, ALWAYS_TRAINS)
    return folds
