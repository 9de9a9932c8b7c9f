"""Backbones' features on disk, one file an image, so that the next job on the same images need not compute them."""

import contextlib
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treetune.inputs.files.memory import gigabytes_in
from treetune.models.settings.backbone import FrozenBackbone, View
from treetune.search.system.workspace import treetune_home

LIMIT_VARIABLE = "TREETUNE_FEATURE_CACHE_GB"
_USUAL_LIMIT = 5 * 10**9
_SAMPLED_IMAGES = 16


class KeptFeatures:
    """One network's part of the cache. An image is known by its pixels, so it may be moved or renamed.

    Args:
        backbone: The network, and where it is cut.
        weights: Its weights.
    """

    def __init__(self, backbone: FrozenBackbone, weights: bytes | NDArray[np.uint8]) -> None:
        self._folder = _root() / f"{_network_name(backbone)}-{hashlib.sha256(bytes(weights)).hexdigest()[:16]}"

    def read(self, images: NDArray[np.uint8], view: View, roughly: bool) -> NDArray[np.float16] | None:
        """Return the features of all `images`, or None if any are missing. Exact ones may stand for rough ones."""
        features = []
        for image in images if _limit() else ():
            found = next(filter(Path.exists, _files(self._folder, image, view, roughly)), None)
            if found is None:
                return None
            try:
                features.append(np.load(found))
                found.touch()
            except (OSError, ValueError, EOFError):  # it was cut short, or another job has just removed it
                return None
        return np.stack(features) if features else None

    def write(self, images: NDArray[np.uint8], view: View, roughly: bool, features: NDArray[np.float16]) -> None:
        """Keep the features of `images`, as far as the disk allows."""
        if not _limit():
            return
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            for image, own in zip(images, features, strict=True):
                np.save(_files(self._folder, image, view, roughly)[0], own)


def share_kept(backbone: FrozenBackbone, images: NDArray[Any], views: Iterable[View], roughly: bool = False) -> float:
    """Estimate, from a sample and without the weights, what share of these features the cache has."""
    folders = list(_root().glob(f"{_network_name(backbone)}-*")) if _limit() else []
    if not folders or not len(images):
        return 0.0
    sample = images[np.linspace(0, len(images) - 1, _SAMPLED_IMAGES, dtype=int)]
    found = [
        any(file.exists() for folder in folders for file in _files(folder, image, view, roughly))
        for view in views
        for image in sample
    ]
    return sum(found) / len(found)


def trim_cache() -> None:
    """Remove the files that were used least lately, until the cache is within its limit."""
    files: list[tuple[os.stat_result, Path]] = []
    for path in _root().glob("*/*.npy"):
        with contextlib.suppress(OSError):
            files.append((path.stat(), path))
    room = _limit()
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        room -= status.st_size
        if room < 0:
            with contextlib.suppress(OSError):
                path.unlink()


def _root() -> Path:
    return treetune_home() / "features"


def _limit() -> int:
    given = gigabytes_in(LIMIT_VARIABLE, may_be_zero=True)
    return _USUAL_LIMIT if given is None else given


def _network_name(backbone: FrozenBackbone) -> str:
    fields = backbone.name, backbone.side, backbone.tuned_stages, backbone.class_token
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:16]


def _files(folder: Path, image: NDArray[np.uint8], view: View, roughly: bool) -> list[Path]:
    """List the files that would do, with the one of the precision that is asked for first."""
    digest = hashlib.sha256(repr((image.shape, view.is_mirrored, view.corner)).encode() + image.tobytes()).hexdigest()
    return [folder / f"{digest[:32]}{ending}" for ending in ([".rough.npy", ".npy"] if roughly else [".npy"])]
