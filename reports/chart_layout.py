"""Where a chart's ticks, marks and labels go, in pixels. matplotlib would not fit in what a search keeps for this."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from treetune.models.report import Axis, Chart, ConfusionMatrix, Point, Series
from treetune.reports.lettering import clip, text_width

_TEXT_SIZE = 11
_LINE_HEIGHT = 12
_INSET = 10
_CAP_WIDTH = 8
_LEAST_LOG_RATIO = 6
_ROUNDING = 1e-9
_CLASS_LABEL_WIDTH = 170

Tick = tuple[float, str]
"""A value, and what is written at it."""


class Label(NamedTuple):
    """A point's label, at the left end of its baseline."""

    text: str
    x: float
    y: float


class Level(NamedTuple):
    """A horizontal line at `y`, whose name stands at `name_y`."""

    name: str
    y: float
    name_y: float


class Scale:
    """The map from an axis's values to pixels, and its ticks.

    Args:
        axis: The axis to lay out.
        values: Those that it must hold, unless it has limits of its own.
        start: The pixel at its low end.
        end: The pixel at its high end.
        n_ticks: About how many ticks there is room for.
    """

    def __init__(self, axis: Axis, values: Sequence[float], start: float, end: float, n_ticks: int) -> None:
        self._axis = axis
        self.start = start
        self.end = end
        self.low, self.high = _value_range(axis, values)
        self._is_log = axis.scale == "log" and self.low > 0 and self.high >= _LEAST_LOG_RATIO * self.low
        if self.high - self.low <= _ROUNDING * abs(self.high):
            margin = 1 if axis.scale == "whole" else abs(self.high) / 20 or 1
            self.low -= margin
            self.high += margin
        if axis.names:
            self.ticks = self._named_ticks()
        elif self._is_log:
            self.ticks = self._log_ticks(n_ticks)
        else:
            self.ticks = self._linear_ticks(n_ticks)

    def __call__(self, value: float) -> float:
        """Return the pixel of `value`, or of the nearer limit if it lies beyond them."""
        stretch = math.log if self._is_log else float
        clamped = min(max(value, self.low), self.high)
        share = (stretch(clamped) - stretch(self.low)) / (stretch(self.high) - stretch(self.low))
        inset = math.copysign(_INSET, self.end - self.start)
        return round(self.start + inset + share * (self.end - self.start - 2 * inset), 1)

    def _named_ticks(self) -> list[Tick]:
        room = abs(self.end - self.start) / len(self._axis.names)
        return [(index, clip(name, room, size=10)) for index, name in enumerate(self._axis.names)]

    def _log_ticks(self, n_ticks: int) -> list[Tick]:
        """Put three ticks in each decade, or two, or one, or one in every few decades, as room allows."""
        exponents = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
        for factors in ((1, 2, 5), (1, 3), (1,)):
            round_values = [factor * 10.0**exponent for exponent in exponents for factor in factors]
            values = [value for value in round_values if self.low <= value <= self.high]
            if len(values) <= n_ticks + 1:
                break
        stride = math.ceil(len(values) / (n_ticks + 1))
        return [(value, _tick_text(value, value)) for value in values[::stride]]

    def _linear_ticks(self, n_ticks: int) -> list[Tick]:
        least_step = 1 if self._axis.scale == "whole" else 0
        step = _round_step(max((self.high - self.low) / n_ticks, least_step))
        first = math.ceil(self.low / step - _ROUNDING)
        last = math.floor(self.high / step + _ROUNDING)
        if first >= last and step > least_step:  # one tick gives no scale
            return self._linear_ticks(n_ticks + 1)
        values = [multiple * step for multiple in range(first, last + 1)]
        if self._axis.scale == "percent":
            return [(value, f"{_tick_text(100 * value, 100 * step)}%") for value in values]
        return [(value, _tick_text(value, step)) for value in values]


