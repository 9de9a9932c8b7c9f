"""The report's section on error against each structure parameter that varied."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from treetune.inputs.errors import listing
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family
from treetune.models.registry import FAMILIES
from treetune.models.report import Axis, Chart, Point, Section, Series
from treetune.models.settings.config import TrainingConfig
from treetune.search.job.records import TrialRecord
from treetune.search.reporting.families import family_label
from treetune.search.reporting.trials import TrialCharts, error_of, thinned

ValuesByTrial = Mapping[int, Any]
"""A setting's value in each trial in which it took effect, by the trial's number."""

_TRAINING_SETTINGS = {field.name for field in fields(TrainingConfig)}
_LEAST_TRIALS = 4
_MOST_DOTS = 80
_MOST_JOINED_VALUES = 10
_LEAST_LOG_RATIO = 8
_NARROW_CHARACTERS = 28  # of tick names, that fit under a narrow chart
_LINE_COLOUR = "#8d99ae"


def effects_sections(trials: TrialCharts, problem: Problem) -> list[Section]:
    """Show, family by family, the error against each setting. There is no section if no trial has an error."""
    parts = []
    for name, family in FAMILIES.items():
        records = [record for record in trials.scored if record.registered_family == name]
        if records:
            parts.append(_family_part(trials, family, records, problem))
    if not parts:
        return []
    note = (
        f"The validation {trials.error_name} of each trial, against each setting that varied. The line joins the best "
        "complete trial at each value; rings were pruned. Settings vary together, and the sampler favours good "
        "ones, so a trend is a hint and not a controlled experiment."
    )
    return [Section("The effect of each structure parameter", [note], parts=parts)]


def _family_part(trials: TrialCharts, family: Family[Any], records: Sequence[TrialRecord], problem: Problem) -> Section:
    title = family_label(family.name)
    if len(records) < _LEAST_TRIALS:
        return Section(title, ["It had too few trials to compare."])
    settings = _varied_settings(family, records, problem)
    if not settings:
        return Section(title, ["No structure parameter was varied."])
    y = replace(trials.error_axis(records), label="")
    rare = [name for name, values in settings.items() if len(values) < _LEAST_TRIALS]
    charts = [_effect_chart(trials, name, values, y) for name, values in settings.items() if name not in rare]
    notes = [f"Used in too few trials to compare: {listing(rare, 6)}."] if rare else []
    return Section(title, notes, charts=charts)


def _varied_settings(family: Family[Any], records: Sequence[TrialRecord], problem: Problem) -> dict[str, ValuesByTrial]:
    """Find the structure parameters that took more than one value.

    They come in the order of the family's space or, for a form of another family, of its config.
    """
    space = family.space(problem)
    settings: dict[str, dict[int, Any]] = defaultdict(dict)
    for record in records:
        params = _flattened(record.config)
        for name, value in params.items():
            conditions = space[name].when if name in space else {}
            took_effect = all(params.get(other) in needed for other, needed in conditions.items())
            if took_effect and name not in _TRAINING_SETTINGS:
                settings[name][record.number] = value
    names = [*space, *settings]
    return {name: settings[name] for name in names if len(set(settings[name].values())) > 1}


def _flattened(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a config's single values, with a dictionary's entries as FIELD.KEY. Lists are left out."""
    params = {name: value for name, value in config.items() if not isinstance(value, dict | list | tuple)}
    for name, entries in config.items():
        if isinstance(entries, dict):
            params |= {f"{name}.{key}": value for key, value in entries.items()}
    return params


def _effect_chart(trials: TrialCharts, name: str, values: ValuesByTrial, y: Axis) -> Chart:
    distinct = set(values.values())
    x = _setting_axis(distinct)
    places = {number: x.names.index(str(value)) for number, value in values.items()} if x.names else values
    line = _best_at_each_value(trials, values) if not x.names and len(distinct) <= _MOST_JOINED_VALUES else []
    records = [record for record in trials.scored if record.number in values]
    dots = trials.dots(thinned(records, _MOST_DOTS), lambda record: places[record.number])
    n_characters = len(x.names) * max(map(len, x.names), default=0)
    width = 528 if n_characters > _NARROW_CHARACTERS else 250
    return Chart(name, x, y, [Series("line", _LINE_COLOUR, line), *dots], width=width, height=150)


def _setting_axis(values: Collection[Any]) -> Axis:
    if any(isinstance(value, bool) or not isinstance(value, int | float) for value in values):
        return Axis(names=sorted(map(str, values)))
    if 0 < _LEAST_LOG_RATIO * min(values) <= max(values):
        return Axis(scale="log")
    return Axis(scale="whole" if all(isinstance(value, int) for value in values) else "linear")


def _best_at_each_value(trials: TrialCharts, values: ValuesByTrial) -> list[Point]:
    least_errors: dict[float, float] = {}
    for record in trials.complete:
        if record.number in values:
            least_errors.setdefault(values[record.number], error_of(record))
    return [Point(value, error) for value, error in sorted(least_errors.items())]
