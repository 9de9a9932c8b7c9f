"""The report's section on how the error fell over time, and why trials did not complete."""

from collections import Counter
from collections.abc import Sequence

from treetune.models.explanation import Table
from treetune.models.report import INK, MOST_DOTS, Axis, Chart, Point, Section, Series
from treetune.search.job.records import TrialRecord
from treetune.search.reporting.trials import TrialCharts, error_of, family_legend, thinned

_PAUSE_SECONDS = 30
_MOST_REASONS = 8
_REASON_CHARACTERS = 300


def progress_sections(trials: TrialCharts) -> list[Section]:
    """Show each trial as it ended. There is no section if none did."""
    if not trials.records:
        return []
    incomplete = [record for record in trials.records if record.state != "complete"]
    tables = [_reasons_table(incomplete)] if incomplete else []
    if not trials.scored:
        return [Section("Progress", tables=tables)]
    note = "The line is the best model so far. A ring is a pruned trial, at its error when it was stopped."
    return [Section("Progress", [note], family_legend(trials.scored), [_progress_chart(trials)], tables=tables)]


def _reasons_table(incomplete: Sequence[TrialRecord]) -> Table:
    counts = Counter((record.state, record.reason or "") for record in incomplete)
    commonest = counts.most_common(_MOST_REASONS)
    rows = [(state, count, reason[:_REASON_CHARACTERS]) for (state, reason), count in commonest]
    return Table("Trials that did not complete", ("State", "Trials", "Why"), tuple(rows))


def _progress_chart(trials: TrialCharts) -> Chart:
    ended = _seconds_at_end(trials.records)
    best_so_far: list[Point] = []
    for record in sorted(trials.complete, key=lambda record: ended[record.number]):
        if not best_so_far or error_of(record) < best_so_far[-1].y:
            best_so_far.append(Point(ended[record.number], error_of(record)))
    dots = trials.dots(thinned(trials.scored, MOST_DOTS), lambda record: ended[record.number])
    x = Axis("seconds of searching", limits=(0, max(ended.values())))
    y = trials.error_axis(trials.scored, trials.levels)
    return Chart("Each trial as it ended", x, y, [Series("steps", INK, best_so_far), *dots], trials.levels, width=620)


def _seconds_at_end(records: Sequence[TrialRecord]) -> dict[int, float]:
    """Return when each trial ended, by its number. A long pause, as before a `resume`, is left out."""
    ended = {}
    idle_seconds = 0.0
    busy_until = 0.0
    for record in sorted(records, key=lambda record: record.started):
        pause = record.started - busy_until
        if pause > _PAUSE_SECONDS:
            idle_seconds += pause
        busy_until = max(busy_until, record.started + record.seconds)
        ended[record.number] = record.started + record.seconds - idle_seconds
    return ended
