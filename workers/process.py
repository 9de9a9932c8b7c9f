"""Readying a worker process."""

import contextlib
import ctypes
import gc
import os
import platform
import socket
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

USER_HOME_VARIABLE = "TREETUNE_USER_HOME"
# By default a task would wait inside the trial's own reservation, which the trial fills. The caller does the retrying.
TASK_OPTIONS: dict[str, Any] = {"num_cpus": 1, "scheduling_strategy": "DEFAULT", "max_retries": 0, "max_calls": 0}
_MALLOC_OPTIONS = {-1: 512, -2: 64, -3: 32}  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD


@contextlib.contextmanager
def importing_quickly() -> Iterator[None]:
    """A large import makes many objects and no garbage, so collecting during it, or after, is wasted time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def prepare_process() -> None:
    """Call before any training. It is cheap after the first time, which imports torch."""
    # Ray's daemons run with a private HOME, but caches and credentials are in the user's.
    if user_home := os.environ.get(USER_HOME_VARIABLE):
        os.environ["HOME"] = user_home
    _keep_freed_memory()
    if "torch" not in sys.modules:
        with importing_quickly():
            import_module("torch")
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # saturated gates yield denormals, which are many times slower


def _keep_freed_memory() -> None:
    """By default glibc hands each step's activations back to the kernel, and faults them in again for the next.

    That takes a quarter of the time of a small convolutional network.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, megabytes * 2**20)


def warm_up(gpus: float = 0.0) -> None:
    """Load what mapped work needs, and start CUDA, so that the first job sent here starts at once."""
    prepare_process()
    import_module("treetune.workers.mapping")
    from treetune.workers.gpus import reserved_device

    reserved_device(gpus)


def worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"
