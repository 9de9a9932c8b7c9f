"""Examples fetched by index. Indexing tensors directly is several times faster than a DataLoader."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

Batch = tuple[Tensor, ...]
"""Inputs, targets, and whatever else a loss needs for each row."""

CACHE_BYTES = 256 * 2**20
_CHUNK_VALUES = 100_000
T = TypeVar("T")


@dataclass(frozen=True)
class Rows:
    n: int
    fetch: Callable[[Tensor], Batch]
    chunk_size: int = 1024
    """Rows in a pass without gradients."""

    @staticmethod
    def of(*tensors: Tensor) -> "Rows":
        def fetch(index: Tensor) -> Batch:
            return tuple(tensor.index_select(0, index.to(tensor.device)) for tensor in tensors)

        return Rows(len(tensors[0]), fetch, chunk_size_for(tensors[0][0].numel()))

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.fetch(torch.arange(1))[0].shape[1:])

    def map(self, transform: Callable[[Batch], Batch]) -> "Rows":
        """Apply a fixed transform to each batch when it is fetched."""

        @torch.no_grad()
        def fetch(index: Tensor) -> Batch:
            return transform(self.fetch(index))

        return Rows(self.n, fetch, self.chunk_size)

    def with_column(self, column: Tensor) -> "Rows":
        return Rows(self.n, lambda index: (*self.fetch(index), column[index]), self.chunk_size)

    def take(self, rows: Tensor) -> "Rows":
        return Rows(len(rows), lambda index: self.fetch(rows[index]), self.chunk_size)

    def sample(self, n_rows: int) -> "Rows":
        """At most `n_rows` rows, the same ones in every process."""
        if self.n <= n_rows:
            return self
        return self.take(torch.randperm(self.n, generator=torch.Generator().manual_seed(0))[:n_rows])

    def chunks(self) -> Iterator[Batch]:
        return map(self.fetch, torch.arange(self.n).split(self.chunk_size))

    def cached(self, max_bytes: int = CACHE_BYTES) -> "Rows":
        """The same rows computed once or, if they would take more than `max_bytes`, on each fetch."""
        sample = self.fetch(torch.arange(1))
        if sum(tensor.nbytes for tensor in sample) * self.n > max_bytes:
            return self
        stored = [tensor.new_empty(self.n, *tensor.shape[1:]) for tensor in sample]
        for number, chunk in enumerate(self.chunks()):
            for whole, part in zip(stored, chunk, strict=True):
                whole[number * self.chunk_size :][: len(part)] = part
        return Rows(self.n, Rows.of(*stored).fetch, self.chunk_size)


def chunk_size_for(values_per_row: int) -> int:
    """Small enough that activations stay in the processor's cache, large enough to hide Python's overhead."""
    return max(8, min(512, _CHUNK_VALUES // max(values_per_row, 1)))


@dataclass(frozen=True)
class TrainingData:
    train: Rows
    validation: Rows
    _remembered: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def remember(self, key: object, make: Callable[[], T]) -> T:
        """Keep one thing derived from these rows, for the next job in this process that asks for `key`."""
        if key not in self._remembered:
            self._remembered.clear()
            self._remembered[key] = make()
        kept: T = self._remembered[key]
        return kept

    def forget(self) -> None:
        self._remembered.clear()
