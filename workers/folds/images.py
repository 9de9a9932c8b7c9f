"""The images behind a fold's training rows, for a learner that shows some of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from treetune.inputs.dataset import Dataset
from treetune.models.metrics import Array
from treetune.models.settings.backbone import FrozenBackbone, View
from treetune.models.vision.views import as_seen


@dataclass(frozen=True)
class TrainingImages:
    """A fold's training images.

    Args:
        dataset: Holds the images themselves.
        rows: The fold's, which under a backbone count on through each of its views.
        backbone: The frozen one, if there is one.
    """

    dataset: Dataset
    rows: Array
    backbone: FrozenBackbone | None = None

    @property
    def numbers(self) -> Tensor:
        """For each row, its image's place in the dataset."""
        return torch.from_numpy(self.rows % len(self.dataset.folds))

    def pictures(self, index: Tensor) -> Tensor:
        """Return what the rows at these indices show, uint8 [rows, H, W, C]."""
        views = self.backbone.views if self.backbone else [View()]
        view_numbers, numbers = np.divmod(self.rows[index.numpy()], len(self.dataset.folds))
        images = self.dataset.examples.x[numbers]
        for number in np.unique(view_numbers):
            images[view_numbers == number] = as_seen(images[view_numbers == number], views[number])
        return torch.from_numpy(images)

    def names(self, numbers: Sequence[int]) -> list[str]:
        """Name the images of these numbers. A job of the first release has kept no names."""
        names = self.dataset.names
        return [f"image {number}" if names is None else str(names[number]) for number in numbers]
