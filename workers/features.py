"""A frozen backbone's features for a part of the dataset."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.models.settings.backbone import FrozenBackbone, View
from treetune.workers.process import prepare_process

_last_used: dict[FrozenBackbone, Any] = {}


def compute_features(
    backbone: FrozenBackbone,
    weights: NDArray[np.uint8],
    images: NDArray[np.uint8],
    view: View,
    roughly: bool,
    gpus: float,
) -> NDArray[np.float16]:
    """Pass some of the dataset's images through a frozen backbone, which this process keeps for the next task.

    Args:
        backbone: Which network, and where it is cut.
        weights: The bytes of its weights file.
        images: A part of the dataset's.
        view: How the network is to see them.
        roughly: Whether it may compute in bfloat16.
        gpus: The share of a GPU that Ray has reserved for this task.
    """
    prepare_process()
    from treetune.models.vision.pretrained import FeatureExtractor
    from treetune.models.vision.views import as_seen
    from treetune.workers.gpus import reserved_device, run_task

    device = reserved_device(gpus)
    if backbone not in _last_used:
        _last_used.clear()
        _last_used[backbone] = FeatureExtractor(backbone, weights.tobytes())
    extractor: FeatureExtractor = _last_used[backbone]
    images = as_seen(images[:], view)  # which fetches those that are sharded
    return run_task(device, lambda: extractor.extract(images, device, roughly), extractor.cpu)
