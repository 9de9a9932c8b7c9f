"""Where in a photo a patch's likeness to its prototype comes from, and a test of that answer.

A cell's place in the grid says little about which pixels it sees, so the region is found by gradient.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from treetune.models.explainer import Lens
from treetune.models.explanation import Box
from treetune.models.prototree.tree import ProtoTree

_BOX_SHARE = 0.4
_NOISY_COPIES = 3
_NOISE = 12.0
_RANDOM_BOXES = 4


@dataclass(frozen=True)
class Region:
    box: Box
    fall: float
    """How far the image's closeness to the prototype falls when the box is masked."""
    random_fall: float
    """The mean of that over boxes of the same size at random places."""


def find_region(tree: ProtoTree, lens: Lens, image: Tensor, prototype: int, cell: int) -> Region:
    """`image` is [H, W, C]. The same arguments always give the same region."""
    generator = torch.Generator().manual_seed(prototype)
    height, width = (max(1, round(side * _BOX_SHARE)) for side in image.shape[:2])
    noisy = (image + _NOISE * torch.randn(_NOISY_COPIES, *image.shape, generator=generator)).requires_grad_()
    with torch.enable_grad():
        # The product, since cosine and distance are both flat where a patch is the prototype itself.
        match = tree.features(lens(noisy)).flatten(2)[:, :, cell] @ tree.prototypes[prototype].detach()
        saliency = torch.autograd.grad(match.sum(), noisy)[0].square().sum((0, 3))
    totals = F.avg_pool2d(F.avg_pool2d(saliency[None], (height, 1), 1), (1, width), 1)[0]
    places = [int(totals.argmax()), *torch.randint(totals.numel(), (_RANDOM_BOXES,), generator=generator).tolist()]
    boxes = [(top, left, top + height, left + width) for top, left in (divmod(n, totals.shape[1]) for n in places)]

    versions = image.float().repeat(1 + len(boxes), 1, 1, 1)
    for version, (top, left, bottom, right) in zip(versions[1:], boxes, strict=True):
        version[top:bottom, left:right] = versions[0].mean((0, 1))
    with torch.no_grad():
        closeness = tree.nearest(lens(versions))[0][:, prototype]
    falls = closeness[0] - closeness[1:]
    return Region(boxes[0], float(falls[0]), float(falls[1:].mean()))
