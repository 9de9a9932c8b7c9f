"""A frozen backbone's features for a part of the dataset."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.models.settings.backbone import FrozenBackbone
from treetune.workers.process import prepare_process

_last_used: dict[FrozenBackbone, Any] = {}


def compute_features(
    backbone: FrozenBackbone, weights: NDArray[np.uint8], images: NDArray[np.uint8], mirrored: bool, gpus: float
) -> NDArray[np.float16]:
    """Pass some of the dataset's images through a frozen backbone, which this process keeps for the next task.

    Args:
        backbone: Which network, and where it is cut.
        weights: The bytes of its weights file.
        images: A part of the dataset's.
        mirrored: Whether to flip them from left to right first.
        gpus: The share of a GPU that Ray has reserved for this task.
    """
    prepare_process()
    from treetune.models.vision.pretrained import FeatureExtractor
    from treetune.workers.gpus import reserved_device, run_task

    device = reserved_device(gpus)
    if backbone not in _last_used:
        _last_used.clear()
        _last_used[backbone] = FeatureExtractor(backbone, weights.tobytes())
    extractor: FeatureExtractor = _last_used[backbone]
    images = images[:][:, :, ::-1] if mirrored else images[:]  # which fetches those that are sharded
    return run_task(device, lambda: extractor.extract(images, device), extractor.cpu)
