"""The ProtoTree that is saved and served: it keeps the training photo behind each prototype."""

from typing import Any

import torch
from torch import Tensor, nn

from treetune.models.prototree.config import Routing
from treetune.models.prototree.topology import Topology
from treetune.models.prototree.tree import ProtoTree
from treetune.models.vision.layers import Shape


class ShownProtoTree(ProtoTree):
    """A `ProtoTree` that can show its prototypes, and whose structure is enough to build its features again.

    Args:
        features: Maps a batch to a grid of patches, [B, d, H, W].
        d: The channels of a patch.
        n_classes: The number of classes.
        shape: A height, or a topology in a list of one.
        routing: How a fork's turn follows from its nearest patch.
        input_shape: Of one input to `features`.
        n_groups: How many groups of look-alike images the tree was seeded with, or 0.
    """

    source_images: Tensor
    source_cells: Tensor

    def __init__(
        self,
        features: nn.Module,
        d: int,
        n_classes: int,
        shape: int | list[Topology],
        routing: Routing,
        *,
        input_shape: Shape,
        n_groups: int,
    ) -> None:
        super().__init__(features, d, n_classes, shape, routing)
        self.input_shape = input_shape
        self.n_groups = n_groups

    def structure(self) -> dict[str, Any]:
        """Return the topology, the input's shape and the number of groups, as JSON."""
        return {**super().structure(), "input_shape": self.input_shape, "n_groups": self.n_groups}

    def keep_sources(self, images: Tensor, cells: Tensor) -> None:
        """Store each prototype's photo, uint8 [prototypes, H, W, C], and the cell of its patch, [prototypes]."""
        self.register_buffer("source_images", images)
        self.register_buffer("source_cells", cells)

    def allocate_sources(self, image_shape: Shape) -> None:
        """Make blank sources for saved ones to be loaded into. `image_shape` is (C, H, W)."""
        channels, height, width = image_shape
        n_prototypes = len(self.prototypes)
        images = torch.zeros(n_prototypes, height, width, channels, dtype=torch.uint8)
        self.keep_sources(images, torch.zeros(n_prototypes, dtype=torch.long))
