"""Getting a backbone's weights, and measuring what it costs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import NDArray

from treetune.inputs.errors import InputError
from treetune.inputs.files import progress
from treetune.models.settings.backbone import DEFAULT_PRETRAINED, FrozenBackbone
from treetune.search.job.records import BackboneCost

_TIMED_IMAGES = 4


@dataclass(frozen=True)
class FetchedBackbone:
    """A backbone's weights, and what it was measured to cost."""

    weights: bytes
    cost: BackboneCost
    bfloat16_speed: float = 1.0
    """How many times as fast this processor computes it in bfloat16."""


class BackboneTimer:
    """Fetches and times each network once.

    Args:
        images: The job's, of which the first few are timed.
        known_weights: By key, those that need no fetching.
    """

    def __init__(self, images: NDArray[Any], known_weights: Mapping[str, bytes]) -> None:
        self._images = images
        self._known_weights = known_weights
        self._measured: dict[FrozenBackbone, FetchedBackbone] = {}
        self._weights: dict[tuple[str, str, int, bool], bytes] = {}
        self._unavailable: dict[str, InputError] = {}

    def fetch(self, backbone: FrozenBackbone) -> FetchedBackbone:
        """Return a backbone with its cost, or raise an `InputError` if it cannot be had."""
        alike = replace(backbone, mirror=False, crops=0)
        if alike not in self._measured:
            weights = self._known_weights.get(backbone.key) or self._fetch_weights(alike)
            self._measured[alike] = self._measure(alike, weights)
        return self._measured[alike]

    def _fetch_weights(self, backbone: FrozenBackbone) -> bytes:
        from treetune.models.vision.pretrained import fetch_weights

        # The weights of the default network are the same at every side.
        key = backbone.name, backbone.file, backbone.side * (backbone.name != DEFAULT_PRETRAINED), backbone.class_token
        if key not in self._weights:
            if backbone.name in self._unavailable:  # another try would only wait for the same time-out
                raise self._unavailable[backbone.name]
            progress.begin(f"Fetching {backbone.name}")
            try:
                self._weights[key] = fetch_weights(backbone)
            except InputError as error:
                self._unavailable[backbone.name] = error
                raise
        return self._weights[key]

    def _measure(self, backbone: FrozenBackbone, weights: bytes) -> FetchedBackbone:
        import torch

        from treetune.models.training.devices.precision import has_bfloat16
        from treetune.models.training.neural_tree import count_parameters
        from treetune.models.vision.pretrained import FeatureExtractor

        extractor = FeatureExtractor(backbone, weights)
        images = self._images[:_TIMED_IMAGES]

        def seconds_per_image(roughly: bool) -> float:
            extractor.extract(images, roughly=roughly)  # the first pass is slow
            started = time.perf_counter()
            extractor.extract(images, roughly=roughly)
            return (time.perf_counter() - started) / len(images)

        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            seconds = seconds_per_image(roughly=False)
            speed = seconds / seconds_per_image(roughly=True) if has_bfloat16("cpu") else 1.0
        finally:
            torch.set_num_threads(threads)
        n_bytes = extractor.extract(images[:1]).nbytes
        cost = BackboneCost(params=count_parameters(extractor), seconds_per_image=seconds, bytes_per_image=n_bytes)
        return FetchedBackbone(weights, cost, speed)
