"""A sweep's trials summed up value by value, with what its reader must be told."""

import hashlib
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from treetune.inputs.dataset import Dataset
from treetune.inputs.errors import listing
from treetune.models.explanation import counted
from treetune.models.metrics import ORACLE_ACCURACY, Array, Metric
from treetune.search.job.records import JobSummary, TrialRecord
from treetune.search.job.spec import JobSpec
from treetune.search.job.sweep import SweepEntry
from treetune.search.results.standard_errors import Estimate, ValidationRows, jackknifed
from treetune.search.sampling.sweep_rounds import Slot, SweepRounds
from treetune.search.storage.trial_store import StoredTrials
from treetune.workers.messages import CUT_SHORT


class _Answers(NamedTuple):
    """What is kept of a trial's validation predictions."""

    digest: bytes
    errors_without_blocks: Array


class SweepResults:
    """Keeps the sweep in a job's summary up to date.

    Args:
        rounds: Has the trials that have ended.
        stored: Has their validation predictions.
        dataset: What they were validated on.
        metric: The job's.
        spec: Says whether the rows are in groups, or in order of time.
    """

    def __init__(
        self, rounds: SweepRounds, stored: StoredTrials, dataset: Dataset, metric: Metric, spec: JobSpec
    ) -> None:
        self._rounds = rounds
        self._stored = stored
        self._metric = metric
        self._rows_may_be_alike = bool(spec.group or spec.time)
        self._rows = ValidationRows(dataset, by_folds=bool(spec.group) and dataset.n_folds > 1)
        self._answers_by_trial: dict[int, _Answers] = {}
        self._summed_up: dict[Slot, TrialRecord] | None = None

    def update(self, summary: JobSummary) -> None:
        """Write each value's figures so far into `summary`, if a trial has ended since they were last written."""
        if self._summed_up == self._rounds.ended:
            return
        self._summed_up = dict(self._rounds.ended)
        design = summary.sweep_design
        assert summary.sweep is not None
        assert design is not None
        trials = self._comparable_trials()
        errors = {place: self._error(own) for place, own in trials.items()}
        best = min(errors.values(), key=lambda error: error.mean, default=None)
        summary.sweep = [SweepEntry(value=entry.value) for entry in summary.sweep]
        for place, entry in enumerate(summary.sweep):
            if best is not None and place in trials:
                _add_errors(entry, errors[place], best)
                self._add_figures(entry, trials[place])
            self._add_failures(entry, place)
        seconds = self._rounds.trial_seconds
        design.trial_seconds = seconds if seconds and math.isfinite(seconds) else None
        design.seeds = max(map(len, trials.values()), default=0)
        design.method = self._method(design.seeds) if trials else ""

    def conclude(self, summary: JobSummary) -> None:
        """Write the last figures into `summary`, and warn of what spoils the comparison."""
        self.update(summary)
        design = summary.sweep_design
        assert summary.sweep is not None
        assert design is not None
        warnings = []
        for entry in summary.sweep:
            if entry.failed:
                warnings.append(f"{design.parameter}={entry.value} failed with {counted(entry.failed, 'seed')}.")
            elif not entry.trials:
                entry.reason = entry.reason or "The job ended before it was trained."
        hurried = [entry.value for entry in summary.sweep if entry.cut_short]
        if hurried:
            warnings.append(
                f"The clock cut training short for {design.parameter}={listing(hurried)}, so the errors also show how "
                "fast each value trains. Raise --budget, or give --trials without it."
            )
        for places in self._places_with_the_same_answers():
            warnings.append(
                f"{design.parameter}={listing([summary.sweep[place].value for place in places])} gave the very same "
                "predictions: with the other settings, that change has no effect."
            )
        summary.replace_warnings("sweep", warnings)

    def _comparable_trials(self) -> dict[int, list[TrialRecord]]:
        """Return, by the place of each value, its trials in those rounds that every working value has completed."""
        ended = self._rounds.ended
        complete: dict[int, set[int]] = defaultdict(set)  # the places, by round
        for slot in sorted(ended):
            if ended[slot].state == "complete":
                complete[slot.round].add(slot.place)
        fullest = max(complete.values(), key=len, default=set())
        whole = [number for number, places in complete.items() if places == fullest]
        return {place: [ended[Slot(number, place)] for number in whole] for place in sorted(fullest)}

    def _error(self, trials: Sequence[TrialRecord]) -> Estimate:
        errors = [trial.rank[0] for trial in trials]
        if self._metric.name == ORACLE_ACCURACY:  # each head's answers are not stored
            return self._rows.share(errors)
        return jackknifed(errors, [self._answers(trial).errors_without_blocks for trial in trials])

    def _answers(self, trial: TrialRecord) -> _Answers:
        if trial.number not in self._answers_by_trial:
            predictions = self._stored.predictions(trial.number)[:]
            digest = hashlib.sha256(predictions.tobytes()).digest()
            errors = self._rows.errors_without_blocks(self._metric, predictions)
            self._answers_by_trial[trial.number] = _Answers(digest, errors)
        return self._answers_by_trial[trial.number]

    def _add_figures(self, entry: SweepEntry, trials: Sequence[TrialRecord]) -> None:
        entry.val_accuracy, entry.accuracy_std_error = self._share(trials, "accuracy")
        entry.val_oracle_accuracy, entry.oracle_std_error = self._share(trials, ORACLE_ACCURACY)
        entry.params = round(statistics.fmean(trial.params for trial in trials))
        entry.leaves = statistics.fmean(trial.own_size[1] for trial in trials)
        entry.latency_ms = statistics.median(trial.latency_ms for trial in trials)
        entry.seconds = statistics.fmean(trial.seconds for trial in trials)
        names = [name for name in trials[0].metrics if all(name in trial.metrics for trial in trials)]
        means = {name: statistics.fmean(trial.metrics[name] for trial in trials) for name in names}
        entry.metrics = {name: mean for name, mean in means.items() if math.isfinite(mean) and name != CUT_SHORT}
        entry.trials = [trial.number for trial in trials]
        entry.cut_short = sum(CUT_SHORT in trial.metrics for trial in trials)

    def _share(self, trials: Sequence[TrialRecord], score: str) -> tuple[float | None, float | None]:
        if score not in trials[0].scores:
            return None, None
        estimate = self._rows.share([trial.scores[score] for trial in trials])
        return estimate.mean, estimate.std_error

    def _add_failures(self, entry: SweepEntry, place: int) -> None:
        own = [trial for slot, trial in self._rounds.ended.items() if slot.place == place]
        failed = [trial for trial in own if trial.state == "failed"]
        stopped = [trial for trial in own if trial.state == "pruned" and not entry.trials]
        entry.failed = len(failed)
        entry.reason = next((trial.reason for trial in [*failed, *stopped]), None)

    def _places_with_the_same_answers(self) -> list[list[int]]:
        places_by_answers: dict[tuple[bytes, ...], list[int]] = defaultdict(list)
        for place, trials in self._comparable_trials().items():
            places_by_answers[tuple(self._answers(trial).digest for trial in trials)].append(place)
        return [places for places in places_by_answers.values() if len(places) > 1]

    def _method(self, n_seeds: int) -> str:
        rows = counted(self._rows.count, "validation row")
        if n_seeds > 1:
            method = f"Means of {n_seeds} seeds on {rows}. ± is a standard error over the rows and the seeds."
        else:
            method = (
                f"One seed on {rows}. ± is a standard error over the rows alone, and leaves out how much training "
                "varies: more time or trials add seeds."
            )
        if self._rows_may_be_alike:
            method += " It can be too small where the rows of a group or a period are alike."
        return method


def _add_errors(entry: SweepEntry, error: Estimate, best: Estimate) -> None:
    difference = error - best
    entry.val_error = error.mean
    entry.std_error = error.std_error
    entry.difference = difference.mean
    entry.difference_std_error = 0.0 if error is best else difference.std_error
