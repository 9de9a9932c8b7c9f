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
# The caller does the retrying.
TASK_OPTIONS: dict[str, Any] = {"num_cpus": 1, "max_retries": 0, "max_calls": 0}
_MALLOC_MEGABYTES = {-1: 512, -2: 64, -3: 32}  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD


@contextlib.contextmanager
def importing_quickly() -> Iterator[None]:
    """Pause the garbage collector, and exempt what the block made from later collections.

    A large import makes many objects and no garbage, so collecting them is wasted time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def restore_home() -> None:
    """Go back to the user's HOME, which has the caches and credentials. Ray's daemons run with a private one."""
    user_home = os.environ.get(USER_HOME_VARIABLE)
    if user_home:
        os.environ["HOME"] = user_home


def prepare_process() -> None:
    """Set this process up for training. It is cheap after the first time, which imports torch."""
    restore_home()
    _keep_freed_memory()
    if "torch" not in sys.modules:
        with importing_quickly():
            import_module("torch")
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # saturated gates yield denormals, which are many times slower


def _keep_freed_memory() -> None:
    """Keep glibc from handing each step's activations back to the kernel, to fault them in again for the next.

    That takes a quarter of the time of a small convolutional network.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in _MALLOC_MEGABYTES.items():
            ctypes.CDLL(None).mallopt(option, megabytes * 2**20)


def worker_name() -> str:
    """Name this process as host:pid."""
    return f"{socket.gethostname()}:{os.getpid()}"
