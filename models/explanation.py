"""How a model decides, as a graph and tables that name no family. `reports` draws them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Box = tuple[int, int, int, int]
"""Top, left, bottom and right, in pixels."""
Mix = tuple[tuple[str, float], ...]
"""Each class's label and share, in the model's order of classes."""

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
    figures: Mapping[str, Any] = field(default_factory=dict)
    """What the title and lines say, as JSON for programs."""
    mix: Mix = ()
    """Drawn as a bar."""


@dataclass(frozen=True)
class Vertex:
    card: Card
    edges: tuple[tuple[str, "Vertex"], ...] = ()
    traffic: float | None = None
    """The share of rows that come here, drawn as the width of the edge in."""
    on_path: bool = False
    """Whether the row being explained comes here."""

    def walk(self) -> Iterator["Vertex"]:
        yield self
        for _, child in self.edges:
            yield from child.walk()


@dataclass(frozen=True)
class Share:
    """A table's cell that is a part of a whole: a percentage, with a bar on a page."""

    value: float


class Figure(str):
    """A table's cell that is a number already written out. It is aligned as numbers are."""


Cell = str | int | float | Share | None


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]
    note: str = ""


@dataclass(frozen=True)
class Explanation:
    """Of the whole model, with a `root`; or of one answer, with `steps` and perhaps a `root` that marks its path."""

    title: str
    notes: tuple[str, ...]
    root: Vertex | None = None
    steps: tuple[Card, ...] = ()
    tables: tuple[Table, ...] = ()
    rules: tuple[str, ...] = ()
    """Lines that are the model. The terminal prints them as they are, in place of `root`."""
    figures: Mapping[str, Any] = field(default_factory=dict)
    """JSON for programs."""
    picture: Picture | None = None
    """The image whose answer is explained."""
    parts: tuple["Explanation", ...] = ()
    """Of an ensemble's members."""


def class_lines(labels: Sequence[str], shares: Sequence[float], most: int = 3) -> tuple[str, ...]:
    """The likeliest class, and the next few that matter."""
    ranked = sorted(zip(shares, labels, strict=True), key=lambda pair: -pair[0])[:most]
    return tuple(f"{label} {share:.0%}" for n, (share, label) in enumerate(ranked) if not n or share >= _SHOWN_SHARE)


def short_number(value: float, digits: int = 4) -> str:
    """At least `digits` significant digits, and an exponent only for the very small or large."""
    if value and not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    return f"{value:.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value + 0.0:.{digits}g}"


def counted(n: int, one: str, many: str = "") -> str:
    return f"{n:,} {one if n == 1 else many or one + 's'}"
