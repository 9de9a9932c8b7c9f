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
    """The part of a photo that matters to a prototype, and how much it does."""

    box: Box
    fall: float
    """How far the image's closeness to the prototype falls when the box is masked."""
    random_fall: float
    """The mean of that over boxes of the same size at random places."""


class _Boxes:
    """All boxes of one size that lie inside an image, [H, W, C], numbered row by row."""

    def __init__(self, image: Tensor) -> None:
        image_height, image_width = image.shape[:2]
        self.height = max(1, round(image_height * _BOX_SHARE))
        self.width = max(1, round(image_width * _BOX_SHARE))
        self._n_tops = image_height - self.height + 1
        self._n_lefts = image_width - self.width + 1

    def grid(self) -> list[Box]:
        """List nine that are spread over the image."""
        tops = [round(share * (self._n_tops - 1)) for share in _GRID]
        lefts = [round(share * (self._n_lefts - 1)) for share in _GRID]
        return [self._at(top, left) for top, left in product(tops, lefts)]

    def draw(self, n_boxes: int, generator: torch.Generator) -> list[Box]:
        """Draw some at random."""
        numbers = torch.randint(self._n_tops * self._n_lefts, (n_boxes,), generator=generator)
        return [self._numbered(number) for number in numbers.tolist()]

    def heaviest(self, weights: Tensor) -> Box:
        """Find the one that holds the most of `weights`, [H, W]."""
        column_means = F.avg_pool2d(weights[None], (self.height, 1), stride=1)
        box_means = F.avg_pool2d(column_means, (1, self.width), stride=1)
        return self._numbered(int(box_means.argmax()))

    def _numbered(self, number: int) -> Box:
        return self._at(*divmod(number, self._n_lefts))

    def _at(self, top: int, left: int) -> Box:
        return top, left, top + self.height, left + self.width


def find_region(tree: ProtoTree, lens: Lens, image: Tensor, prototype: int, cell: int, noise: float = _NOISE) -> Region:
    """Find the box that a patch's likeness to a prototype depends on. The same arguments always give the same one.

    Args:
        tree: Holds the prototype.
        lens: Turns photos into the tree's inputs.
        image: The photo, or a backbone's map of it, [H, W, C].
        prototype: The prototype's number.
        cell: The patch's place in the photo's grid.
        noise: The spread of what is added to the image, to smooth its gradient.
    """
    generator = torch.Generator().manual_seed(prototype)
    boxes = _Boxes(image)
    vector = tree.prototypes[prototype].detach()
    add_on = getattr(tree.features, "add_on", None)
    if isinstance(add_on, Evidence):
        # The gradient of so wide a patch points little better than chance, so a grid of boxes is masked in turn.
        grid = boxes.grid()
        with torch.no_grad():
            patches = tree.features.get_submodule("body")(lens(_masked(image, grid)))
            evidence_left = add_on.support(patches, vector).amax(1)
        box = grid[int(evidence_left.argmin())]
    else:
        noisy = image + noise * torch.randn(_NOISY_COPIES, *image.shape, generator=generator)
        box = boxes.heaviest(_saliency(tree, lens, noisy, vector, cell))

    falls = _falls(tree, lens, image, prototype, [box, *boxes.draw(_RANDOM_BOXES, generator)])
    return Region(box, float(falls[0]), float(falls[1:].mean()))


def _saliency(tree: ProtoTree, lens: Lens, noisy: Tensor, vector: Tensor, cell: int) -> Tensor:
    """Compute SmoothGrad: the squared gradient of a cell's match with `vector`, over noisy copies. [H, W]"""
    noisy.requires_grad_()
    with torch.enable_grad():
        # The product, since cosine and distance are both flat where a patch is the prototype itself.
        match = tree.features(lens(noisy)).flatten(2)[:, :, cell] @ vector
        (gradient,) = torch.autograd.grad(match.sum(), noisy)
    return gradient.square().sum((0, 3))


@torch.no_grad()
def _falls(tree: ProtoTree, lens: Lens, image: Tensor, prototype: int, boxes: list[Box]) -> Tensor:
    """Measure how far masking each of `boxes` lowers the image's closeness to the prototype."""
    versions = torch.cat([image[None].float(), _masked(image, boxes)])
    closeness, _ = tree.nearest(lens(versions))
    return closeness[0, prototype] - closeness[1:, prototype]


def _masked(image: Tensor, boxes: list[Box]) -> Tensor:
    """Make a copy of the image for each box, with the image's mean colour in that box."""
    mean_colour = image.float().mean((0, 1))
    versions = image.float().repeat(len(boxes), 1, 1, 1)
    for version, (top, left, bottom, right) in zip(versions, boxes, strict=True):
        version[top:bottom, left:right] = mean_colour
    return versions
