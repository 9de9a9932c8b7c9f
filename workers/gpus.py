"""From Ray's reservation to a torch device."""

import os
import traceback
from collections.abc import Callable
from typing import TypeVar

import ray

from treetune.models.training.device import Device
from treetune.workers import ray_internals

T = TypeVar("T")

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_SMALL_BYTES = 256 * 2**20


def reserved_device(gpus: float) -> Device:
    """Return the share `gpus` of the GPU that Ray has reserved for the running trial or task, or else the CPU.

    Call it before torch computes.

    Ray names that GPU by narrowing CUDA_VISIBLE_DEVICES for each task. CUDA reads the variable once, so a reused
    process would stay on its first GPU. The process is therefore shown all of the node's, and picks by index.
    """
    reserved = ray.get_runtime_context().get_accelerator_ids().get("GPU")
    of_the_node = show_all_gpus()
    if not reserved:
        return Device()
    index = int(reserved[0]) if of_the_node is None else of_the_node.index(reserved[0])
    return Device.find(gpus, index)


def show_all_gpus() -> list[str] | None:
    """Undo Ray's narrowing of CUDA_VISIBLE_DEVICES, and return the GPUs that it then names, if it is set."""
    of_the_node = ray_internals.visible_gpus_of_node()
    if of_the_node is None:
        os.environ.pop(_VISIBLE, None)
    else:
        os.environ[_VISIBLE] = ",".join(of_the_node)
    return of_the_node


def run_task(device: Device, work: Callable[[], T], drop_cache: Callable[[], object]) -> T:
    """Do a Ray task's work, and leave the GPU fit for others. If CUDA is left unusable, this process ends.

    Args:
        device: Where the work runs.
        work: Computes the task's result.
        drop_cache: Frees what the process keeps on the GPU. Between tasks a process has no reservation, so this is
            called if the cache is large enough to hinder a trial.
    """

    def work_and_tidy() -> T:
        try:
            return work()
        finally:
            if device.held_bytes > _SMALL_BYTES:
                drop_cache()

    try:
        return device.run(work_and_tidy)
    except Exception:
        if device.is_broken():  # Ray would go on sending tasks to this process, and each would fail
            traceback.print_exc()
            os._exit(1)
        raise
