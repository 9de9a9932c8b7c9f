"""Where the marks of a one-column term's plots go. Each bin gets the same width, whatever its range."""

from collections.abc import Sequence
from typing import NamedTuple

from treetune.models.explanation import Binning, Check, Entry
from treetune.models.report import Axis
from treetune.reports.chart_layout import Scale
from treetune.reports.lettering import clip, text_width

_WIDTH = 270
_FULL_WIDTH = 760
_MOST_NARROW_BINS = 24
_PANEL_HEIGHT = 82
_TITLE_HEIGHT = 16
_TICKS_HEIGHT = 18
_TEXT_SIZE = 10
_TICK_SPACING = 5
_RIGHT_MARGIN = 8
_LEAST_NAMED_WIDTH = 30


class Mark(NamedTuple):
    """One bin's check in pixels: where it stands, its observed and predicted heights, and its interval's ends."""

    x: float
    observed: float
    predicted: float
    low: float
    high: float


class ShapePlot:
    """A term's points by bin and, below them, what the held-out rows of each bin showed.

    Args:
        axis: The bins.
        entries: One class's or target's points in each.
        with_checks: Whether to draw the lower panel, if there are checks.
    """

    def __init__(self, axis: Binning, entries: Sequence[Entry], with_checks: bool = True) -> None:
        self._axis = axis
        self.is_wide = with_checks and len(entries) > _MOST_NARROW_BINS
        """Whether it takes the page's whole width, and so cannot stand beside its table."""
        self.width = _FULL_WIDTH if self.is_wide else _WIDTH
        self._points = [entry.points for entry in entries]
        checks = [entry.check for entry in entries] if with_checks else []
        self._checks = {index: check for index, check in enumerate(checks) if check and check.rows}
        bottom = _TITLE_HEIGHT + _PANEL_HEIGHT
        self.points_scale = Scale(Axis(), [0, *self._points], bottom, _TITLE_HEIGHT, n_ticks=3)
        self.checks_scale = _checks_scale(list(self._checks.values()), bottom + _TITLE_HEIGHT) if self._checks else None
        self.scales = [scale for scale in (self.points_scale, self.checks_scale) if scale]
        self.bottom = self.scales[-1].start
        self.height = self.bottom + _TICKS_HEIGHT
        tick_widths = [text_width(text, _TEXT_SIZE) for scale in self.scales for _, text in scale.ticks]
        self.left = round(max(tick_widths, default=0)) + 6
        self.right = self.width - _RIGHT_MARGIN
        self.bin_width = (self.right - self.left) / len(entries)

    @property
    def _n_ranges(self) -> int:
        return len(self._axis.cuts) + 1 if self._axis.cuts else 0

    def steps(self) -> str:
        """Write the points of the ranges as an SVG path of steps."""
        heights = [self.points_scale(points) for points in self._points[: self._n_ranges]]
        steps = [f"V{height}H{self._x(index + 1)}" for index, height in enumerate(heights)]
        return f"M{self.left},{heights[0]}{''.join(steps)}" if steps else ""

    def bars(self) -> str:
        """Write those of the other bins, which have no order, as an SVG path of bars."""
        zero = self.points_scale(0)
        return "".join(
            f"M{self._x(index + 0.2)},{zero}V{self.points_scale(points)}H{self._x(index + 0.8)}V{zero}z"
            for index, points in enumerate(self._points)
            if index >= self._n_ranges
        )

    def marks(self) -> list[Mark]:
        """Place the check of each bin that has held-out rows."""
        marks = []
        for index, check in self._checks.items():
            assert self.checks_scale and check.observed is not None and check.predicted is not None
            values = (check.observed, check.predicted, *(check.interval or (check.observed, check.observed)))
            marks.append(Mark(self._x(index + 0.5), *map(self.checks_scale, values)))
        return marks

    def ticks(self) -> list[tuple[float, str]]:
        """Place as many of the cuts, and of the other bins' labels or numbers, as there is room for."""
        others = range(self._n_ranges, len(self._points))
        wanted = [(self._x(index + 0.5), self._bin_name(index)) for index in others]
        wanted += [(self._x(index + 1), cut) for index, cut in enumerate(self._axis.cuts)]
        placed: list[tuple[float, str]] = []
        for x, text in wanted:
            half = text_width(text, _TEXT_SIZE) / 2
            gaps = [abs(x - other_x) - half - text_width(other, _TEXT_SIZE) / 2 for other_x, other in placed]
            if half <= x <= self.width - half and min(gaps, default=_TICK_SPACING) >= _TICK_SPACING:
                placed.append((x, text))
        return placed

    def _bin_name(self, index: int) -> str:
        if self.bin_width < _LEAST_NAMED_WIDTH:
            return f"#{index + 1}"
        return clip(self._axis.labels[index].replace('"', ""), self.bin_width - _TICK_SPACING - 1, _TEXT_SIZE)

    def _x(self, place: float) -> float:
        return round(self.left + place * self.bin_width, 1)


def _checks_scale(checks: Sequence[Check], top: float) -> Scale:
    """Span the observed and predicted values. An interval that reaches further is cut at the panel's edge."""
    values = [value for check in checks for value in (check.observed, check.predicted) if value is not None]
    ends = [end for check in checks for end in check.interval or ()] or values
    margin = (max(values) - min(values)) / 2 or max(ends) - min(ends)
    values += [max(min(ends), min(values) - margin), min(max(ends), max(values) + margin)]
    axis = Axis(scale="percent" if checks[0].is_rate else "linear")
    return Scale(axis, values, top + _PANEL_HEIGHT, top, n_ticks=3)
