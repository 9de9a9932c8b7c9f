"""Examples fetched by index. Indexing tensors directly is several times faster than a DataLoader."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from treetune.inputs.dataset import Examples
from treetune.models.training.device import CPU, Device, send

Batch = tuple[Tensor, ...]
"""Inputs, targets, and whatever else a loss needs for each row."""

_CHUNK_VALUES = 100_000
T = TypeVar("T")


@dataclass(frozen=True)
class Rows:
    """Examples that are fetched a batch at a time.

    Args:
        n: How many there are.
        fetch: From indices on the CPU to a batch on `device`.
        cpu_chunk_size: How many would go into a pass without gradients on a CPU.
        device: Where the batches arrive.
    """

    n: int
    fetch: Callable[[Tensor], Batch]
    cpu_chunk_size: int = 1024
    device: Device = field(default_factory=Device)

    @staticmethod
    def of(*tensors: Tensor) -> "Rows":
        """Return the rows of tensors that are equally long and on one device."""
        where = tensors[0].device

        def fetch(index: Tensor) -> Batch:
            index = send(index, where)
            return tuple(tensor.index_select(0, index) for tensor in tensors)

        return Rows(len(tensors[0]), fetch, chunk_size_for(tensors[0][0].numel()), Device(where))

    @property
    def chunk_size(self) -> int:
        """The number of rows in a pass without gradients."""
        return self.device.chunk_size(self.cpu_chunk_size)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one row's input."""
        return tuple(self._first_row()[0].shape[1:])

    @property
    def n_bytes(self) -> int:
        """The memory that all rows take once they are computed."""
        return self.n * sum(tensor.nbytes for tensor in self._first_row())

    def map(self, transform: Callable[[Batch], Batch]) -> "Rows":
        """Apply a fixed transform to each batch when it is fetched."""

        @torch.no_grad()
        def fetch(index: Tensor) -> Batch:
            return transform(self.fetch(index))

        return replace(self, fetch=fetch)

    def to(self, device: Device) -> "Rows":
        """Send each batch to `device` when it is fetched. `cached` then keeps them there."""
        if device.where == self.device.where:
            return replace(self, device=device)

        def send_batch(batch: Batch) -> Batch:
            return tuple(send(part, device.where) for part in batch)

        return replace(self.map(send_batch), device=device)

    def with_column(self, column: Tensor) -> "Rows":
        """Add to each batch its part of `column`, which has an entry for each row."""

        def fetch(index: Tensor) -> Batch:
            return *self.fetch(index), send(column[index], self.device.where)

        return replace(self, fetch=fetch)

    def take(self, rows: Tensor) -> "Rows":
        """Return the rows at these indices."""
        return replace(self, n=len(rows), fetch=lambda index: self.fetch(rows[index]))

    def sample(self, n_rows: int) -> "Rows":
        """Return at most `n_rows` rows, the same ones in every process."""
        if self.n <= n_rows:
            return self
        order = torch.randperm(self.n, generator=torch.Generator().manual_seed(0))
        return self.take(order[:n_rows])

    def as_examples(self) -> Examples:
        """Return all the rows as arrays."""
        x, y = (torch.cat(column).cpu().numpy() for column in zip(*self.chunks(), strict=True))
        return Examples(x, y)

    def chunks(self) -> Iterator[Batch]:
        """Yield all rows in order, `chunk_size` at a time."""
        return map(self.fetch, torch.arange(self.n).split(self.chunk_size))

    def fits(self, max_bytes: int | None = None) -> bool:
        """Say whether all rows would take at most `max_bytes`, and no more than a GPU has room for.

        On a CPU, `max_bytes` replaces the usual limit.
        """
        room = self.device.room_for_data
        if max_bytes is not None:
            room = min(room, max_bytes) if self.device.memory_bytes else max_bytes
        return self.n_bytes <= room

    def cached(self, max_bytes: int | None = None) -> "Rows":
        """Return the same rows computed once or, if they do not fit, these rows as they are."""
        if not self.fits(max_bytes):
            return self
        stored = Rows.of(*self.device.retrying(self._compute_all))
        return replace(self, fetch=stored.fetch)

    def _first_row(self) -> Batch:
        return self.fetch(torch.arange(1))

    def _compute_all(self) -> list[Tensor]:
        stored = [tensor.new_empty(self.n, *tensor.shape[1:]) for tensor in self._first_row()]
        start = 0
        for chunk in self.chunks():
            for whole, part in zip(stored, chunk, strict=True):
                whole[start : start + len(part)] = part
            start += len(chunk[0])
        return stored


def chunk_size_for(values_per_row: int) -> int:
    """Return how many rows of this size a CPU should take at once.

    It is few enough that activations stay in the processor's cache, and enough to hide Python's overhead.
    """
    return max(8, min(512, _CHUNK_VALUES // max(values_per_row, 1)))


@dataclass(frozen=True)
class TrainingData:
    """A fold's encoded rows: those to train on, and those by which the best weights are chosen."""

    train: Rows
    validation: Rows
    _remembered: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def device(self) -> Device:
        """Where the batches arrive."""
        return self.train.device

    def on_host(self) -> "TrainingData":
        """Return the same rows on the CPU, for a learner that gains nothing from a GPU."""
        if self.device.where == CPU:
            return self
        host = Device()
        return TrainingData(self.train.to(host).cached(), self.validation.to(host).cached())

    def remember(self, key: object, make: Callable[[], T]) -> T:
        """Keep one thing derived from these rows, for the next job in this process that asks for `key`."""
        if key not in self._remembered:
            self._remembered.clear()
            self._remembered[key] = make()
        kept: T = self._remembered[key]
        return kept

    def forget(self) -> None:
        """Drop what `remember` keeps."""
        self._remembered.clear()
