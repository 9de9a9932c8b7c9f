"""Which rows validate which model."""

import heapq
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.dataset import Examples
from treetune.inputs.errors import InputError
from treetune.inputs.shards.rows import chunks_of

ALWAYS_TRAINS = -1
MIN_ROWS = 10

_ALWAYS_FOLDED_ROWS = 5_000
_MAX_FOLDED_ROWS = 25_000
_MAX_FOLDED_CELLS = 750_000
_MAX_FOLDED_IMAGES = 2_000
_DEFAULT_FOLDS = 5
_HOLDOUT_ONE_IN = 8
_MAX_HOLDOUT_ROWS = 20_000
_HASHED_BYTES = 2**22


def default_folds(n_rows: int, n_columns: int, for_ensemble: bool) -> int:
    """Choose five folds or a single holdout.

    One small validation set misleads a search. An ensemble also gains from five models a trial, if time allows.
    """
    most_rows = _ALWAYS_FOLDED_ROWS
    if for_ensemble:
        most_rows = int(np.clip(_MAX_FOLDED_CELLS // n_columns, _ALWAYS_FOLDED_ROWS, _MAX_FOLDED_ROWS))
    return _DEFAULT_FOLDS if n_rows <= most_rows else 1


def default_image_folds(y: NDArray[Any]) -> int:
    """Choose five folds for so few images that an eighth could not rank the trials, and otherwise a single holdout."""
    n_spare = len(y) if y.ndim > 1 else int((np.bincount(y)[y] > 1).sum())
    return _DEFAULT_FOLDS if n_spare >= 2 * _DEFAULT_FOLDS and len(y) <= _MAX_FOLDED_IMAGES else 1


def duplicate_groups(examples: Examples) -> NDArray[np.intp]:
    """Number the rows, with the same number for those that have the same inputs and target."""
    hashes = np.zeros(len(examples.y), dtype=np.uint64)
    rng = np.random.default_rng(0)
    for array in (examples.x, examples.y):
        words = _as_words(array[:1])
        factors = rng.integers(2**63, size=words.shape[1], dtype=np.uint64) * np.uint64(2) + np.uint64(1)
        chunks = chunks_of(array, _HASHED_BYTES * words.itemsize // 8)
        hashes += np.concatenate([_as_words(chunk).astype(np.uint64) @ factors for chunk in chunks])
    return np.unique(hashes, return_inverse=True)[1]


def _as_words(array: NDArray[Any]) -> NDArray[Any]:
    rows = np.ascontiguousarray(array).reshape(len(array), -1)
    return rows.view(np.uint32) if rows.itemsize > 2 else rows


def merge_groupings(first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the smallest groups that split no group of either grouping."""
    groups = first
    while True:
        before = groups
        for grouping in (second, first):
            least = np.full(grouping.max() + 1, len(groups))
            np.minimum.at(least, grouping, groups)
            groups = least[grouping]
        if (groups == before).all():
            return np.unique(groups, return_inverse=True)[1]


def assign_folds(y: NDArray[Any], n_folds: int, seed: int, groups: NDArray[np.intp] | None = None) -> NDArray[np.int8]:
    """Return the fold in which each row validates, or `ALWAYS_TRAINS`.

    Groups are dealt out in order of their target, so each fold sees its range.

    Args:
        y: The targets.
        n_folds: How many folds. One means a single holdout.
        seed: That of the shuffle.
        groups: A number for each row. The rows of a group stay together.
    """
    require_rows(len(y))
    rng = np.random.default_rng(seed)
    is_classification = y.ndim == 1
    groups = np.arange(len(y)) if groups is None else groups
    rows = rng.permutation(len(y))
    if is_classification:  # a class's only row, or only group, must be learned from
        n_groups = np.bincount(np.unique(y * len(y) + groups) // len(y))
        rows = rows[~np.isin(groups[rows], groups[n_groups[y] == 1])]
    first_rows = rows[np.sort(np.unique(groups[rows], return_index=True)[1])]  # one row of each group
    if len(first_rows) < max(n_folds, 2):
        raise InputError(
            f"Only {len(first_rows)} rows or groups can be used for validation, too few for {n_folds} folds. "
            "A class needs two or more; if the target is a quantity, use --task regression."
        )
    targets = y[first_rows] if is_classification else y[first_rows, 0]
    sorted_groups = groups[first_rows[np.argsort(targets, kind="stable")]]
    n_parts = n_folds if n_folds > 1 else max(_HOLDOUT_ONE_IN, len(rows) // _MAX_HOLDOUT_ROWS)
    parts = np.full(groups.max() + 1, n_parts)
    parts[sorted_groups] = _deal(np.bincount(groups)[sorted_groups], min(n_parts, len(sorted_groups)), rng)
    return np.where(parts < n_folds, parts, ALWAYS_TRAINS).astype(np.int8)[groups]


def hold_out_the_latest(times: NDArray[np.float64]) -> NDArray[np.int8]:
    """Make one fold of the latest rows. Rows of one moment stay together, and those with no time train."""
    require_rows(len(times))
    known = np.sort(times[~np.isnan(times)])
    if not len(known) or known[0] == known[-1]:
        raise InputError("The time column needs at least two different values.")
    n_held = max(1, min(len(known) // _HOLDOUT_ONE_IN, _MAX_HOLDOUT_ROWS))
    start = max(known[-n_held], known[known > known[0]][0])
    return np.where(times >= start, 0, ALWAYS_TRAINS).astype(np.int8)


def require_rows(n_rows: int) -> None:
    """Refuse data that has too few rows for a search."""
    if n_rows < MIN_ROWS:
        raise InputError(f"There are only {n_rows} usable rows. A search needs at least {MIN_ROWS}.")


def _deal(sizes: NDArray[np.intp], n_parts: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Give each group in turn to the part that has the fewest rows."""
    first = int(rng.integers(n_parts))
    if sizes.max() == 1:
        return (np.arange(len(sizes)) + first) % n_parts
    heap = [(0, turn) for turn in range(n_parts)]
    parts = []
    for size in sizes.tolist():
        n_rows, turn = heap[0]
        heapq.heapreplace(heap, (n_rows + size, turn))
        parts.append((turn + first) % n_parts)
    return np.array(parts)
