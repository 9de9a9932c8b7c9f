"""Where one training runs, and what it does when memory there runs out."""

import copy
import gc
import itertools
import traceback
from collections import deque
from collections.abc import Callable
from typing import Self, TypeVar

import torch
from torch import Tensor, nn

from treetune.models.training.devices.support import gpu_fault, use_stock_kernels

T = TypeVar("T")
ModuleT = TypeVar("ModuleT", bound=nn.Module)

CPU = torch.device("cpu")
MAX_HALVINGS = 4
_HOST_CACHE_BYTES = 256 * 2**20
_USABLE_SHARE = 0.95
_CONTEXT_BYTES = 600 * 2**20  # of each process, which torch does not count
_DATA_SHARE = 0.5  # the rest is for weights and activations
_GPU_CHUNK_FACTOR = 4
_STEPS_AHEAD = 2
_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "ALLOC_FAILED")


class OutOfMemoryError(Exception):
    """The work did not fit in memory, even in smaller batches."""


class Device:
    """The CPU, or a share of one GPU. It remembers how often memory ran out, so each trial needs its own.

    Args:
        where: torch's name for it.
        memory_bytes: How much of a GPU's memory this process may use.
    """

    def __init__(self, where: torch.device = CPU, memory_bytes: int | None = None) -> None:
        self.where = where
        self.memory_bytes = memory_bytes
        self.halvings = 0
        self.graphed_steps = 0
        self._queued: deque[torch.cuda.Event] = deque()

    @classmethod
    def find(cls, share: float = 1.0, index: int = 0) -> Self:
        """Take `share` of the GPU of that index, and hold this process to it.

        Return the CPU if the share is 0, or torch cannot compute on that GPU.
        """
        if share <= 0 or gpu_fault(index):
            return cls()
        total_memory = torch.cuda.get_device_properties(index).total_memory
        fraction = min(share, 1.0) * _USABLE_SHARE
        fraction = max(fraction - _CONTEXT_BYTES / total_memory, fraction / 2)
        torch.cuda.set_device(index)
        torch.cuda.set_per_process_memory_fraction(fraction, index)
        torch.cuda.reset_peak_memory_stats(index)
        use_stock_kernels()
        return cls(torch.device("cuda", index), int(fraction * total_memory))

    @property
    def is_gpu(self) -> bool:
        """Whether it is a GPU."""
        return self.where.type == "cuda"

    @property
    def held_bytes(self) -> int:
        """The GPU memory that this process's tensors take."""
        return torch.cuda.memory_allocated(self.where) if self.is_gpu else 0

    @property
    def room_for_data(self) -> int:
        """The bytes that one more cache of rows may take."""
        if self.memory_bytes is None:
            return _HOST_CACHE_BYTES
        return int(_DATA_SHARE * self.memory_bytes) - self.held_bytes

    def chunk_size(self, on_a_cpu: int) -> int:
        """Return how many rows go into a pass without gradients, given how many would on a CPU."""
        size = on_a_cpu * _GPU_CHUNK_FACTOR if self.is_gpu else on_a_cpu
        return max(1, size >> self.halvings)

    def twin(self, module: ModuleT) -> ModuleT:
        """Return, for reading only, a CPU module itself or its copy on the GPU."""
        return module if self.where == CPU else copy.deepcopy(module).to(self.where)

    def keep_pace(self) -> None:
        """Wait until the GPU is only a few steps behind. Its queue never runs dry.

        Call it between steps, so that the clock tells of work done, not just queued.
        """
        if self.is_gpu:
            event = torch.cuda.Event()
            event.record(torch.cuda.current_stream(self.where))
            self._queued.append(event)
            if len(self._queued) > _STEPS_AHEAD:
                self._queued.popleft().synchronize()

    def retrying(self, work: Callable[[], T]) -> T:
        """Run `work`. Each time that memory runs out, halve all batches and chunks from now on, and start it again."""
        while True:
            try:
                return work()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or self.halvings == MAX_HALVINGS:
                    raise
            self.halvings += 1
            self.release()

    def run(self, work: Callable[[], T]) -> T:
        """Run `work` and, however it ends, give back the memory that it no longer needs.

        Raises:
            OutOfMemoryError: Memory ran out. The message has the remedy.
        """
        try:
            try:
                return work()
            except BaseException as error:
                traceback.clear_frames(error.__traceback__)  # their variables hold the tensors
                if not is_out_of_memory(error):
                    raise
            raise OutOfMemoryError(
                self._out_of_memory_message()
            )  # out here, it keeps no closure of the first error alive
        finally:
            if self.is_gpu or self.halvings:
                self.release()

    def release(self) -> None:
        """Give back the memory of tensors that are no longer used."""
        gc.collect()
        if self.is_gpu:
            torch.cuda.empty_cache()

    def metrics(self) -> dict[str, float]:
        """Return the figures to log: a GPU's peak memory and graphed steps, and any halvings of the batches."""
        metrics: dict[str, float] = {}
        if self.is_gpu:
            metrics["gpu_peak_mb"] = torch.cuda.max_memory_allocated(self.where) / 2**20
            metrics["graphed_steps"] = self.graphed_steps
        if self.halvings:
            metrics["batch_halvings"] = self.halvings
        return metrics

    def is_broken(self) -> bool:
        """Say whether every call to the GPU now fails, as it does after a failed assertion in a kernel."""
        try:
            if self.is_gpu:
                torch.cuda.synchronize(self.where)
        except RuntimeError:
            return True
        return False

    def _out_of_memory_message(self) -> str:
        tried = f", even with batches of 1/{2**self.halvings} of the size" if self.halvings else ""
        if self.is_gpu and self.memory_bytes:
            share = f"{self.memory_bytes / 2**30:.1f} GiB of GPU memory"
            return f"It did not fit in its {share}{tried}. Raise --gpus-per-trial, or search smaller models."
        return f"It did not fit in memory{tried}. Search smaller models."


def is_out_of_memory(error: BaseException) -> bool:
    """Say whether `error` means that memory ran out.

    The CPU's allocator, cuBLAS and cuDNN each say so in a plain RuntimeError.
    """
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(message in str(error) for message in _MEMORY_MESSAGES)


def send(tensor: Tensor, where: torch.device) -> Tensor:
    """Copy `tensor` to `where` without making the host wait.

    A plain copy to a GPU waits for all queued kernels. One from pinned memory does not.
    """
    if where.type == "cuda" and tensor.device == CPU:
        return tensor.pin_memory().to(where, non_blocking=True)
    return tensor.to(where)


def device_of(module: nn.Module) -> torch.device:
    """Return where the module's tensors are, or the CPU if it has none."""
    tensors = itertools.chain(module.parameters(), module.buffers())
    return next((tensor.device for tensor in tensors), CPU)
