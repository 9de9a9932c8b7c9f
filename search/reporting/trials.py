"""What the report's charts of trials share: the axis of errors, the dots, and the legend."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np

from treetune.models.explanation import short_number
from treetune.models.metrics import error_name
from treetune.models.registry import FAMILIES
from treetune.models.report import Axis, Legend, Levels, Point, Series, Style
from treetune.search.job.records import JobSummary, TrialRecord
from treetune.search.reporting.families import family_colour, family_label
from treetune.search.results.leaderboard import is_ensemble


class TrialCharts:
    """A job's trials, and the parts from which charts of them are made.

    Attributes:
        records: All of the trials.
        scored: Those that have a validation error, whether complete or pruned.
        complete: The complete ones, the best first.
        picks_by_trial: By number, for the trials whose one model is a pick: the names of those picks.
        levels: The validation errors of what is no one trial: the ensemble and the baselines.
    """

    def __init__(self, summary: JobSummary, records: Sequence[TrialRecord]) -> None:
        self._metric = summary.metric
        self.records = records
        self.scored = [record for record in records if record.state != "failed" and math.isfinite(error_of(record))]
        self.complete = _best_first([record for record in self.scored if record.state == "complete"])
        self.picks_by_trial: dict[int, list[str]] = {}
        self.levels: list[tuple[str, float]] = []
        for name, pick in summary.picks.items():
            if is_ensemble(pick):
                self.levels.append((name, pick.val_error))
            else:
                self.picks_by_trial.setdefault(pick.trials[0], []).append(name)
        self.levels += [(name, scores.val_error) for name, scores in summary.baselines.items()]

    @property
    def error_name(self) -> str:
        """What the job's error is called."""
        return error_name(self._metric)

    def pick_names(self, record: TrialRecord) -> str:
        """List, in one string, the picks that are this trial's model."""
        return ", ".join(self.picks_by_trial.get(record.number, ()))

    def error_axis(self, records: Sequence[TrialRecord], levels: Levels = (), keep: Collection[int] = ()) -> Axis:
        """Make an axis for the trials' errors. It ends at Tukey's fence, or a few hopeless ones would flatten the rest.

        Args:
            records: The trials to be drawn.
            levels: Lines that it is stretched to hold, unless they lie far above the trials.
            keep: The numbers of trials that it must hold in any case.
        """
        errors = np.array([error_of(record) for record in records])
        lower_quartile, upper_quartile = np.quantile(errors, [0.25, 0.75])
        fence = upper_quartile + 1.5 * (upper_quartile - lower_quartile)
        kept_errors = [error_of(record) for record in records if record.number in keep]
        level_errors = [error for _, error in levels]
        bottom = min([errors.min(), *level_errors])
        top = max([errors[errors <= fence].max(), *kept_errors])
        near_levels = [error for error in level_errors if error <= top + (top - bottom) / 2]
        top = max([top, *near_levels])
        return Axis(f"validation {self.error_name}", "log", limits=(float(bottom), float(top)))

    def dots(
        self, records: Sequence[TrialRecord], x: Callable[[TrialRecord], float], labelled: bool = False
    ) -> list[Series]:
        """Draw each trial's error in its family's colour: as a dot, or as a ring if it was pruned.

        Args:
            records: The trials to be drawn.
            x: Gives a trial's place along the other axis.
            labelled: Whether picks have their names beside them.
        """
        groups: dict[tuple[Style, str], list[Point]] = defaultdict(list)
        for record in records:
            family = record.registered_family
            error = error_of(record)
            tip = f"Trial {record.number}, {family_label(family)}: {short_number(error)}, {record.params:,} parameters"
            label = self.pick_names(record) if labelled else ""
            style: Style = "dots" if record.state == "complete" else "rings"
            groups[style, family_colour(family)].append(Point(x(record), error, tip, label))
        rings_first = sorted(groups, reverse=True)  # so that they lie under the dots
        return [Series(style, colour, groups[style, colour]) for style, colour in rings_first]


def error_of(record: TrialRecord) -> float:
    """Return a trial's validation error, which is infinite if it has none."""
    return record.rank[0]


def family_legend(records: Sequence[TrialRecord]) -> Legend:
    """List the families of these trials with their colours, in the registry's order."""
    present = {record.registered_family for record in records}
    return [(family_label(name), family_colour(name)) for name in FAMILIES if name in present]


def thinned(records: Sequence[TrialRecord], most: int, keep: Collection[int] = ()) -> list[TrialRecord]:
    """Take at most `most` trials, evenly from the best to the worst, and also those whose numbers are in `keep`."""
    stride = math.ceil(len(records) / most)
    ranked = _best_first(records)
    return [record for index, record in enumerate(ranked) if index % stride == 0 or record.number in keep]


def _best_first(records: Sequence[TrialRecord]) -> list[TrialRecord]:
    return sorted(records, key=lambda record: record.rank)
