"""How a model decides, as a graph and tables that name no family. `reports` draws them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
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
    is_close_up: bool = False
    """Whether only the box and its surroundings are drawn."""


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
    drawn_lines: tuple[str, ...] = ()
    """What a page shows in place of `lines`, where they read better broken in other places."""

    @property
    def shows_parts(self) -> bool:
        """Whether its pictures are close-ups, which stand in a row below its text."""
        return any(picture.is_close_up for picture in self.pictures)


@dataclass(frozen=True)
class Check:
    """What the held-out rows of one leaf or bin showed of one class or target, beside what was predicted for them.

    Args:
        output: The name of the class or target.
        rows: How many there are. With none, the figures are None.
        observed: The class's rate among them, or the target's mean.
        interval: Its 95% confidence interval. The mean of one row has none.
        predicted: The mean of their predictions.
        is_rate: Whether the figures are shown as percentages.
        decimals: How many are shown.
    """

    output: str
    rows: int
    observed: float | None
    interval: tuple[float, float] | None
    predicted: float | None
    is_rate: bool
    decimals: int

    @property
    def is_off(self) -> bool:
        """Whether the prediction lies outside the interval."""
        if self.interval is None or self.predicted is None:
            return False
        return not self.interval[0] <= self.predicted <= self.interval[1]

    @property
    def subject(self) -> str:
        """What the figures are: a class's rate, or a target's mean."""
        return f'rate of "{self.output}"' if self.is_rate else f"mean {self.output}"

    @property
    def observed_text(self) -> str:
        """`observed` as it is shown."""
        return "" if self.observed is None else self._written(self.observed)

    @property
    def interval_text(self) -> str:
        """`interval` as it is shown."""
        if self.interval is None:
            return ""
        low, high = map(self._written, self.interval)
        return f"{low.removesuffix('%')}\N{EN DASH}{high}" if self.is_rate else f"{low} to {high}"

    @property
    def predicted_text(self) -> str:
        """`predicted` as it is shown: after a star if it is off."""
        return "" if self.predicted is None else f"{'*' if self.is_off else ''}{self._written(self.predicted)}"

    def cells(self) -> tuple["Cell", ...]:
        """Return the observed figure, its interval and the prediction as cells of a table."""
        return tuple(map(Figure, (self.observed_text, self.interval_text, self.predicted_text)))

    def as_json(self) -> dict[str, Any]:
        """Return the figures for programs."""
        return {name: getattr(self, name) for name in ("output", "rows", "observed", "interval", "predicted")}

    def _written(self, value: float) -> str:
        return f"{value:z.{self.decimals}%}" if self.is_rate else f"{value:z,.{self.decimals}f}"


@dataclass(frozen=True)
class Vertex:
    """A node of the drawn tree, with a labelled edge to each of its children."""

    card: Card
    edges: tuple[tuple[str, "Vertex"], ...] = ()
    traffic: float | None = None
    """The share of rows that come here, drawn as the width of the edge in."""
    on_path: bool = False
    """Whether the row being explained comes here."""
    checks: tuple[Check, ...] = ()
    """Of a leaf."""
    recurrence: str = ""
    """Of a fork: how often the folds' models have one like it, in words."""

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
class Binning:
    """One column's bins in one term of an additive model.

    Args:
        column: Its name.
        labels: What each bin holds, in words.
        cuts: The numbers that part the first bins, which are then ranges in rising order.
    """

    column: str
    labels: tuple[str, ...]
    cuts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Entry:
    """The points that one bin, or one pair of bins, gives to one class or target, as a number and as it is printed."""

    points: float
    text: str
    training_rows: int
    check: Check | None = None


@dataclass(frozen=True)
class PointsTable:
    """One term of an additive model.

    Args:
        title: What it is called.
        axes: The bins of its one or two columns.
        entries: For each class or target that gets points, one for each bin. The second axis changes fastest.
        recurrence: How often the folds' models have it, in words.
    """

    title: str
    axes: tuple[Binning, ...]
    entries: Mapping[str, tuple[Entry, ...]]
    recurrence: str = ""


@dataclass(frozen=True)
class PointsSheet:
    """An additive model: the points that every row starts from, and the terms that add to them."""

    base: Table
    terms: tuple[PointsTable, ...]


@dataclass(frozen=True)
class Dossier:
    """What someone who must approve a model needs to know beside how it decides.

    Args:
        facts: Where it comes from, as pairs of a heading and a text.
        performance: How well it predicts, also beside other models.
        remarks: What it guarantees, and what its search had to say of it.
        evidence: Which rows the checks of its leaves or bins are of, and how to read them.
    """

    facts: tuple[tuple[str, str], ...]
    performance: tuple[Table, ...] = ()
    remarks: tuple[str, ...] = ()
    evidence: tuple[str, ...] = ()


@dataclass(frozen=True)
class Explanation:
    """How a model decides.

    That of a whole model has a `root` or a `sheet`. That of one answer has `steps`, and perhaps a `root` that marks its
    path.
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
    sheet: PointsSheet | None = None
    """A page draws it in place of `rules`."""
    dossier: Dossier | None = None
    is_exact: bool = False
    """Whether what is shown is the model, and not a sketch of it."""
    key: tuple[Card, ...] = ()
    """The leads of a field key, two for each fork. Text and pages show them in place of `root`."""

    def __repr__(self) -> str:
        return f"<Explanation: {self.title}>"

    def _repr_html_(self) -> str | None:
        """Draw the page in a notebook. The code that a logged model carries with it has no pages."""
        if find_spec("treetune.reports") is None:
            return None
        page = import_module("treetune.reports.explanation_page").as_html(self)
        return str(import_module("treetune.reports.pages").as_frame(page))

    def checks(self) -> list[Check]:
        """List those of all its leaves or bins."""
        found = [check for vertex in self.root.walk() for check in vertex.checks] if self.root else []
        for term in self.sheet.terms if self.sheet else ():
            found += [entry.check for entries in term.entries.values() for entry in entries if entry.check]
        return found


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
