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

T = TypeVar("T")
ModuleT = TypeVar("ModuleT", bound=nn.Module)

CPU = torch.device("cpu")
MAX_HALVINGS = 4
_HOST_CACHE_BYTES = 256 * 2**20
_USABLE_SHARE = 0.9  # CUDA's own context takes memory that torch does not count
_DATA_SHARE = 0.5  # the rest is for weights and activations
_GPU_CHUNK_FACTOR = 4
_STEPS_AHEAD = 2
_MEMORY_MESSAGES = ("out of memory", "can't allocate memory", "ALLOC_FAILED")


class OutOfMemoryError(Exception):
    pass


class Device:
    """The CPU, or a share of one GPU. It remembers how often memory ran out, so each trial needs its own."""

    def __init__(self, where: torch.device = CPU, memory_bytes: int | None = None) -> None:
        self.where, self.memory_bytes = where, memory_bytes
        self.halvings = 0
        self._queued: deque[torch.cuda.Event] = deque()

    @classmethod
    def find(cls, share: float = 1.0, index: int = 0) -> Self:
        """That share of a GPU, to which this process is then held. The CPU if the share is 0 or there is no GPU."""
        if share <= 0 or not torch.cuda.is_available() or index >= torch.cuda.device_count():
            return cls()
        fraction = _USABLE_SHARE * min(share, 1.0)
        torch.cuda.set_device(index)
        torch.cuda.set_per_process_memory_fraction(fraction, index)
        torch.cuda.reset_peak_memory_stats(index)
        # Training uses bfloat16 anyway. Scores and frozen features must be those that a CPU gives later.
        torch.backends.cudnn.allow_tf32 = False
        return cls(torch.device("cuda", index), int(fraction * torch.cuda.get_device_properties(index).total_memory))

    @property
    def is_gpu(self) -> bool:
        return self.where.type == "cuda"

    @property
    def held_bytes(self) -> int:
        return torch.cuda.memory_allocated(self.where) if self.is_gpu else 0

    @property
    def room_for_data(self) -> int:
        """The bytes that one more cache of rows may take."""
        if self.memory_bytes is None:
            return _HOST_CACHE_BYTES
        return int(_DATA_SHARE * self.memory_bytes) - self.held_bytes

    def chunk_size(self, on_a_cpu: int) -> int:
        """Rows in a pass without gradients."""
        return max(1, on_a_cpu * (_GPU_CHUNK_FACTOR if self.is_gpu else 1) >> self.halvings)

    def twin(self, module: ModuleT) -> ModuleT:
        """For reading only: a CPU module itself, or its copy on the GPU."""
        return module if self.where == CPU else copy.deepcopy(module).to(self.where)

    def keep_pace(self) -> None:
        """Call between steps, so that the clock tells of work done, not just queued. The queue never runs dry."""
        if self.is_gpu:
            self._queued.append(event := torch.cuda.Event())
            event.record(torch.cuda.current_stream(self.where))
            if len(self._queued) > _STEPS_AHEAD:
                self._queued.popleft().synchronize()

    def retrying(self, work: Callable[[], T]) -> T:
        """Each time that memory runs out, halve all batches and chunks from now on, and start `work` again."""
        while True:
            try:
                return work()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or self.halvings == MAX_HALVINGS:
                    raise
            self.halvings += 1
            self.release()

    def run(self, work: Callable[[], T]) -> T:
        """However `work` ends, the memory that it no longer needs is given back."""
        try:
            try:
                return work()
            except BaseException as error:
                traceback.clear_frames(error.__traceback__)  # their variables hold the tensors
                if not is_out_of_memory(error):
                    raise
            raise OutOfMemoryError(self._reason())  # out here, it keeps no closure of the first error alive
        finally:
            if self.is_gpu or self.halvings:
                self.release()

    def release(self) -> None:
        gc.collect()
        if self.is_gpu:
            torch.cuda.empty_cache()

    def metrics(self) -> dict[str, float]:
        peak = {"gpu_peak_mb": torch.cuda.max_memory_allocated(self.where) / 2**20} if self.is_gpu else {}
        return peak | ({"batch_halvings": self.halvings} if self.halvings else {})

    def is_broken(self) -> bool:
        """After some CUDA errors, such as a failed assertion in a kernel, every call in the process fails."""
        try:
            if self.is_gpu:
                torch.cuda.synchronize(self.where)
        except RuntimeError:
            return True
        return False

    def _reason(self) -> str:
        tried = f", even with batches of 1/{2**self.halvings} of the size" if self.halvings else ""
        if self.is_gpu and self.memory_bytes:
            share = f"{self.memory_bytes / 2**30:.1f} GiB of GPU memory"
            return f"It did not fit in its {share}{tried}. Raise --gpus-per-trial, or search smaller models."
        return f"It did not fit in memory{tried}. Search smaller models."


def is_out_of_memory(error: BaseException) -> bool:
    """The CPU's allocator, cuBLAS and cuDNN each say so in a plain RuntimeError."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(message in str(error) for message in _MEMORY_MESSAGES)


def send(tensor: Tensor, where: torch.device) -> Tensor:
    """A plain copy to a GPU waits for all queued kernels. One from pinned memory does not."""
    if where.type == "cuda" and tensor.device == CPU:
        return tensor.pin_memory().to(where, non_blocking=True)
    return tensor.to(where)


def device_of(module: nn.Module) -> torch.device:
    return next((tensor.device for tensor in itertools.chain(module.parameters(), module.buffers())), CPU)
