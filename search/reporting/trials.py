"""The report's charts of trials: the front, progress, and what the structure did."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from treetune.inputs.errors import listing
from treetune.inputs.problem import Problem
from treetune.models.explanation import Table, short_number
from treetune.models.metrics import get_metric
from treetune.models.registry import FAMILIES
from treetune.models.settings.config import TrainingConfig
from treetune.reports.cells import error_figure
from treetune.reports.charts import Axis, Chart, Point, Series, Style
from treetune.reports.pages import PALETTE
from treetune.reports.report_page import Section
from treetune.search.job.records import JobSummary, TrialRecord
from treetune.search.results.front import COSTS, Cost, pareto_front

READABLE = "readable ant"
INK = "#1c2330"
_COST_NAMES = {"params": "parameters", "latency_ms": "milliseconds a row"}
_NOT_STRUCTURE = {field.name for field in fields(TrainingConfig)}
_LEAST_TRIALS = 4
_PAUSE_SECONDS = 30
MOST_DOTS = 400
_MOST_EFFECT_DOTS = 80
_WORDS = {"log_loss": "log loss", "rmse": "RMSE", "mse": "MSE", "mae": "MAE", "r2": "R²", "f1": "F1", "roc_auc": "AUC"}


def error_name(metric: str) -> str:
    words = _WORDS.get(metric, metric.replace("_", " "))
    return f"error (1 - {words})" if get_metric(metric).higher_is_better else words


class TrialCharts:
    def __init__(self, summary: JobSummary, records: Sequence[TrialRecord], problem: Problem) -> None:
        self._summary, self._records, self._problem = summary, records, problem
        self.scored = [record for record in records if record.state != "failed" and math.isfinite(record.rank[0])]
        self.complete = sorted((r for r in self.scored if r.state == "complete"), key=lambda record: record.rank)
        self._colours = dict(zip([*FAMILIES, READABLE], PALETTE, strict=False))
        self._picked = defaultdict(list)
        for name, pick in summary.picks.items():
            if pick.family != "ensemble":
                self._picked[pick.trials[0]].append(name)

    def fronts(self) -> Section | None:
        if not self.complete:
            return None
        fronts = {cost: pareto_front(self.complete, cost) for cost in COSTS}
        numbers = {cost: {record.number for record in front} for cost, front in fronts.items()}
        rows = tuple(
            (
                record.number,
                _group(record),
                error_figure(record.rank[0]),
                record.params,
                record.latency_ms,
                ", ".join(
                    word for cost, word in zip(COSTS, ("size", "speed"), strict=True) if record.number in numbers[cost]
                ),
                ", ".join(self._picked.get(record.number, ())),
            )
            for record in self.complete
            if any(record.number in own for own in numbers.values())
        )
        header = (
            "Trial",
            "Family",
            f"Validation {error_name(self._summary.metric)}",
            "Parameters",
            "ms a row",
            "Front",
            "Pick",
        )
        table = Table("", header, rows, f"Any of them can be used as `{self._summary.job}:TRIAL`.")
        note = (
            "Each dot is a complete trial's one model. The line joins those that no other beats in both error and "
            "cost. An arrow is a trial above the chart, and dashed lines are baselines and the ensemble."
        )
        charts = [self._front_chart(cost, front) for cost, front in fronts.items()]
        return Section("The front", [note], self._legend(self.complete), charts, tables=[table])

    def _front_chart(self, cost: Cost, front: Sequence[TrialRecord]) -> Chart:
        line = Series("steps", INK, [Point(getattr(record, cost), record.rank[0]) for record in front])
        shown = _thinned(self.complete, MOST_DOTS, keep={*self._picked, *(record.number for record in front)})
        dots = self._dots(shown, lambda record: getattr(record, cost), labelled=True)
        y = self._error_axis(self.complete, self._levels, keep=self._picked)
        return Chart(
            f"Error against {_COST_NAMES[cost]}", Axis(_COST_NAMES[cost], "log"), y, [line, *dots], self._levels
        )

    def progress(self) -> Section | None:
        if not self._records:
            return None
        reasons = Counter((r.state, r.reason or "") for r in self._records if r.state != "complete")
        rows = tuple((state, n, reason[:300]) for (state, reason), n in reasons.most_common(8))
        tables = [Table("Trials that did not complete", ("State", "Trials", "Why"), rows)] if rows else []
        if not self.scored:
            return Section("Progress", tables=tables)
        ended = _seconds_at_end(self._records)
        best: list[Point] = []
        for record in sorted(self.complete, key=lambda record: ended[record.number]):
            if not best or record.rank[0] < best[-1].y:
                best.append(Point(ended[record.number], record.rank[0]))
        dots = self._dots(_thinned(self.scored, MOST_DOTS), lambda record: ended[record.number])
        x = Axis("seconds of searching", limits=(0, max(ended.values())))
        y = self._error_axis(self.scored, self._levels)
        chart = Chart("Each trial as it ended", x, y, [Series("steps", INK, best), *dots], self._levels, width=620)
        note = "The line is the best model so far. A ring is a pruned trial, at its error when it was stopped."
        return Section("Progress", [note], self._legend(self.scored), [chart], tables=tables)

    def effects(self) -> Section | None:
        parts = []
        for group in self._colours:
            own = [record for record in self.scored if _group(record) == group]
            if len(own) < _LEAST_TRIALS:
                parts += [Section(group, ["It had too few trials to compare."])] if own else []
                continue
            y, settings = self._error_axis(own, label=""), self._settings(own, group)
            rare = [name for name, values in settings.items() if len(values) < _LEAST_TRIALS]
            charts = [self._effect(name, values, own, y) for name, values in settings.items() if name not in rare]
            notes = [] if settings else ["No structure parameter was varied."]
            notes += [f"Used in too few trials to compare: {listing(rare, 6)}."] if rare else []
            parts.append(Section(group, notes, charts=charts))
        note = (
            f"The {self._error_label} of each trial, against each setting that varied. The line joins the best "
            "complete trial at each value; rings were pruned. Settings vary together, and the sampler favours good "
            "ones, so a trend is a hint and not a controlled experiment."
        )
        return Section("The effect of each structure parameter", [note], parts=parts) if parts else None

    def _settings(self, records: Sequence[TrialRecord], group: str) -> dict[str, dict[int, Any]]:
        """By name and trial number, the settings that varied, for the trials in which they took effect."""
        space = {} if group == READABLE else FAMILIES[group].space(self._problem)
        settings: dict[str, dict[int, Any]] = defaultdict(dict)
        for record in records:
            flat = {name: value for name, value in record.config.items() if not isinstance(value, dict | list | tuple)}
            for name, entries in record.config.items():
                flat |= {f"{name}.{key}": value for key, value in entries.items()} if isinstance(entries, dict) else {}
            for name, value in flat.items():
                when = space[name].when if name in space else {}
                if name not in _NOT_STRUCTURE and all(flat.get(other) in needed for other, needed in when.items()):
                    settings[name][record.number] = value
        ordered = [*(name for name in space if name in settings), *settings]
        return {name: settings[name] for name in ordered if len(set(settings[name].values())) > 1}

    def _effect(self, name: str, values: Mapping[int, Any], records: Sequence[TrialRecord], y: Axis) -> Chart:
        distinct = set(values.values())
        if all(isinstance(value, int | float) and not isinstance(value, bool) for value in distinct):
            is_whole, is_wide = all(isinstance(v, int) for v in distinct), 0 < 8 * min(distinct) <= max(distinct)
            x, places = Axis(scale="log" if is_wide else "whole" if is_whole else "linear"), values
        else:
            names = sorted(map(str, distinct))
            x, places = Axis(names=names), {number: names.index(str(value)) for number, value in values.items()}
        own = [record for record in records if record.number in values]
        best = {places[r.number]: r.rank[0] for r in reversed(self.complete) if r.number in values}
        line = [Point(*pair) for pair in sorted(best.items())] if not x.names and len(distinct) <= 10 else []
        dots = self._dots(_thinned(own, _MOST_EFFECT_DOTS), lambda record: places[record.number])
        width = 528 if len(x.names) * max(map(len, x.names), default=0) > 28 else 250
        return Chart(name, x, y, [Series("line", "#8d99ae", line), *dots], width=width, height=150)

    @property
    def _error_label(self) -> str:
        return f"validation {error_name(self._summary.metric)}"

    @property
    def _levels(self) -> list[tuple[str, float]]:
        ensembles = [(name, pick.val_error) for name, pick in self._summary.picks.items() if pick.family == "ensemble"]
        return [*ensembles, *((name, scores.val_error) for name, scores in self._summary.baselines.items())]

    def _error_axis(
        self,
        records: Sequence[TrialRecord],
        levels: Sequence[tuple[str, float]] = (),
        keep: Mapping[int, object] | None = None,
        label: str | None = None,
    ) -> Axis:
        """A few hopeless trials would flatten all the others, so the axis ends at Tukey's fence."""
        errors = np.array([record.rank[0] for record in records])
        low, high = np.quantile(errors, [0.25, 0.75])
        kept = [record.rank[0] for record in records if record.number in (keep or {})]
        top = max([errors[errors <= high + 1.5 * (high - low)].max(), *kept])
        bottom = min([errors.min(), *(level for _, level in levels)])
        top = max([top, *(level for _, level in levels if level <= top + (top - bottom) / 2)])
        return Axis(self._error_label if label is None else label, "log", limits=(float(bottom), float(top)))

    def _dots(
        self, records: Sequence[TrialRecord], x: Callable[[TrialRecord], float], labelled: bool = False
    ) -> list[Series]:
        points: dict[tuple[Style, str], list[Point]] = defaultdict(list)
        for record in records:
            tip = (
                f"Trial {record.number}, {_group(record)}: {short_number(record.rank[0])}, {record.params:,} parameters"
            )
            label = ", ".join(self._picked.get(record.number, ())) if labelled else ""
            style: Style = "dots" if record.state == "complete" else "rings"
            points[style, self._colours[_group(record)]].append(Point(x(record), record.rank[0], tip, label))
        return [Series(style, colour, own) for (style, colour), own in sorted(points.items(), reverse=True)]

    def _legend(self, records: Sequence[TrialRecord]) -> list[tuple[str, str]]:
        present = set(map(_group, records))
        return [(group, colour) for group, colour in self._colours.items() if group in present]


def _group(record: TrialRecord) -> str:
    return READABLE if record.config.get("readable") else record.family


def _thinned(records: Sequence[TrialRecord], most: int, keep: set[int] | None = None) -> list[TrialRecord]:
    """Evenly from the best to the worst, so that a thousand trials make no larger a page than a few hundred."""
    stride, ranked = -(-len(records) // most), sorted(records, key=lambda record: record.rank)
    return [record for place, record in enumerate(ranked) if not place % stride or record.number in (keep or ())]


def _seconds_at_end(records: Sequence[TrialRecord]) -> dict[int, float]:
    """By trial number. A long pause, as before a `resume`, is left out."""
    ended, idle, busy_until = {}, 0.0, 0.0
    for record in sorted(records, key=lambda record: record.started):
        pause = record.started - busy_until
        idle += pause if pause > _PAUSE_SECONDS else 0
        busy_until = max(busy_until, record.started + record.seconds)
        ended[record.number] = record.started + record.seconds - idle
    return ended
