"""Convolutional networks to train from scratch, as lists of stages that can be shared or copied."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.models.settings.backbone import small_widths, whitened_channels
from treetune.models.vision.layers import Shape, convolution, shape_after

_LEAST_POOLED_SIDE = 8
_LEAST_STRIDED_SIDE = 24
_WHITENING_FLOOR = 5e-4  # of a variance; fainter directions are noise
_NORM_MOMENTUM = 0.3  # the weights move fast, and a run may have few steps


def small_stages(shape: Shape, width: int, depth: int) -> list[nn.Module]:
    """Return the small network's stages: each a convolution, pooling while there is room, batch norm and ReLU.

    Args:
        shape: The channels, height and width of an image.
        width: The channels of the first stage.
        depth: How many stages there are.
    """
    stages: list[nn.Module] = []
    channels = shape[0]
    side = min(shape[1:])
    for d_out in small_widths(width, depth):
        layers: list[nn.Module] = [convolution(channels, d_out, 3, 1, bias=False)]
        if side >= _LEAST_POOLED_SIDE:
            layers.append(nn.MaxPool2d(2))
            side //= 2
        stages.append(nn.Sequential(*layers, nn.BatchNorm2d(d_out), nn.ReLU()))
        channels = d_out
    return stages


class Whitening(nn.Module):
    """A fixed convolution that gives the principal components of 3 x 3 patches, each of variance 1 and of both signs.

    Args:
        shape: The channels, height and width of an image. Unless it is tiny, every second patch is taken.
    """

    kernels: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self._stride = 2 if min(shape[1:]) >= _LEAST_STRIDED_SIDE else 1
        self.register_buffer("kernels", torch.zeros(whitened_channels(shape[0]), shape[0], 3, 3))

    def fit(self, images: Tensor) -> None:
        """Find the components in a sample of standardised images, [B, C, H, W]."""
        patches = F.unfold(images.cpu(), 3, padding=1, stride=2).mT.flatten(0, 1)
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        strongest = (directions / (variances + _WHITENING_FLOOR).sqrt()).T[-len(self.kernels) // 2 :]
        self.kernels.copy_(torch.cat([strongest, -strongest]).view(self.kernels.shape))

    def forward(self, images: Tensor) -> Tensor:
        """[B, C, H, W] -> [B, components, h, w], channels-last even for grey images"""
        components = F.conv2d(images, self.kernels, stride=self._stride, padding=1)
        return F.gelu(components.contiguous(memory_format=torch.channels_last))


def whitened_stages(shape: Shape, width: int, depth: int) -> list[nn.Module]:
    """Return the whitened network's stages: each two convolutions that start as the identity, with pooling between.

    The first begins with a `Whitening`, which must be fitted. The arguments are those of `small_stages`.
    """
    stages: list[nn.Module] = []
    layers: list[nn.Module] = [Whitening(shape)]
    channels, *sides = shape_after(layers[0], shape)
    side = min(sides)
    for d_out in small_widths(width, depth):
        layers.append(_near_identity(channels, d_out))
        if side >= _LEAST_POOLED_SIDE - 2:
            layers.append(nn.MaxPool2d(2))
            side //= 2
        layers += [nn.BatchNorm2d(d_out, momentum=_NORM_MOMENTUM), nn.GELU()]
        layers += [_near_identity(d_out, d_out), nn.BatchNorm2d(d_out, momentum=_NORM_MOMENTUM), nn.GELU()]
        stages.append(nn.Sequential(*layers))
        layers = []
        channels = d_out
    return stages


def _near_identity(d_in: int, d_out: int) -> nn.Conv2d:
    """Make a convolution whose first outputs copy its inputs."""
    layer = convolution(d_in, d_out, 3, 1, bias=False)
    nn.init.dirac_(layer.weight.data[:d_in])
    return layer


def quick_stages(shape: Shape) -> list[nn.Module]:
    """Return Caffe's CIFAR10-Quick for images of that shape, without its output layer: conv1, conv2, conv3 and ip1."""
    stages: list[nn.Module] = [
        nn.Sequential(convolution(shape[0], 32, 5, 2), nn.MaxPool2d(3, 2, ceil_mode=True), nn.ReLU()),
        nn.Sequential(convolution(32, 32, 5, 2), nn.ReLU(), nn.AvgPool2d(3, 2, ceil_mode=True)),
        nn.Sequential(convolution(32, 64, 5, 2), nn.ReLU(), nn.AvgPool2d(3, 2, ceil_mode=True), nn.Flatten()),
    ]
    d_flat = shape_after(nn.Sequential(*stages), shape)[0]
    return [*stages, nn.Linear(d_flat, 64)]