class ChartLayout:
    """A chart's two scales, and the places of its levels and labels."""

    def __init__(self, chart: Chart) -> None:
        points = [point for series in chart.series for point in series.points]
        self.y = _y_scale(chart, points)
        self.levels = self._place_levels(chart)
        tick_width = max((text_width(text, _TEXT_SIZE) for _, text in self.y.ticks), default=0)
        left_margin = tick_width + (26 if chart.y.label else 8)
        right_margin = max((text_width(level.name, _TEXT_SIZE) for level in self.levels), default=0) + 10
        values = [point.x for point in points]
        self.x = Scale(chart.x, values, round(left_margin), round(chart.width - right_margin), chart.width // 70)
        self.labels: list[Label] = []
        for point in points:
            if point.label:
                self.labels.append(self._place_label(point))

    def path(self, series: Series) -> str:
        """Write a series of bars, steps or a line as an SVG path."""
        pixels = [self._pixel(point) for point in series.points]
        if not pixels:
            return ""
        if series.style == "bars":
            return "".join(f"M{x},{self.y(0)}V{y}" for x, y in pixels)
        start = f"M{pixels[0][0]},{pixels[0][1]}"
        if series.style == "steps":
            return start + "".join(f"H{x}V{y}" for x, y in pixels[1:]) + f"H{self.x.end}"
        return start + "".join(f"L{x},{y}" for x, y in pixels[1:])

    def error_bar(self, point: Point) -> str:
        """Write a point's error bar, with a cap at each end, as an SVG path."""
        x = self.x(point.x)
        ends = [self.y(point.y - point.spread), self.y(point.y + point.spread)]
        caps = "".join(f"M{x - _CAP_WIDTH / 2:.1f},{y}h{_CAP_WIDTH}" for y in ends)
        return f"M{x},{ends[0]}V{ends[1]}{caps}"

    def stroke_width(self, series: Series) -> float:
        """Return the width of a series' line, or of each of its bars."""
        if series.style == "bars":
            return round(0.8 * (self.x.end - self.x.start) / (len(series.points) + 1), 1)
        return 1.5

    def _pixel(self, point: Point) -> tuple[float, float]:
        return self.x(point.x), self.y.end if point.y > self.y.high else self.y(point.y)

    def _place_levels(self, chart: Chart) -> list[Level]:
        """Place those within the axis from the top down, each name at least a line below the last."""
        visible = [(self.y(value), name) for name, value in chart.levels if self.y.low <= value <= self.y.high]
        levels: list[Level] = []
        for y, name in sorted(visible):
            name_y = max(y, levels[-1].name_y + _LINE_HEIGHT) if levels else y
            levels.append(Level(name, y, name_y))
        return levels

    def _place_label(self, point: Point) -> Label:
        """Take the first place around the point where its label stays inside the chart and covers no other."""
        width = text_width(point.label, _TEXT_SIZE, bold=True)
        places = [(self.x(point.x) + dx, self.y(point.y) + dy) for dy in (14, -7, -20, -33) for dx in (-width - 3, 5)]
        inside = [(x, y) for x, y in places if self.x.start < x < self.x.end - width and 10 < y < self.y.start - 1]
        free = [(x, y) for x, y in inside if all(_is_clear_of(label, x, y, width) for label in self.labels)]
        x, y = (free or inside or places)[0]
        return Label(point.label, round(x, 1), round(y, 1))


class MatrixLayout:
    """The sizes of a confusion matrix's labels and square cells."""

    def __init__(self, matrix: ConfusionMatrix) -> None:
        self.short_labels = [clip(label, _CLASS_LABEL_WIDTH) for label in matrix.labels]
        self.label_width = round(max(map(text_width, self.short_labels)))
        largest_count = max(map(max, matrix.counts))
        count_width = text_width(f"{largest_count:,}", _TEXT_SIZE) + 6
        self.cell_side = round(max(count_width, _least_cell_side(len(matrix.labels))))


def _value_range(axis: Axis, values: Sequence[float]) -> tuple[float, float]:
    if axis.names:
        return -0.35, len(axis.names) - 0.65
    return axis.limits or (min(values, default=0), max(values, default=1))


def _y_scale(chart: Chart, points: Sequence[Point]) -> Scale:
    values = [point.y + side * point.spread for point in points for side in (-1, 1)]
    values += [value for _, value in chart.levels]
    if any(series.style == "bars" for series in chart.series):
        values.append(0)
    bottom_margin = 38 if chart.x.label else 22
    return Scale(chart.y, values, chart.height - bottom_margin, 2, n_ticks=max(3, chart.height // 55))


def _round_step(rough: float) -> float:
    """Return 1, 2 or 5 times a power of ten: the least that is not much smaller than `rough`."""
    power = 10.0 ** math.floor(math.log10(rough))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= 0.8 * rough)


def _tick_text(value: float, step: float) -> str:
    """Write `value` with just the digits that tell it from its neighbours, `step` away."""
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value and step >= unit:
            return f"{value / unit:,.0f}{suffix}" if value < 1e13 else f"{value:.3g}"
    if step < 1e-5:
        return f"{value:.3g}"
    n_decimals = max(0, -math.floor(math.log10(step) + _ROUNDING))
    return f"{value + 0.0:,.{n_decimals}f}"  # the sum turns -0 into 0


def _is_clear_of(label: Label, x: float, y: float, width: float) -> bool:
    return abs(y - label.y) > _TEXT_SIZE or x > label.x + text_width(label.text) or x + width < label.x


def _least_cell_side(n_classes: int) -> int:
    if n_classes <= 6:
        return 56
    return 36 if n_classes <= 12 else 24
