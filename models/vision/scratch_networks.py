"""Convolutional networks to train from scratch, as lists of stages that can be shared or copied."""

from torch import nn

from treetune.models.settings.backbone import small_widths
from treetune.models.vision.layers import Shape, convolution, shape_after

_LEAST_POOLED_SIDE = 8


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


def quick_stages(shape: Shape) -> list[nn.Module]:
    """Return Caffe's CIFAR10-Quick for images of that shape, without its output layer: conv1, conv2, conv3 and ip1."""
    stages: list[nn.Module] = [
        nn.Sequential(convolution(shape[0], 32, 5, 2), nn.MaxPool2d(3, 2, ceil_mode=True), nn.ReLU()),
        nn.Sequential(convolution(32, 32, 5, 2), nn.ReLU(), nn.AvgPool2d(3, 2, ceil_mode=True)),
        nn.Sequential(convolution(32, 64, 5, 2), nn.ReLU(), nn.AvgPool2d(3, 2, ceil_mode=True), nn.Flatten()),
    ]
    d_flat = shape_after(nn.Sequential(*stages), shape)[0]
    return [*stages, nn.Linear(d_flat, 64)]
