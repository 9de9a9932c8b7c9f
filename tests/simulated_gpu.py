"""A stand-in for a CUDA device, for machines that have none.

Tensors "on" it are CPU tensors whose storage is marked, so whole trials run with real values. They say that their
device is cuda:0, and follow CUDA's rules: no mixing with CPU tensors, no NumPy, limited memory. Every point at which
the host would wait is counted. It runs none of CUDA's kernels, and so says nothing of their speed or their faults.
"""

import contextlib
import traceback
import weakref
from types import SimpleNamespace
from unittest import mock

import torch
import torchvision  # noqa: F401 (its import would trip over the patches)
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

aten = torch.ops.aten
CUDA = torch.device("cuda", 0)
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_READING_VALUES = {
    aten._local_scalar_dense,
    aten.bincount,
    aten.equal,
    aten.masked_select,
    aten.nonzero,
    aten._unique2,
}


class SimulatedGPU:
    """One GPU, and a record of how it was used.

    Attributes:
        allocated: The bytes that are on it now.
        peak: The most that ever were.
        waits: For each wait of the host, the functions that it was in.
        autocasts: For each autocast, its device type and its number type.
        most_events_waiting: How far the host ever ran ahead.
    """

    def __init__(self, total_memory=2**33):
        self.total_memory = total_memory
        self.fraction = 1.0
        self.allocated = 0
        self.peak = 0
        self.waits = []
        self.autocasts = []
        self.most_events_waiting = 0
        self.in_call = False
        self.capturing = None
        self._sizes = {}
        self._pinned = weakref.WeakSet()
        self._events = []

    def holds(self, tensor):
        """Say whether a tensor is on this GPU."""
        stack = torch.func.debug_unwrap(tensor)  # inside vmap, a tensor has no storage of its own
        return id(stack.untyped_storage()) in self._sizes

    def take(self, tensor):
        """Mark a tensor as on this GPU, if there is room, and return it."""
        storage = tensor.untyped_storage()
        if id(storage) not in self._sizes:
            if self.allocated + storage.nbytes() > self.fraction * self.total_memory:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            self._sizes[id(storage)] = storage.nbytes()
            self.allocated += storage.nbytes()
            self.peak = max(self.peak, self.allocated)
            weakref.finalize(storage, self._free, id(storage))
        return tensor

    def _free(self, key):
        self.allocated -= self._sizes.pop(key)

    def wait(self):
        """Note that the host would wait here."""
        if self.capturing:
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        self.waits.append([frame.f_code.co_name for frame, _ in traceback.walk_stack(None)])

    def pin(self, tensor):
        """Return a copy that can be moved without a wait."""
        pinned = tensor.clone()
        self._pinned.add(pinned.untyped_storage())
        return pinned

    def move(self, tensor, to_gpu, non_blocking=False):
        """Return the tensor on this GPU, or on the CPU."""
        if self.holds(tensor) == to_gpu:
            return tensor
        if not (non_blocking and tensor.untyped_storage() in self._pinned):
            self.wait()
        with _disable_current_modes():
            moved = tensor.clone()
        return self.take(moved) if to_gpu else moved

    def _event(self):
        def record(stream):
            self._events.append(event)
            self.most_events_waiting = max(self.most_events_waiting, len(self._events))

        def synchronize():
            place = next(place for place, other in enumerate(self._events) if other is event)
            del self._events[: place + 1]

        event = SimpleNamespace(record=record, synchronize=synchronize)
        return event

    @contextlib.contextmanager
    def _capture(self, graph, **options):
        self.capturing = graph
        try:
            with torch.random.fork_rng(devices=[]):
                yield
        finally:
            self.capturing = None
            graph.undo()

    @contextlib.contextmanager
    def plugged_in(self):
        """Have torch find this GPU, and follow CUDA's rules, inside the block."""
        autocast = torch.autocast
        is_enabled = torch.is_autocast_enabled
        reduce = torch.Tensor.__reduce_ex__

        def autocast_on_cpu(kind, *arguments, **options):
            self.autocasts.append((kind, *arguments))
            return autocast("cpu", *arguments, **options)

        def set_fraction(fraction, index):
            self.fraction = fraction

        def reduce_on_cpu(tensor, protocol):
            if self.holds(tensor):
                raise TypeError("A tensor on cuda:0 would not load in a process that has no GPU.")
            return reduce(tensor, protocol)

        cuda = {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "is_bf16_supported": lambda including_emulation: True,
            "get_device_properties": lambda index: SimpleNamespace(total_memory=self.total_memory),
            "set_per_process_memory_fraction": set_fraction,
            "memory_allocated": lambda where: self.allocated,
            "max_memory_allocated": lambda where: self.peak,
            "Event": self._event,
            "CUDAGraph": _Graph,
            "graph": self._capture,
            "get_device_name": lambda index: "a simulated GPU",
        }
        idle = ("set_device", "reset_peak_memory_stats", "empty_cache", "current_stream", "set_stream", "synchronize")
        with (
            mock.patch.multiple(torch.cuda, **cuda, **dict.fromkeys(idle, lambda *_: None)),
            mock.patch.multiple(torch, autocast=autocast_on_cpu, is_autocast_enabled=lambda kind: is_enabled("cpu")),
            mock.patch.object(torch.Tensor, "__reduce_ex__", reduce_on_cpu),
            torch.backends.cudnn.flags(enabled=True),
            _Placement(self),
            _Rules(self),
        ):
            yield self


