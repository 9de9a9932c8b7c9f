"""When convolutions run in bfloat16."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch import Tensor


def fast_convolutions(x: Tensor) -> AbstractContextManager[object]:
    """Return a context that computes in bfloat16, if `x` is feature maps on a device that has that type.

    Elsewhere it would be slower.
    """
    kind = x.device.type
    return torch.autocast(kind, torch.bfloat16) if x.ndim == 4 and has_bfloat16(kind) else nullcontext()


def full_precision(x: Tensor) -> AbstractContextManager[object]:
    """Return a context that undoes `fast_convolutions` on the device of `x`."""
    kind = x.device.type
    is_on = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if is_on else nullcontext()


@cache
def has_bfloat16(kind: str) -> bool:
    """Say whether this kind of device computes faster in bfloat16."""
    if kind == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return kind == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
