"""Sharded rows in Ray's object store, which sends a shard only to the nodes that read it, and spills to disk."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from treetune.inputs.shards.rows import chunks_of, is_sharded, sharded


class _StoredShard:
    """An array in the store. Once read, it is kept: a view of the node's one copy, which Ray may have put on disk."""

    def __init__(self, reference: "ray.ObjectRef[Any]") -> None:
        self._reference = reference
        self._rows: NDArray[Any] | None = None

    def __call__(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        if self._rows is None:
            self._rows = ray.get(self._reference)
        return np.asarray(self._rows[rows])

    def __reduce__(self) -> tuple[Any, ...]:
        return _StoredShard, (self._reference,)


def stored_rows(references: Sequence["ray.ObjectRef[Any]"], sizes: Sequence[int]) -> NDArray[Any]:
    """Return the rows of arrays in the store, which have these lengths."""
    return sharded([_StoredShard(reference) for reference in references], sizes, like=ray.get(references[0]))


def in_object_store(x: NDArray[Any]) -> NDArray[Any]:
    """Copy sharded rows into the store, so that any worker can read them. A plain array travels as it is."""
    if not is_sharded(x):
        return x
    references, sizes = zip(*((ray.put(chunk), len(chunk)) for chunk in chunks_of(x)), strict=True)
    return stored_rows(references, sizes)
