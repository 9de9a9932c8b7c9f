"""A soft tree with a leaf for each class, whose forks weigh how well a few parts of photos are matched."""

import io
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from treetune.inputs.images.pixels import as_pillow
from treetune.models.explanation import Box
from treetune.models.prototree.topology import Topology, from_json, greedy_leaves, sides
from treetune.models.training.neural_tree import NeuralTree

_DOUBT = 1e-3  # of a leaf in its own class, so that no class is ever impossible
_JPEG_QUALITY = 88


@dataclass(frozen=True)
class Part:
    """What is known of a prototype beside its features.

    Args:
        fork: The fork that weighs it.
        label: The class of its photo, for whose side of that fork it speaks.
        file: That photo's name.
        photo: That photo's place among those that the tree keeps.
        cell: Its place among the photo's patches, counted row by row.
        usual: Its median similarity to the other training photos of its class.
        other: The same for those on the fork's other side.
    """

    fork: int
    label: int
    file: str
    photo: int
    cell: int
    usual: float
    other: float

    @property
    def level(self) -> float:
        """The similarity from which it counts as matched."""
        return (self.usual + self.other) / 2

    @property
    def faint_level(self) -> float:
        """The similarity from which it counts as partly alike, as it often is in other classes on its side."""
        return (self.level + self.other) / 2


@dataclass(frozen=True)
class Layout:
    """All of a tree of parts but its tensors.

    Args:
        topology: Its forks and leaves.
        leaf_labels: Each leaf's class.
        parts: Its prototypes.
        map_shape: The channels, height and width of the backbone's map.
        side: A patch's, in cells of that map.
        photo_sizes: The bytes of each kept photo.
    """

    topology: Topology
    leaf_labels: Sequence[int]
    parts: Sequence[Part]
    map_shape: Sequence[int]
    side: int
    photo_sizes: Sequence[int]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Rebuild a layout from its fields as JSON gives them back."""
        parts = [Part(**part) for part in fields["parts"]]
        rebuilt: dict[str, Any] = {"topology": from_json(fields["topology"]), "parts": parts}
        return cls(**fields | rebuilt)

    def box(self, cell: int, image_shape: Sequence[int]) -> Box:
        """Return the pixels of a patch in an image of shape [H, W, C]."""
        _, n_rows, n_columns = self.map_shape
        row, column = divmod(cell, n_columns - self.side + 1)
        down = image_shape[0] / n_rows
        across = image_shape[1] / n_columns
        top = round(row * down)
        left = round(column * across)
        return top, left, top + max(int(self.side * down), 1), left + max(int(self.side * across), 1)


def patches_of(maps: Tensor, centre: Tensor, side: int) -> Tensor:
    """Pool each square of `side` cells, less `centre`, into a unit vector. [B, C, h, w] -> [B, patches, C]"""
    pooled = F.avg_pool2d(maps, side, stride=1).flatten(2).mT
    return F.normalize(pooled - centre, dim=-1)


def as_jpeg(photo: NDArray[np.uint8]) -> bytes:
    """Encode a photo, [H, W, C], which is kept only to be shown."""
    file = io.BytesIO()
    as_pillow(photo).save(file, "JPEG", quality=_JPEG_QUALITY)
    return file.getvalue()


class PartTree(NeuralTree):
    """A tree whose fork n turns right with the probability sigmoid(b_n + Σ_j w_j s_j), over its own prototypes j.

    The similarity s_j is the cosine of prototype j with the image's most alike patch. A weight w_j is positive if
    the prototype's class is on the right, and negative if it is on the left.

    Args:
        layout: Its shape.
        n_classes: The number of classes, of which some may have no leaf.
    """

    centre: Tensor
    photos: Tensor
    below: Tensor
    membership: Tensor
    log_leaves: Tensor

    def __init__(self, layout: Layout, n_classes: int) -> None:
        super().__init__()
        self.task = "classification"
        self.layout = layout
        n_forks = len(layout.leaf_labels) - 1
        self.prototypes = nn.Parameter(torch.zeros(len(layout.parts), layout.map_shape[0]))
        self.weights = nn.Parameter(torch.zeros(len(layout.parts)))
        self.biases = nn.Parameter(torch.zeros(n_forks))
        self.register_buffer("centre", torch.zeros(layout.map_shape[0]))
        self.register_buffer("photos", torch.zeros(sum(layout.photo_sizes), dtype=torch.uint8))
        forks = torch.tensor([part.fork for part in layout.parts], dtype=torch.long)
        leaves = (1 - _DOUBT) * torch.eye(n_classes)[list(layout.leaf_labels)] + _DOUBT / n_classes
        self.register_buffer("below", sides(layout.topology), persistent=False)
        self.register_buffer("membership", torch.eye(n_forks)[forks], persistent=False)
        self.register_buffer("log_leaves", leaves.log(), persistent=False)

    @property
    def n_leaves(self) -> int:
        """The number of classes that it was trained on."""
        return len(self.layout.leaf_labels)

    def structure(self) -> dict[str, Any]:
        """Return the layout, as JSON."""
        return asdict(self.layout)

    def inferences(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """Return the two ways in which one leaf answers alone: "greedy" and "likeliest_leaf"."""
        return {
            "greedy": lambda x: self.log_leaves[self.chosen_leaves(x)],
            "likeliest_leaf": lambda x: self.log_leaves[self._log_reach(x).argmax(1)],
        }

    def matches(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Find each prototype's most alike patch in each map. Return its cosine and its cell, both [B, prototypes]."""
        similarities, cells = (patches_of(x, self.centre, self.layout.side) @ self.prototypes.T).max(1)
        return similarities, cells

    def fork_logits(self, similarities: Tensor) -> Tensor:
        """Compute the log odds of turning right. [B, prototypes] -> [B, forks]"""
        return (similarities * self.weights) @ self.membership + self.biases

    def forward(self, x: Tensor) -> Tensor:
        """Mix the leaves' answers. [B, C, h, w] -> the logarithm of the class probabilities, [B, classes]"""
        return (self._log_reach(x).exp() @ self.log_leaves.exp()).log()

    def chosen_leaves(self, x: Tensor) -> Tensor:
        """Take the likelier turn at each fork, and return the leaves' numbers, [B]."""
        return greedy_leaves(self.fork_logits(self.matches(x)[0]) > 0, self.below)

    def photo(self, number: int) -> NDArray[np.uint8]:
        """Decode one of the kept photos, [H, W, C]."""
        encoded = self.photos.split(list(self.layout.photo_sizes))[number]
        return np.atleast_3d(np.asarray(Image.open(io.BytesIO(encoded.cpu().numpy().tobytes()))))

    def _log_reach(self, x: Tensor) -> Tensor:
        logits = self.fork_logits(self.matches(x)[0])
        return (torch.stack([F.logsigmoid(-logits), F.logsigmoid(logits)]) @ self.below).sum(0)
