"""Whether torch can compute on a GPU that is there, and the settings that it needs for that."""

import torch


def gpu_fault(index: int) -> str | None:
    """Run a kernel on the GPU of that index. If that fails, return why, as a sentence with the remedy."""
    if not torch.cuda.is_available():
        return "torch finds no CUDA device: it needs its CUDA build, an NVIDIA card and a driver as new as that build."
    if index >= torch.cuda.device_count():
        return f"torch finds only {torch.cuda.device_count()} CUDA devices. Check CUDA_VISIBLE_DEVICES."
    try:
        torch.ones(1, device=torch.device("cuda", index)).add(1).item()
    except RuntimeError as error:  # as for a card that is older than any that this torch was built for
        return f"torch cannot compute on GPU {index}: {str(error).splitlines()[0]}. Install a torch that supports it."
    return None


def count_usable_gpus() -> int:
    """Count the GPUs, from the first on, on which torch can compute."""
    n_found = torch.cuda.device_count()
    return next((index for index in range(n_found) if gpu_fault(index)), n_found)


def use_stock_kernels() -> None:
    """Keep torch from building kernels as it goes, which needs a C compiler, and from rounding convolutions."""
    from torch.backends import python_native

    for language in python_native.available_dsls:  # type: ignore[attr-defined]
        getattr(python_native, language).enabled = False
    # Training uses bfloat16 anyway. Scores and frozen features must be those that a CPU gives later.
    torch.backends.cudnn.allow_tf32 = False
