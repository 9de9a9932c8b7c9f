"""What each head of a TreeNet responds to in an image, by guided backpropagation."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from treetune.models.treenet.network import TreeNet


def head_responses(network: TreeNet, lens: nn.Module, image: Tensor) -> tuple[Tensor, Tensor]:
    """Propagate each head's top score back to the pixels.

    Args:
        network: A TreeNet for images.
        lens: All that lies between the pixels and the network's input.
        image: [H, W, C]

    Returns:
        The heads' scores [heads, outputs], and their responses [heads, H, W, C], each with a standard deviation of 1.
    """
    pixels = image[None].float().requires_grad_()
    with torch.enable_grad(), _guided(lens, network):
        scores = network.head_outputs(lens(pixels))[:, 0]
        gradients = [torch.autograd.grad(head.max(), pixels, retain_graph=True)[0][0] for head in scores]
    return scores, torch.stack([gradient / gradient.std().clamp(min=1e-30) for gradient in gradients])


def response_picture(response: Tensor) -> NDArray[np.uint8]:
    """Draw one head's response [H, W, C], with grey for none."""
    return (128 + 40 * response).clamp(0, 255).byte().numpy()


def excess_picture(image: Tensor, responses: Tensor, head: int) -> NDArray[np.uint8]:
    """Light `image` where one head's response exceeds the mean of `responses` [heads, H, W, C].

    All heads are lit on one scale, so one with nothing of its own stays dark.
    """
    radius = min(image.shape[:2]) // 20
    strength = responses.abs().sum(-1)
    for _ in range(2):
        strength = F.avg_pool2d(strength, 2 * radius + 1, 1, radius, count_include_pad=False)
    excess = (strength - strength.mean(0)).clamp(min=0)
    light = (2 * excess[head] / excess.max().clamp(min=1e-30)).clamp(max=1)
    return (image * (0.25 + 0.75 * light[..., None])).byte().numpy()


@contextmanager
def _guided(*networks: nn.Module) -> Iterator[None]:
    """Let the outputs that are computed meanwhile pass only positive gradients back through each ReLU or GELU."""

    def guide(module: nn.Module, inputs: object, output: Tensor) -> None:
        output.register_hook(lambda gradient: gradient.clamp(min=0))

    with ExitStack() as hooks:
        for module in nn.ModuleList(networks).modules():
            if isinstance(module, nn.ReLU | nn.GELU):
                hooks.enter_context(module.register_forward_hook(guide))
        yield
