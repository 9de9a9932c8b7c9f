"""Readying idle workers for the jobs that a trial is about to map."""

from importlib import import_module
from typing import Any

import ray

from treetune.workers.process import TASK_OPTIONS, prepare_process

_MAX_WARMED = 16


def warm_idle_workers(gpus: float) -> None:
    """Have the idle workers do their imports now, without waiting for them. Each asks for the share `gpus`."""
    free = ray.available_resources()
    n_idle = min(free.get("CPU", 0), _MAX_WARMED)
    if gpus:
        n_idle = min(n_idle, free.get("GPU", 0) / gpus)
    for _ in range(int(n_idle)):
        _warm_up_task.options(num_gpus=gpus).remote(gpus)


def _warm_up(gpus: float) -> None:
    """Load what mapped work needs, and start CUDA, so that the first job sent here starts at once."""
    prepare_process()
    import_module("treetune.workers.mapping")
    from treetune.workers.gpus import reserved_device

    reserved_device(gpus)


_warm_up_task: Any = ray.remote(**TASK_OPTIONS)(_warm_up)
