"""The GPUs that trials can use. Ray also counts those that torch cannot, such as Apple's or one with an old driver."""

import subprocess
import sys
from dataclasses import dataclass

from treetune.workers import ray_internals


@dataclass(frozen=True)
class GpuCensus:
    """How many of this machine's GPUs to offer, and a warning if that is not all."""

    n_usable: int = 0
    warning: str | None = None


def take_gpu_census() -> GpuCensus:
    """Try each GPU that Ray finds, in a process of its own, so that this one is spared torch and a CUDA context."""
    n_found = ray_internals.count_gpus()
    if not n_found:
        return GpuCensus()
    tried = subprocess.run([sys.executable, "-P", "-m", __name__, str(n_found)], capture_output=True, text=True)
    if tried.returncode:
        return GpuCensus(0, f"No GPU is used, since trying one ended with status {tried.returncode}.")
    count, _, fault = tried.stdout.strip().partition("\n")
    if not fault:
        return GpuCensus(n_found)
    return GpuCensus(int(count), f"Trials use {count} of this machine's {n_found} GPUs. {fault}")


def _print_first_fault(n_found: int) -> None:
    """Print the number of the first GPU that does not work, and why."""
    from treetune.models.training.devices.support import gpu_fault

    for index in range(n_found):
        if fault := gpu_fault(index):
            print(index, fault, sep="\n")
            return


if __name__ == "__main__":
    _print_first_fault(int(sys.argv[1]))
