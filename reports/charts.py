"""Small charts as plain data, and where their marks go. matplotlib's import alone would cost more than the page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from treetune.reports.lettering import clip, text_width

Style = Literal["dots", "rings", "line", "steps", "bars"]
_TICK_SIZE = 11
_INSET = 10


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    tip: str = ""
    """Shown under the pointer."""
    label: str = ""
    """Written beside it."""


@dataclass(frozen=True)
class Series:
    style: Style
    colour: str
    points: Sequence[Point]


@dataclass(frozen=True)
class Axis:
    label: str = ""
    scale: Literal["linear", "log", "whole", "percent"] = "linear"
    names: Sequence[str] = ()
    """If given, the values are places in this list."""
    limits: tuple[float, float] | None = None
    """A point above them is drawn as an arrow at the top."""


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    levels: Sequence[tuple[str, float]] = ()
    """Named horizontal lines."""
    width: int = 520
    height: int = 300


class Scale:
    """From an axis's values to pixels between `start` and `end`."""

    def __init__(self, axis: Axis, values: Sequence[float], start: float, end: float, n_ticks: int) -> None:
        self._axis, self.start, self.end = axis, start, end
        low, high = axis.limits or (min(values, default=0), max(values, default=1))
        if axis.names:
            low, high = -0.35, len(axis.names) - 0.65
        self._is_log = axis.scale == "log" and low > 0 and high >= 6 * low
        if high - low <= 1e-9 * abs(high):
            margin = 1 if axis.scale == "whole" else abs(high) / 20 or 1
            low, high = low - margin, high + margin
        self.low, self.high = low, high
        self.ticks = self._ticks(n_ticks)

    def __call__(self, value: float) -> float:
        stretch = math.log if self._is_log else float
        low, high, value = map(stretch, (self.low, self.high, min(max(value, self.low), self.high)))
        inset = math.copysign(_INSET, self.end - self.start)
        return round(self.start + inset + (value - low) / (high - low) * (self.end - self.start - 2 * inset), 1)

    def _ticks(self, most: int) -> list[tuple[float, str]]:
        if names := self._axis.names:
            return [
                (place, clip(name, abs(self.end - self.start) / len(names), 10)) for place, name in enumerate(names)
            ]
        if self._is_log:
            decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            for factors in ((1, 2, 5), (1, 3), (1,)):
                values = [value for n in decades for f in factors if self.low <= (value := f * 10.0**n) <= self.high]
                if len(values) <= most + 1:
                    break
            return [(value, _compact(value, value)) for value in values[:: -(-len(values) // (most + 1))]]
        rough = max((self.high - self.low) / most, 1 if self._axis.scale == "whole" else 0)
        step = next(s for f in (1, 2, 5, 10) if (s := f * 10.0 ** math.floor(math.log10(rough))) >= 0.8 * rough)
        values = [n * step for n in range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)]
        if self._axis.scale == "percent":
            return [(value, f"{_compact(100 * value, 100 * step)}%") for value in values]
        return [(value, _compact(value, step)) for value in values]


class Frame:
    """A chart's plotting area, and its marks in pixels."""

    def __init__(self, chart: Chart) -> None:
        points = [point for series in chart.series for point in series.points]
        ys = [*(point.y for point in points), *(level for _, level in chart.levels)]
        ys += [0] if any(series.style == "bars" for series in chart.series) else []
        self.y = Scale(chart.y, ys, chart.height - (38 if chart.x.label else 22), 2, max(3, chart.height // 55))
        left = max((text_width(text, _TICK_SIZE) for _, text in self.y.ticks), default=0) + (26 if chart.y.label else 8)
        levels = sorted((self.y(level), name) for name, level in chart.levels if self.y.low <= level <= self.y.high)
        right = max((text_width(name, _TICK_SIZE) for _, name in levels), default=0) + 10
        self.x = Scale(chart.x, [p.x for p in points], round(left), round(chart.width - right), chart.width // 70)
        self.levels = [(name, y, at) for (y, name), at in zip(levels, _spaced([y for y, _ in levels]), strict=True)]
        self.labels = self._labels([point for point in points if point.label])

    def path(self, series: Series) -> str:
        pixels = [(self.x(p.x), self.y.end if p.y > self.y.high else self.y(p.y)) for p in series.points]
        if not pixels:
            return ""
        if series.style == "bars":
            return "".join(f"M{x},{self.y(0)}V{y}" for x, y in pixels)
        onward = "".join(f"H{x}V{y}" if series.style == "steps" else f"L{x},{y}" for x, y in pixels[1:])
        return f"M{pixels[0][0]},{pixels[0][1]}{onward}{f'H{self.x.end}' if series.style == 'steps' else ''}"

    def stroke(self, series: Series) -> float:
        return round(0.8 * (self.x.end - self.x.start) / (len(series.points) + 1), 1) if series.style == "bars" else 1.5

    def _labels(self, points: Sequence[Point]) -> list[tuple[str, float, float]]:
        """Each at the first place around its point where it stays inside and covers no other."""
        placed: list[tuple[str, float, float]] = []
        for point in points:
            width, x, y = text_width(point.label, _TICK_SIZE, bold=True), self.x(point.x), self.y(point.y)
            options = [(x + dx, y + dy) for dy in (14, -7, -20, -33) for dx in (-width - 3, 5)]
            inside = [(a, b) for a, b in options if self.x.start < a < self.x.end - width and 10 < b < self.y.start - 1]
            free = [
                (a, b)
                for a, b in inside
                if all(
                    abs(b - top) > 11 or a > left + text_width(text) or a + width < left for text, left, top in placed
                )
            ]
            left, top = (free or inside or options)[0]
            placed.append((point.label, round(left, 1), round(top, 1)))
        return placed


def _spaced(places: Sequence[float]) -> list[float]:
    """Rising places, moved so that a line of text fits at each."""
    spaced: list[float] = []
    for place in places:
        spaced.append(max(place, spaced[-1] + 12) if spaced else place)
    return spaced


def _compact(value: float, step: float) -> str:
    """With just the digits that tell it from its neighbours, `step` away."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value and step >= size:
            return f"{value / size:,.0f}{suffix}" if value < 1e13 else f"{value:.3g}"
    return f"{value:.3g}" if step < 1e-5 else f"{value + 0.0:,.{max(0, -math.floor(math.log10(step) + 1e-9))}f}"
