"""Images as model inputs: scaled by the training images' statistics, and augmented in batches."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Problem
from treetune.models.settings.backbone import FrozenBackbone
from treetune.models.settings.config import Augmentation, ImageConfig
from treetune.models.training.encoder import Encoder
from treetune.models.training.rows import Batch, Rows

_SHIFT = {"shift": 1 / 14, "shift_flip": 1 / 8}  # the most, as a share of the shorter side


class ImageEncoder(Encoder):
    """Images shrunk to the config's size, with each channel standardised."""

    mean: Tensor
    std: Tensor

    def __init__(self, problem: Problem, config: ImageConfig) -> None:
        super().__init__()
        self.shape = config.input_shape(problem)
        self.worth_caching = self.shape != problem.image_shape  # otherwise it would only be four times the size
        self.register_buffer("mean", torch.zeros(self.shape[0], 1, 1))
        self.register_buffer("std", torch.ones(self.shape[0], 1, 1))

    def fit(self, training: Examples) -> None:
        pixels = training.x.reshape(-1, self.shape[0])
        self.mean.copy_(torch.from_numpy(pixels.mean(axis=0))[:, None, None])
        self.std.copy_(torch.from_numpy(np.maximum(pixels.std(axis=0), 1.0))[:, None, None])

    def forward(self, x: Tensor) -> Tensor:
        """Turn uint8 [B, H, W, C] into floats [B, C, h, w], channels-last, which convolutions run fastest on."""
        images = x.permute(0, 3, 1, 2).float()
        if images.shape[1:] != self.shape:
            images = F.interpolate(images, self.shape[1:], mode="area")
        return (images - self.mean) / self.std


class FeatureEncoder(Encoder):
    """A frozen backbone's features as a tree's inputs, through `transform` if there is one."""

    def __init__(self, transform: nn.Module | None = None) -> None:
        super().__init__()
        self.transform = transform or nn.Identity()
        self.worth_caching = transform is not None

    def fit(self, training: Examples) -> None:
        """Do nothing, since features need no statistics."""

    def forward(self, x: Tensor) -> Tensor:
        """Turn features [B, h, w, C] into floats [B, C, h, w], and transform them."""
        encoded: Tensor = self.transform(x.permute(0, 3, 1, 2).float())
        return encoded


class ClassToken(nn.Module):
    """The class token of features that hold one, as a map of one cell."""

    def forward(self, h: Tensor) -> Tensor:
        """[B, C, h + 1, w] -> [B, C, 1, 1]"""
        return h[:, :, -1:, :1]


class WithoutClassToken(nn.Module):
    """The patches of features that hold a class token."""

    def forward(self, h: Tensor) -> Tensor:
        """[B, C, h + 1, w] -> [B, C, h, w]"""
        return h[:, :, :-1]


def patch_encoder(backbone: FrozenBackbone, pooling: nn.Module | None = None) -> FeatureEncoder:
    """Return the encoder that gives a backbone's map of patches, through `pooling` if there is one."""
    layers = [*([WithoutClassToken()] if backbone.class_token else []), *([pooling] if pooling else [])]
    encoder = FeatureEncoder(nn.Sequential(*layers))
    encoder.worth_caching = pooling is not None
    return encoder


def augmented(rows: Rows, kind: Augmentation) -> Rows:
    """Return `rows` with each image shifted, and perhaps mirrored, at random on each fetch. Edges are repeated.

    It is one lookup for a whole batch, on its device. torchvision would draw once for each call, on the host.
    """
    if kind == "none":
        return rows
    height, width = rows.input_shape[1:]
    most = max(1, round(min(height, width) * _SHIFT[kind]))

    def shifted(side: int, images: Tensor) -> Tensor:
        shifts = torch.randint(-most, most + 1, (len(images), 1), device=images.device)
        return (torch.arange(side, device=images.device) + shifts).clamp(0, side - 1)

    def augment(batch: Batch) -> Batch:
        images = batch[0]
        down = shifted(height, images)
        across = shifted(width, images)
        if kind == "shift_flip":
            across = torch.where(torch.rand(len(images), 1, device=images.device) < 0.5, across.flip(1), across)
        image = torch.arange(len(images), device=images.device)
        sources = (image[:, None, None] * height + down[:, :, None]) * width + across[:, None, :]
        pixels = images.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, sources.flatten())
        return pixels.view(len(images), height, width, -1).permute(0, 3, 1, 2), *batch[1:]

    return rows.map(augment)
