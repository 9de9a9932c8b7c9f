"""Convolutional networks to train from scratch, as lists of stages that can be shared or copied."""

from torch import nn

from treetune.models.settings.backbone import small_widths
from treetune.models.vision.layers import Shape, convolution, shape_after


def small_stages(shape: Shape, width: int, depth: int) -> list[nn.Module]:
    """Convolution, pooling, batch norm and ReLU."""
    stages: list[nn.Module] = []
    channels, side = shape[0], min(shape[1:])
    for d_out in small_widths(width, depth):
        pools = side >= 8
        pool = [nn.MaxPool2d(2)] if pools else []
        layers = [convolution(channels, d_out, 3, 1, bias=False), *pool, nn.BatchNorm2d(d_out), nn.ReLU()]
        stages.append(nn.Sequential(*layers))
        channels, side = d_out, side // 2 if pools else side
    return stages


def quick_stages(shape: Shape) -> list[nn.Module]:
    """Caffe's CIFAR10-Quick without its output layer: conv1, conv2, conv3 and ip1."""
    stages: list[nn.Module] = [
        nn.Sequential(convolution(shape[0], 32, 5, 2), nn.MaxPool2d(3, 2, ceil_mode=True), nn.ReLU()),
        nn.Sequential(convolution(32, 32, 5, 2), nn.ReLU(), nn.AvgPool2d(3, 2, ceil_mode=True)),
        nn.Sequential(convolution(32, 64, 5, 2), nn.ReLU(), nn.AvgPool2d(3, 2, ceil_mode=True), nn.Flatten()),
    ]
    return [*stages, nn.Linear(shape_after(nn.Sequential(*stages), shape)[0], 64)]
