"""A pretrained backbone's patches, embedded by the classes that they are evidence for.

A fork must tell a whole group of classes from another by its likeness to one patch. In a linear embedding it cannot:
the noise of every class in both groups adds up. A softmax first silences the classes that a patch does not look like.
"""

import torch
from torch import Tensor, nn

from treetune.models.training.devices.precision import full_precision


class Evidence(nn.Module):
    """A layer that turns each patch into a mix of codes, one for each group of look-alike images.

    Args:
        channels: Of the backbone's patches.
        n_groups: The number of classes, or of parts of classes.
        width: The channels of a code.
        dropout: The share of the backbone's channels that training drops.
    """

    centre: Tensor
    gain: Tensor

    def __init__(self, channels: int, n_groups: int, width: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels, 1, 1))
        self.register_buffer("gain", torch.ones(()))
        self.dropout = nn.Dropout2d(dropout)
        self.scores = nn.Linear(channels, n_groups)
        self.codes = nn.Linear(n_groups, width)

    def forward(self, h: Tensor) -> Tensor:
        """Mix the codes by the softmax of the groups' scores. [B, channels, H, W] -> [B, width, H, W]"""
        with full_precision(h):
            centred = self.dropout(h - self.centre).movedim(1, -1)
            scores = self.scores(self.gain * centred)
            embedded: Tensor = self.codes(scores.softmax(-1)).movedim(-1, 1)
        return embedded

    def support(self, h: Tensor, prototype: Tensor) -> Tensor:
        """Measure each patch's evidence for the classes of a prototype. [B, channels, H, W], [width] -> [B, cells]

        It is taken before the softmax, which is flat once it is sure.
        """
        likeness = prototype @ self.codes.weight  # to each group's code
        weights = (likeness - likeness.mean()) @ self.scores.weight
        return weights @ (self.gain * (h - self.centre)).flatten(2)
