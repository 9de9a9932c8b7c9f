"""Whether an image is like any that a model was trained on, as its pretrained backbone sees them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_MOST_CENTRES = 48
_IMAGES_A_CENTRE = 4
_LOW_QUANTILE = 0.01
_MARGIN = 0.5  # times the way from the median down to that quantile
_LEAST_MARGIN = 0.02  # for images that are all but the same
_DECIMALS = 4


def summaries(features: NDArray[Any], has_class_token: bool) -> NDArray[np.float32]:
    """Sum feature maps [N, h, w, C] up as unit vectors [N, C]: their class token, or else their mean."""
    vectors = features[:, -1, 0].astype(np.float32) if has_class_token else features.mean((1, 2), dtype=np.float32)
    return _unit(vectors)


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))


@dataclass(frozen=True)
class Likeness:
    """The typical looks of the training images.

    Args:
        centres: Unit vectors, each the middle of a cluster of their `summaries`.
        floor: An image whose cosine with every centre is below this matches nothing.
    """

    centres: list[list[float]]
    floor: float

    @classmethod
    def of(cls, vectors: NDArray[np.float32]) -> Self:
        """Cluster half of the training images' `summaries`, and set the floor well below nearly all the others."""
        from scipy.cluster.hierarchy import fcluster, linkage

        clustered, others = np.array_split(np.random.default_rng(0).permutation(vectors), 2)
        n_centres = min(_MOST_CENTRES, 1 + len(clustered) // _IMAGES_A_CENTRE)
        clusters = fcluster(linkage(clustered, "ward"), n_centres, "maxclust")
        centres = _unit(np.array([clustered[clusters == cluster].mean(0) for cluster in np.unique(clusters)]))
        low, median = np.quantile((others @ centres.T).max(1), [_LOW_QUANTILE, 0.5])
        floor = low - max(_MARGIN * (median - low), _LEAST_MARGIN)
        return cls(centres.astype(float).round(_DECIMALS).tolist(), float(floor))

    def matches_nothing(self, vectors: NDArray[np.float32]) -> NDArray[np.bool_]:
        """Mark the images of these `summaries` that are unlike all training images."""
        return np.asarray((vectors @ np.array(self.centres).T).max(1) < self.floor)
