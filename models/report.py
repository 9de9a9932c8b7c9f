"""Sections of a search's report, as charts and tables that name no family. `reports` draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from treetune.models.explanation import Figure, Table

PALETTE = ("#3f74b5", "#e8912d", "#3f9b6b", "#c9504f", "#8a6bbf", "#8c6d54", "#d981b5", "#6b7280", "#b3ad35", "#3aa9b8")
INK = "#1c2330"
"""The colour of a chart's main line."""
MOST_DOTS = 400
"""How many trials a chart draws, so that a long search still makes a small page."""

Style = Literal["dots", "rings", "line", "steps", "bars"]
Legend = Sequence[tuple[str, str]]
"""Names, each with its colour."""
Levels = Sequence[tuple[str, float]]
"""Horizontal lines, each as its name and its value."""


@dataclass(frozen=True)
class ScoredTrial:
    """A trial that has a validation error, as its family sees it when it writes its sections.

    Args:
        number: The trial's number in its job.
        is_complete: False if the trial was pruned.
        config: The fields of its config, as they were stored.
        scores: Its validation scores, by metric.
        artifacts: The JSON documents that its learner gave, by file name.
    """

    number: int
    is_complete: bool
    config: Mapping[str, Any]
    scores: Mapping[str, float]
    artifacts: Mapping[str, Any]


@dataclass(frozen=True)
class Point:
    """A point of a chart, with a `tip` that is shown under the pointer and a `label` that is written beside it.

    As a dot, it has an error bar that reaches `spread` above and below it.
    """

    x: float
    y: float
    tip: str = ""
    label: str = ""
    spread: float = 0.0


@dataclass(frozen=True)
class Series:
    """Points that are drawn in one style and colour."""

    style: Style
    colour: str
    points: Sequence[Point]


@dataclass(frozen=True)
class Axis:
    """An axis of a chart.

    Args:
        label: What is written along it.
        scale: How its ticks are placed and written. A narrow range is drawn as `linear` even under `log`.
        names: If given, the values are indices into this list.
        limits: The lowest and highest value, by default the points' own. A point above them is an arrow at the top.
    """

    label: str = ""
    scale: Literal["linear", "log", "whole", "percent"] = "linear"
    names: Sequence[str] = ()
    limits: tuple[float, float] | None = None


@dataclass(frozen=True)
class Chart:
    """Series on a pair of axes, `width` by `height` pixels in all."""

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    levels: Levels = ()
    width: int = 520
    height: int = 300


@dataclass(frozen=True)
class ConfusionMatrix:
    """Counts of rows, with the true class down the side and the predicted one along the top."""

    labels: Sequence[str]
    counts: Sequence[Sequence[int]]


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it. In `notes`, backticks mark a command or a name."""

    title: str
    notes: Sequence[str] = ()
    legend: Legend = ()
    charts: Sequence[Chart] = ()
    matrix: ConfusionMatrix | None = None
    tables: Sequence[Table] = ()
    warnings: Sequence[str] = ()
    parts: Sequence["Section"] = ()
    footnotes: Sequence[str] = ()
    """They stand below its charts and tables."""


def error_figure(error: float) -> Figure:
    """Write an error as a table's cell. Its trailing zeros stay, so that a column of errors lines up."""
    return Figure(f"{error:,.0f}" if error >= 1000 else f"{error:#.4g}")
