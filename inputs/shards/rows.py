"""An array whose rows lie in shards, and are fetched only when they are indexed."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

LARGEST_WHOLE_BYTES = 2**27
"""Images up to this size are a plain array."""
CHUNK_BYTES = 2**24

Shard = Callable[[NDArray[np.intp]], NDArray[Any]]
"""Returns a copy of those of its rows."""


@dataclass(frozen=True, eq=False)
class ShardedRows:
    """A read-only stand-in for an array. Indexing its first axis gives a plain one.

    Args:
        shards: Where the rows lie.
        places: For each row, its shard and its position there, [rows, 2].
        row_shape: The shape of one row.
        dtype: That of the values.
    """

    shards: Sequence[Shard]
    places: NDArray[np.intp]
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return len(self.places)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, rows: int | slice | NDArray[Any]) -> NDArray[Any]:
        places = self.places[rows, :]
        numbers, positions = places.reshape(-1, 2).T
        fetched = np.empty((len(numbers), *self.row_shape), self.dtype)
        for number in np.unique(numbers):
            is_there = numbers == number
            fetched[is_there] = self.shards[number](positions[is_there])
        return fetched.reshape(*places.shape[:-1], *self.row_shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)


def sharded(shards: Sequence[Shard], sizes: Sequence[int], like: NDArray[Any]) -> NDArray[Any]:
    """Return the rows of shards of these sizes, which have the shape and type of the rows of `like`."""
    numbers = np.repeat(np.arange(len(sizes)), sizes)
    positions = np.concatenate([np.arange(size) for size in sizes])
    return _as_array(ShardedRows(shards, np.column_stack([numbers, positions]), like.shape[1:], like.dtype))


def is_sharded(x: object) -> bool:
    """Tell a stand-in from a plain array."""
    return isinstance(x, ShardedRows)


def take(x: Any, rows: slice | NDArray[Any]) -> NDArray[Any]:
    """Return `x[rows]`, but fetch none that are sharded, and keep only the shards that hold them."""
    if not isinstance(x, ShardedRows):
        return np.asarray(x[rows])
    numbers, positions = x.places[rows].T
    needed, numbers = np.unique(numbers, return_inverse=True)
    shards = [x.shards[number] for number in needed]
    return _as_array(replace(x, shards=shards, places=np.column_stack([numbers, positions])))


def joined(first: Any, second: Any) -> NDArray[Any]:
    """Concatenate two arrays, but fetch no rows that are sharded."""
    if not (is_sharded(first) or is_sharded(second)):
        return np.concatenate([first, second])
    first, second = (x if is_sharded(x) else sharded([x.__getitem__], [len(x)], x) for x in (first, second))
    places = np.concatenate([first.places, second.places + np.array([len(first.shards), 0])])
    return _as_array(replace(first, shards=[*first.shards, *second.shards], places=places))


def chunks_of(x: NDArray[Any], n_bytes: int = CHUNK_BYTES) -> Iterator[NDArray[Any]]:
    """Yield all rows in their order, as contiguous arrays of about this size."""
    n_rows = rows_in(n_bytes, x.shape[1:], x.dtype)
    for start in range(0, len(x), n_rows):
        yield np.ascontiguousarray(x[start : start + n_rows])


def rows_in(n_bytes: int, row_shape: Sequence[int], dtype: np.dtype[Any]) -> int:
    """Count the rows of this shape and type that fit in so many bytes, and at least one."""
    return max(1, n_bytes // max(1, math.prod(row_shape) * dtype.itemsize))


def _as_array(rows: ShardedRows) -> NDArray[Any]:
    """Have the stand-in pass for an array in annotations. The many users of tables then need not know of it."""
    return cast(NDArray[Any], rows)
