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
    """An image with a caption, and perhaps a box around the part that matters."""

    caption: str
    image: NDArray[np.uint8]
    """[H, W, C]"""
    box: Box | None = None


@dataclass(frozen=True)
class Card:
    """What is shown for one node of a tree, or for one step towards an answer."""

    title: str
    lines: tuple[str, ...] = ()
    pictures: tuple[Picture, ...] = ()
    figures: Mapping[str, Any] = field(default_factory=dict)
    """What the title and lines say, as JSON for programs."""
    mix: Mix = ()
    """Drawn as a bar."""


@dataclass(frozen=True)
class Vertex:
    """A node of the drawn tree, with a labelled edge to each of its children."""

    card: Card
    edges: tuple[tuple[str, "Vertex"], ...] = ()
    traffic: float | None = None
    """The share of rows that come here, drawn as the width of the edge in."""
    on_path: bool = False
    """Whether the row being explained comes here."""

    def walk(self) -> Iterator["Vertex"]:
        """Yield this vertex and all below it, each before its children."""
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
    """A titled table, with a note to read below it."""

    title: str
    header: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]
    note: str = ""


@dataclass(frozen=True)
class Explanation:
    """How a model decides.

    That of a whole model has a `root`. That of one answer has `steps`, and perhaps a `root` that marks its path.
    """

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
    """The explanations of an ensemble's members."""


def class_lines(labels: Sequence[str], shares: Sequence[float], most: int = 3) -> tuple[str, ...]:
    """Name, with its share, the likeliest class and the next few that matter: `most` in all, or fewer."""
    ranked = sorted(zip(labels, shares, strict=True), key=lambda pair: -pair[1])
    lines: list[str] = []
    for label, share in ranked[:most]:
        if not lines or share >= _SHOWN_SHARE:
            lines.append(f"{label} {share:.0%}")
    return tuple(lines)


def short_number(value: float, digits: int = 4) -> str:
    """Write a number with at least `digits` significant digits, and an exponent only if it is very small or large."""
    if value and not 1e-4 <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:.0f}"
    return f"{value + 0.0:.{digits}g}"  # the sum turns -0.0 into 0.0


def counted(n: int, one: str, many: str = "") -> str:
    """Write a count with its noun: `one` for 1, and otherwise `many`, which is by default `one` with an "s"."""
    plural = many or f"{one}s"
    return f"{n:,} {one if n == 1 else plural}"
