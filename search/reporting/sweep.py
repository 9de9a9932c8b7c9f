"""The report's section on a sweep: its table, and each figure against the swept parameter."""

from collections.abc import Sequence
from itertools import pairwise

from treetune.models.explanation import short_number
from treetune.models.metrics import error_name
from treetune.models.report import PALETTE, Axis, Chart, Legend, Point, Section, Series
from treetune.search.job.records import JobSummary
from treetune.search.job.sweep import SweepDesign, SweepEntry
from treetune.search.results.sweep_table import sweep_footnotes, sweep_table

_COLOUR = PALETTE[0]
_ORACLE_COLOUR = PALETTE[1]
_ORACLE_LEGEND: Legend = (("the model's answer", _COLOUR), ("oracle: some head is right", _ORACLE_COLOUR))
_CHART_WIDTHS = (340, 1060)
_CHART_HEIGHT = 230
_PIXELS_A_CHARACTER = 7


def sweep_sections(summary: JobSummary) -> list[Section]:
    """Show a sweep's values side by side. There is no section if the job is not a sweep."""
    entries = summary.sweep
    design = summary.sweep_design
    if entries is None or design is None:
        return []
    error = error_name(summary.metric)
    limit = f", and at most {design.trial_seconds:,.0f} s a trial" if design.trial_seconds else ""
    section = Section(
        f"The sweep of {design.parameter}",
        [f"Every value has the same folds, seeds and other settings{limit}. {design.settings_text}"],
        tables=[sweep_table(entries, design, f"Validation {error}")],
        footnotes=sweep_footnotes(entries, design),
        parts=[_charts_part(entries, design, error)] if design.seeds else [],
    )
    return [section]


def _charts_part(entries: Sequence[SweepEntry], design: SweepDesign, error: str) -> Section:
    note = (
        "A bar reaches one standard error to each side. All values are scored on the same rows, so their errors rise "
        "and fall together: judge a value by its difference from the best. Under two standard errors, it may be chance."
    )
    x = Axis(design.parameter, names=[str(entry.value) for entry in entries])
    narrowest, widest = _CHART_WIDTHS
    width = min(max(_PIXELS_A_CHARACTER * len(x.names) * (max(map(len, x.names)) + 2) + 70, narrowest), widest)
    oracle = _series(entries, "val_oracle_accuracy", "oracle_std_error", _ORACLE_COLOUR)
    slowest = max(entry.latency_ms or 0 for entry in entries)
    plots = [
        ("Error", Axis(f"validation {error}"), _series(entries, "val_error", "std_error")),
        ("Against the best value", Axis("difference"), _series(entries, "difference", "difference_std_error")),
        ("Accuracy", Axis(scale="percent"), _series(entries, "val_accuracy", "accuracy_std_error") + oracle),
        ("Size", Axis("parameters", "log"), _series(entries, "params")),
        ("Latency", Axis("milliseconds a row", limits=(0, slowest)), _series(entries, "latency_ms")),
    ]
    charts = [Chart(title, x, y, series, width=width, height=_CHART_HEIGHT) for title, y, series in plots if series]
    return Section("Each figure against the value", [note], _ORACLE_LEGEND if oracle else (), charts)


def _series(entries: Sequence[SweepEntry], figure: str, std_error: str = "", colour: str = _COLOUR) -> list[Series]:
    """Draw one of the entries' fields as dots, with another as their bars. Values in order are joined by a line."""
    points = []
    for place, entry in enumerate(entries):
        height = getattr(entry, figure)
        if height is not None:
            spread = getattr(entry, std_error) if std_error else 0.0
            tip = f"{entry.value}: {short_number(height)}" + (f" ± {short_number(spread, 2)}" if spread else "")
            points.append(Point(place, height, tip, spread=spread))
    if not points:
        return []
    line = [Series("line", colour, points)] if _are_in_order(entries) else []
    return [*line, Series("dots", colour, points)]


def _are_in_order(entries: Sequence[SweepEntry]) -> bool:
    numbers = [entry.value for entry in entries if not isinstance(entry.value, bool | str)]
    return len({before < after for before, after in pairwise(numbers)}) == 1
