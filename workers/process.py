"""Readying a worker process."""

import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from importlib import import_module

USER_HOME_VARIABLE = "TREETUNE_USER_HOME"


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
    if "torch" not in sys.modules:
        with importing_quickly():
            import_module("torch")
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # saturated gates yield denormals, which are many times slower
