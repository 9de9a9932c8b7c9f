"""Small pieces that the families' convolutional networks share."""

import torch
from torch import Tensor, nn

from treetune.models.training.device import device_of

Shape = tuple[int, ...]
"""The shape of one row's features."""


class GlobalMean(nn.Module):
    """Global average pooling."""

    def forward(self, h: Tensor) -> Tensor:
        """Average each feature map. [B, C, H, W] -> [B, C]"""
        return h.mean((2, 3))


class GlobalMax(nn.Module):
    """Global max pooling."""

    def forward(self, h: Tensor) -> Tensor:
        """Take each feature map's largest value. [B, C, H, W] -> [B, C]"""
        return h.amax((2, 3))


def convolution(d_in: int, d_out: int, kernel: int, padding: int = 0, bias: bool = True) -> nn.Conv2d:
    """Return a convolution with channels-last weights, which make its output channels-last whatever its input is."""
    layer = nn.Conv2d(d_in, d_out, kernel, padding=padding, bias=bias)
    layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return layer


@torch.no_grad()
def shape_after(module: nn.Module, shape: Shape) -> Shape:
    """Return the shape of what `module` makes of one row of that shape. Its running statistics stay as they are."""
    was_training = module.training
    module.eval()
    output = module(torch.zeros(1, *shape, device=device_of(module)))
    module.train(was_training)
    return tuple(output.shape[1:])