class _Graph:
    """As with CUDA's: a capture has no effect, and a replay runs the same operations on the same memory and numbers."""

    def __init__(self):
        self._operations = []
        self._before = {}

    def run_and_record(self, operator, args, kwargs):
        for tensor in _tensors([*args, *kwargs.values()]):
            storage = tensor.untyped_storage()
            if id(storage) not in self._before:
                self._before[id(storage)] = storage, storage.clone()
        result = operator(*args, **kwargs)
        if not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            self._operations.append((operator, args, kwargs, _tensors([result])))
        return result

    def undo(self):
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            for storage, content in self._before.values():
                storage.copy_(content)
        self._before.clear()

    def replay(self):
        with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
            for operator, args, kwargs, places in self._operations:
                for place, value in zip(places, _tensors([operator(*args, **kwargs)]), strict=True):
                    if place.data_ptr() != value.data_ptr():
                        place.copy_(value)


def _tensors(values):
    flat = []
    for value in values:
        flat += value if isinstance(value, list | tuple) else [value]
    return [item for item in flat if isinstance(item, torch.Tensor)]


class _Placement(TorchFunctionMode):
    """Answers `.device`, and carries out `.to`, `.cpu` and `device=`."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        gpu = self.gpu
        kwargs = dict(kwargs or {})
        tensor = torch.Tensor
        if function == tensor.device.__get__:
            return CUDA if gpu.holds(args[0]) else function(*args)
        if function is tensor.pin_memory:
            return gpu.pin(args[0])
        if function is tensor.cpu:
            return gpu.move(args[0], to_gpu=False)
        if function is tensor.to:
            where, dtype, non_blocking, layout = torch._C._nn._parse_to(*args[1:], **kwargs)
            moved = args[0] if where is None else gpu.move(args[0], where.type == "cuda", non_blocking)
            return moved.to(dtype=dtype, memory_format=layout or torch.preserve_format)
        if function is tensor.__deepcopy__ and gpu.holds(args[0]):
            return args[0].detach().clone()
        if function in (tensor.numpy, tensor.__array__) and gpu.holds(args[0]):
            raise TypeError(f"{function.__name__} of a tensor on cuda:0")
        if function is tensor.tolist and gpu.holds(args[0]):
            return gpu.move(args[0], to_gpu=False).tolist()
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cuda":
            if function in (torch.tensor, torch.as_tensor):
                gpu.wait()
            return gpu.take(function(*args, **kwargs | {"device": "cpu"}))
        gpu.in_call = bool(args) and isinstance(args[0], tensor) and gpu.holds(args[0])
        try:
            return function(*args, **kwargs)
        finally:
            gpu.in_call = False


class _Rules(TorchDispatchMode):
    """Refuses what CUDA refuses, counts waits, and marks results."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # guarding against the compiler would import it

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            gpu = self.gpu
            kwargs = kwargs or {}
            tensors = _tensors([*args, *kwargs.values()])
            on_gpu = gpu.in_call and not tensors  # inside a call, torch makes new tensors beside its input
            if any(map(gpu.holds, tensors)):
                on_gpu = self._check(operator.overloadpacket, args, tensors)
            graph = gpu.capturing
            result = graph.run_and_record(operator, args, kwargs) if graph else operator(*args, **kwargs)
            if on_gpu:
                for tensor in _tensors([result]):
                    gpu.take(tensor)
            return result

    def _check(self, name, args, tensors):
        """Apply CUDA's rules to an operation that touches the GPU, and say whether its result is there."""
        gpu = self.gpu
        on_host = [tensor for tensor in tensors if not gpu.holds(tensor) and tensor.ndim]
        if name is aten.copy_:
            if not all(map(gpu.holds, tensors)):
                gpu.wait()
            return gpu.holds(args[0])
        if name in _INDEXING and gpu.holds(args[0]):
            indices = [index for index in args[1] if index is not None]
            if any(index.dtype == torch.bool or not gpu.holds(index) for index in indices):
                gpu.wait()
            on_host = [tensor for tensor in on_host if not any(tensor is index for index in indices)]
        if name in _READING_VALUES:
            gpu.wait()
        if on_host:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        return True
