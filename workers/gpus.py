"""From Ray's reservation to a torch device."""

import os
import traceback
from collections.abc import Callable
from typing import TypeVar

import ray

from treetune.models.training.device import Device

T = TypeVar("T")

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_SMALL_BYTES = 256 * 2**20


def reserved_device(gpus: float) -> Device:
    """The GPU that Ray has reserved for the running trial or task, if it is a real one. Call before torch computes.

    Ray names that GPU by narrowing CUDA_VISIBLE_DEVICES for each task. CUDA reads the variable once, so a reused
    process would stay on its first GPU. The process is therefore shown all of the node's, and picks by index.
    """
    context = ray.get_runtime_context()
    reserved = context.get_accelerator_ids().get("GPU")
    of_the_node = context.worker.original_visible_accelerator_ids.get("GPU")
    if of_the_node is None:
        os.environ.pop(_VISIBLE, None)
    else:
        os.environ[_VISIBLE] = ",".join(of_the_node)
    if not reserved:
        return Device()
    return Device.find(gpus, int(reserved[0]) if of_the_node is None else of_the_node.index(reserved[0]))


def run_task(device: Device, work: Callable[[], T], let_go: Callable[[], object]) -> T:
    """Between tasks a process has no reservation, so `let_go` must drop its cache if that could hinder a trial."""

    def work_and_tidy() -> T:
        try:
            return work()
        finally:
            if device.held_bytes > _SMALL_BYTES:
                let_go()

    try:
        return device.run(work_and_tidy)
    except Exception:
        if device.is_broken():  # Ray would go on sending tasks to this process, and each would fail
            traceback.print_exc()
            os._exit(1)
        raise
