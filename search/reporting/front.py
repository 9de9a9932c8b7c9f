"""The report's section on error against size and against latency."""

from collections.abc import Mapping, Sequence
from operator import attrgetter

from treetune.models.explanation import Table
from treetune.models.report import INK, MOST_DOTS, Axis, Chart, Point, Section, Series, error_figure
from treetune.search.job.records import TrialRecord
from treetune.search.reporting.families import family_label
from treetune.search.reporting.trials import TrialCharts, error_of, family_legend, thinned
from treetune.search.results.front import COSTS, Cost, pareto_front

_AXIS_LABELS = {"params": "parameters", "latency_ms": "milliseconds a row"}
_FRONT_NAMES = {"params": "size", "latency_ms": "speed"}


def front_sections(trials: TrialCharts, job: str) -> list[Section]:
    """Show the trials of `job` that no other beats in both error and a cost. With none complete, there is nothing."""
    if not trials.complete:
        return []
    fronts = {cost: pareto_front(trials.complete, cost) for cost in COSTS}
    note = (
        "Each dot is a complete trial's one model. The line joins those that no other beats in both error and "
        "cost. An arrow is a trial above the chart, and dashed lines are baselines and the ensemble."
    )
    charts = [_front_chart(trials, cost, front) for cost, front in fronts.items()]
    table = _front_table(trials, fronts, job)
    return [Section("The front", [note], family_legend(trials.complete), charts, tables=[table])]


def _front_chart(trials: TrialCharts, cost: Cost, front: Sequence[TrialRecord]) -> Chart:
    cost_of = attrgetter(cost)
    line = Series("steps", INK, [Point(cost_of(record), error_of(record)) for record in front])
    always_drawn = {record.number for record in front} | trials.picks_by_trial.keys()
    dots = trials.dots(thinned(trials.complete, MOST_DOTS, keep=always_drawn), cost_of, labelled=True)
    x = Axis(_AXIS_LABELS[cost], "log")
    y = trials.error_axis(trials.complete, trials.levels, keep=trials.picks_by_trial)
    return Chart(f"Error against {x.label}", x, y, [line, *dots], trials.levels)


def _front_table(trials: TrialCharts, fronts: Mapping[Cost, Sequence[TrialRecord]], job: str) -> Table:
    fronts_by_trial: dict[int, list[str]] = {}
    for cost, front in fronts.items():
        for record in front:
            fronts_by_trial.setdefault(record.number, []).append(_FRONT_NAMES[cost])
    header = ("Trial", "Family", f"Validation {trials.error_name}", "Parameters", "ms a row", "Front", "Pick")
    rows = [
        (
            record.number,
            family_label(record.registered_family),
            error_figure(error_of(record)),
            record.params,
            record.latency_ms,
            ", ".join(fronts_by_trial[record.number]),
            trials.pick_names(record),
        )
        for record in trials.complete
        if record.number in fronts_by_trial
    ]
    return Table("", header, tuple(rows), f"Any of them can be used as `{job}:TRIAL`.")
