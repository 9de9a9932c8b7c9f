"""One pass for all folds of an ensemble's trial, for so few rows that each operation's overhead is the cost."""

import copy
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

MOST_ROWS = 32
"""Beyond about this many, one module after another is as fast."""
_TOLERANCE = 1e-4


class StackedModules:
    """Modules that differ only in their tensors' values, as one by `torch.func.vmap`. Threads may share it.

    Raises:
        RuntimeError: Their shapes differ.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        own = [dict(module.named_parameters()) | dict(module.named_buffers()) for module in modules]
        if any(tensors.keys() != own[0].keys() for tensors in own):
            raise RuntimeError("The modules have different tensors.")
        self._module = copy.deepcopy(modules[0])
        # Those that all have in common stay the module's own, so that code which reads their values still can.
        self._differing = {
            name: torch.stack([tensors[name].detach() for tensors in own])
            for name, first in own[0].items()
            if not all(torch.equal(tensors[name], first) for tensors in own)
        }
        self._each = torch.func.vmap(self._forward_with, in_dims=(0, None))
        self._in_use = threading.Lock()  # a call swaps the module's tensors

    @classmethod
    def if_alike(cls, modules: Sequence[nn.Module], x: NDArray[Any]) -> "StackedModules | None":
        """Stack the modules, unless `vmap` cannot run them or they then answer the rows `x` otherwise."""
        try:
            stack = cls(modules)
            together = stack(x)
        except (RuntimeError, ValueError):
            return None
        with torch.no_grad():
            apart = np.array([module(torch.tensor(x)).numpy() for module in modules])
        return stack if np.abs(together - apart).max() <= _TOLERANCE * np.abs(apart).max() else None

    def __call__(self, x: NDArray[Any]) -> NDArray[np.float64]:
        """Return each module's output, [modules, N, outputs]."""
        with self._in_use, torch.no_grad():
            return np.asarray(self._each(self._differing, torch.tensor(x)).numpy())

    def _forward_with(self, tensors: dict[str, Tensor], x: Tensor) -> Tensor:
        output: Tensor = torch.func.functional_call(self._module, tensors, (x,), tie_weights=False)
        return output
