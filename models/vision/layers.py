"""Small pieces that the families' convolutional networks share."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch
from torch import Tensor, nn

from treetune.models.training.device import device_of

Shape = tuple[int, ...]
"""Of one row's features."""


class GlobalMean(nn.Module):
    """Global average pooling. [B, C, H, W] -> [B, C]"""

    def forward(self, h: Tensor) -> Tensor:
        return h.mean((2, 3))


def fast_convolutions(x: Tensor) -> AbstractContextManager[object]:
    """bfloat16 for a batch of feature maps, on a device that computes in it; elsewhere it would be slower."""
    kind = x.device.type
    return torch.autocast(kind, torch.bfloat16) if x.ndim == 4 and _has_bfloat16(kind) else nullcontext()


def full_precision(x: Tensor) -> AbstractContextManager[object]:
    """Undoes `fast_convolutions`."""
    kind = x.device.type
    is_on = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if is_on else nullcontext()


@cache
def _has_bfloat16(kind: str) -> bool:
    if kind == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return kind == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def convolution(d_in: int, d_out: int, kernel: int, padding: int = 0, bias: bool = True) -> nn.Conv2d:
    """With channels-last weights, which make its output channels-last whatever its input is."""
    layer = nn.Conv2d(d_in, d_out, kernel, padding=padding, bias=bias)
    layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return layer


@torch.no_grad()
def shape_after(module: nn.Module, shape: Shape) -> Shape:
    was_training = module.training
    output = module.eval()(torch.zeros(1, *shape, device=device_of(module)))
    module.train(was_training)
    return tuple(output.shape[1:])
