"""Readying a worker process."""

import os

USER_HOME_VARIABLE = "TREETUNE_USER_HOME"


def prepare_process() -> None:
    """Call before any training. It is cheap after the first time, which imports torch."""
    # Ray's daemons run with a private HOME, but caches and credentials are in the user's.
    if user_home := os.environ.get(USER_HOME_VARIABLE):
        os.environ["HOME"] = user_home
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # saturated gates yield denormals, which are many times slower
