"""How a model decides, as a graph that names no family. `reports` draws it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Box = tuple[int, int, int, int]
"""Top, left, bottom and right, in pixels."""

_SHOWN_SHARE = 0.1


@dataclass(frozen=True)
class Picture:
    caption: str
    image: NDArray[np.uint8]
    """[H, W, C]"""
    box: Box | None = None


@dataclass(frozen=True)
class Card:
    title: str
    lines: tuple[str, ...] = ()
    pictures: tuple[Picture, ...] = ()
    figures: tuple[tuple[str, float], ...] = ()
    """The numbers in `lines`, by name, for programs."""


@dataclass(frozen=True)
class Vertex:
    card: Card
    edges: tuple[tuple[str, "Vertex"], ...] = ()


@dataclass(frozen=True)
class Explanation:
    """Of the whole model, with a `root`; or of one answer, with `steps`."""

    title: str
    notes: tuple[str, ...]
    root: Vertex | None = None
    steps: tuple[Card, ...] = ()


def class_lines(labels: Sequence[str], shares: Sequence[float], most: int = 3) -> tuple[str, ...]:
    """The likeliest class, and the next few that matter."""
    ranked = sorted(zip(shares, labels, strict=True), key=lambda pair: -pair[0])[:most]
    return tuple(f"{label} {share:.0%}" for n, (share, label) in enumerate(ranked) if not n or share >= _SHOWN_SHARE)
