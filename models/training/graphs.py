"""A training step as a CUDA graph, which launches all of its kernels at once."""

import contextlib
import logging
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from treetune.models.training.device import Device
from treetune.models.training.neural_tree import Trainee
from treetune.models.training.optimizer import Optimizer
from treetune.models.training.rows import Batch

logger = logging.getLogger(__name__)

SWITCH = "TREETUNE_CUDA_GRAPHS"
"""With this variable at 0, every step is a plain one."""
_PLAIN_STEPS = 20  # CUDA's libraries must have set themselves up, and a shorter training would not repay the capture


@dataclass(frozen=True)
class Pass:
    """The two halves of a forward and backward pass.

    Args:
        fetch: From the indices of each run's batch to one batch. It may involve the host.
        compute_gradients: From that batch to the losses. It may not.
    """

    fetch: Callable[[Sequence[Tensor]], Batch]
    compute_gradients: Callable[[Batch], Tensor]


class GraphedSteps:
    """Takes those steps of one training that it can from a graph. Once a capture has failed, it takes no more.

    Args:
        modules: Those that are trained.
        one_pass: Computes their gradients.
        optimizer: Applies those.
        device: Where they are.
    """

    def __init__(self, modules: Sequence[Trainee], one_pass: Pass, optimizer: Optimizer, device: Device) -> None:
        self._modules = modules
        self._pass = one_pass
        self._optimizer = optimizer
        self._device = device
        self._is_on = device.is_gpu and modules[0].is_capturable and os.environ.get(SWITCH) != "0"
        self._n_offered = 0
        self._batch: Batch = ()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def take(self, indices: Sequence[Tensor], learning_rate: float) -> Tensor | None:
        """Take a whole step and return its losses, or do nothing and return None."""
        self._n_offered += 1
        if not self._is_on or self._n_offered <= _PLAIN_STEPS or self._device.halvings:
            return None
        phase = self._optimizer.next_phase
        if phase is None:
            return None
        self._load(self._pass.fetch(indices))
        self._optimizer.advance(learning_rate)
        key = phase, self._modules[0].warming_up
        if key not in self._graphs and not self._capture(key):
            return None
        graph, losses = self._graphs[key]
        graph.replay()
        self._device.graphed_steps += 1
        return losses.clone()

    def _load(self, batch: Batch) -> None:
        """Put a batch where the graphs read it."""
        if not self._batch:
            self._batch = tuple(map(torch.empty_like, batch))
        for place, part in zip(self._batch, batch, strict=True):
            place.copy_(part)

    def _capture(self, key: Hashable) -> bool:
        """Record a step, which runs none of it, and say whether that worked."""
        stream = torch.cuda.current_stream(self._device.where)
        try:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # Ray's threads go on meanwhile
                losses = self._pass.compute_gradients(self._batch)
                self._optimizer.apply()
                for module in self._modules:
                    module.project()
        except Exception as error:  # if the step itself is at fault, the plain one says so
            logger.info("Steps are not taken from a CUDA graph: %s", str(error).partition("\n")[0])
            self._give_up(stream)
            return False
        self._graphs[key] = graph, losses
        return True

    def _give_up(self, stream: torch.cuda.Stream) -> None:
        self._is_on = False
        self._graphs.clear()
        self._optimizer.take_back()
        # A failed capture leaves torch on the capture's stream, and its generator waiting for a capture to end.
        torch.cuda.set_stream(stream)
        with contextlib.suppress(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
            self._batch[0].zero_()
