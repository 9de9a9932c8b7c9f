"""Tables of values that were fitted to the target, and that no training row reads its own target from."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from treetune.inputs.problem import Problem

N_PARTS = 5
_MOST_REMEMBERED = 24
T = TypeVar("T")

_remembered: dict[tuple[Problem, bytes, object], Any] = {}


def parts_of(x: Tensor) -> Tensor:
    """Deal rows into `N_PARTS` parts by a hash of their cells, so that the copies of a row stay together."""
    bits = x.contiguous().numpy().view(np.uint32).astype(np.uint64)
    factors = np.random.default_rng(0).integers(2**63, size=bits.shape[1], dtype=np.uint64) | np.uint64(1)
    return torch.from_numpy(((bits @ factors >> np.uint64(40)) % np.uint64(N_PARTS)).astype(np.int64))


@dataclass(frozen=True)
class FittingRows:
    """A fold's training rows, as derived columns are fitted to them.

    Args:
        problem: Their columns.
        x: As the dataset holds them, [N, columns].
        targets: Centred and of unit variance, [N, scores].
    """

    problem: Problem
    x: Tensor
    targets: NDArray[np.float64]

    @cached_property
    def is_fitted_on(self) -> NDArray[np.bool_]:
        """Which rows each fit sees, [N, N_PARTS + 1]. Each part is kept out of one fit, and the last sees all."""
        return np.asarray(parts_of(self.x).numpy()[:, None] != np.arange(N_PARTS + 1))

    def remember(self, key: object, fit: Callable[[], T]) -> T:
        """Return `fit()`, which must depend on these rows and `key` alone. A worker's later trials reuse it."""
        whole_key = (self.problem, self._digest, key)
        if whole_key not in _remembered:
            if len(_remembered) >= _MOST_REMEMBERED:
                del _remembered[next(iter(_remembered))]
            _remembered[whole_key] = fit()
        fitted: T = _remembered[whole_key]
        return fitted

    @cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256(self.x.contiguous().numpy().data)
        digest.update(np.ascontiguousarray(self.targets).data)
        return digest.digest()


class CrossFittedTable(nn.Module):
    """Values by slot. New rows read the fit to all training rows, and a training row the fit without its own part.

    Only the first is saved.
    """

    values: Tensor

    def __init__(self, n_slots: int, n_values: int) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(n_slots, n_values))
        self._without_part = torch.empty(0)

    def fill(self, fits: NDArray[Any]) -> None:
        """Take the fits, [N_PARTS + 1, slots, values], in the order of `FittingRows.is_fitted_on`."""
        tables = torch.tensor(fits, dtype=torch.float32)
        self._without_part = tables[:-1]
        self.values.copy_(tables[-1])

    def forward(self, slots: Tensor, parts: Tensor | None) -> Tensor:
        """Look up `slots` [B, n], for training rows by their `parts` [B]. -> [B, n, values]"""
        return self.values[slots] if parts is None else self._without_part[parts[:, None], slots]
