"""Where in a photo a patch's likeness to its prototype comes from, and a test of that answer.

A cell's place in the grid says little about which pixels it sees, so the region is found by gradient or by masking.
"""

from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from treetune.models.base.explainer import Lens
from treetune.models.explanation import Box
from treetune.models.prototree.evidence import Evidence
from treetune.models.prototree.tree import ProtoTree

_BOX_SHARE = 0.4
_GRID = (0.1, 0.5, 0.9)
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
    tops, lefts = image.shape[0] - height + 1, image.shape[1] - width + 1
    wanted = tree.prototypes[prototype].detach()

    def box_at(place: int) -> Box:
        top, left = divmod(place, lefts)
        return top, left, top + height, left + width

    if isinstance(add_on := getattr(tree.features, "add_on", None), Evidence):
        # The gradient of so wide a patch points little better than chance, so a grid of boxes is masked in turn.
        grid = [box_at(round(a * (tops - 1)) * lefts + round(b * (lefts - 1))) for a, b in product(_GRID, _GRID)]
        with torch.no_grad():
            patches = tree.features.get_submodule("body")(lens(_masked(image, grid)))
            box = grid[int(add_on.support(patches, wanted).amax(1).argmin())]
    else:
        noisy = (image + _NOISE * torch.randn(_NOISY_COPIES, *image.shape, generator=generator)).requires_grad_()
        with torch.enable_grad():
            # The product, since cosine and distance are both flat where a patch is the prototype itself.
            match = tree.features(lens(noisy)).flatten(2)[:, :, cell] @ wanted
            saliency = torch.autograd.grad(match.sum(), noisy)[0].square().sum((0, 3))
        box = box_at(int(F.avg_pool2d(F.avg_pool2d(saliency[None], (height, 1), 1), (1, width), 1).argmax()))

    by_chance = map(box_at, torch.randint(tops * lefts, (_RANDOM_BOXES,), generator=generator).tolist())
    with torch.no_grad():
        closeness = tree.nearest(lens(torch.cat([image[None].float(), _masked(image, [box, *by_chance])])))[0]
    falls = closeness[0, prototype] - closeness[1:, prototype]
    return Region(box, float(falls[0]), float(falls[1:].mean()))


def _masked(image: Tensor, boxes: list[Box]) -> Tensor:
    """A copy for each box, with the image's mean colour in it."""
    versions = image.float().repeat(len(boxes), 1, 1, 1)
    for version, (top, left, bottom, right) in zip(versions, boxes, strict=True):
        version[top:bottom, left:right] = image.float().mean((0, 1))
    return versions
