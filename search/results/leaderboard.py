"""The rows of a job's leaderboard, which the terminal and the report both draw."""

from dataclasses import dataclass
from typing import Self

from treetune.models.explain.provenance import estimate_mark, estimate_notes
from treetune.search.job.records import ENSEMBLE, JobSummary, Pick, Scores


@dataclass(frozen=True)
class Entry:
    """One row of the leaderboard.

    Args:
        name: That of the pick, the family or the baseline.
        model: What it is in a few words, such as `ant #3` or `ensemble of 10`.
        scores: Its errors and accuracies.
        params: Its number of parameters, if known.
        leaves: Its number of leaves, if known.
        latency_ms: How long it takes to answer one row, if that was timed.
        refitted: Whether it was fitted on all rows, so that its validation scores are a cross-validated estimate.
        is_ensemble: Whether it is several models, of which `refitted` then means some.
    """

    name: str
    model: str
    scores: Scores
    params: int | None = None
    leaves: int | None = None
    latency_ms: float | None = None
    refitted: bool = False
    is_ensemble: bool = False

    @property
    def mark(self) -> str:
        """What stands before its validation error, which a footnote explains."""
        return estimate_mark(self.refitted, self.is_ensemble)


@dataclass(frozen=True)
class Leaderboard:
    """A job's models, each list in the order of its summary.

    Args:
        picks: The models that were saved.
        family_bests: Each family's best trial, which has a validation error alone.
        baselines: The plain models that the picks are compared with, the cheapest first.
    """

    picks: list[Entry]
    family_bests: list[Entry]
    baselines: list[Entry]

    @classmethod
    def of(cls, summary: JobSummary) -> Self:
        """Gather the rows from a job's summary."""
        picks = [_pick_entry(name, pick, summary.data.folds) for name, pick in summary.picks.items()]
        family_bests = [
            Entry(name, f"{name} #{standing.best_trial}", Scores(val_error=standing.val_error), standing.params)
            for name, standing in summary.families.items()
            if standing.val_error is not None
        ]
        baselines = [Entry(name, name, scores) for name, scores in summary.baselines.items()]
        return cls(picks, family_bests, baselines)

    @property
    def is_tested(self) -> bool:
        """Whether the picks and baselines were scored on test data, and so are compared on it."""
        return all(entry.scores.test_error is not None for entry in self.picks + self.baselines)

    @property
    def has_accuracy(self) -> bool:
        """Whether the models classify."""
        return any(entry.scores.val_accuracy is not None for entry in self.picks + self.baselines)

    def error(self, entry: Entry) -> float:
        """Return the error that `entry` is compared by: on the test data if possible, or else on validation rows."""
        if self.is_tested and entry.scores.test_error is not None:
            return entry.scores.test_error
        return entry.scores.val_error

    def accuracy(self, entry: Entry) -> float | None:
        """Return the accuracy of `entry` on the rows that the models are compared on, if it was measured there."""
        return entry.scores.test_accuracy if self.is_tested else entry.scores.val_accuracy


def is_ensemble(pick: Pick) -> bool:
    """Say whether a pick is the mean of several models, rather than one trial's one model."""
    return pick.family == ENSEMBLE


def footnotes(summary: JobSummary) -> list[str]:
    """Write what stands below a leaderboard: what its marks mean, the picks' notes, and which families it lacks."""
    from treetune.models.explanation import counted  # it imports numpy, which a list of jobs does without

    names_by_note: dict[tuple[tuple[int, ...], str], list[str]] = {}
    for name, pick in summary.picks.items():
        sentences = list(pick.notes)
        if pick.terms is not None and pick.cells is not None:
            sentences.insert(0, f"{counted(pick.terms, 'term')}, {counted(pick.cells, 'cell')}.")
        if sentences:
            names_by_note.setdefault((tuple(pick.trials), " ".join(sentences)), []).append(name)
    lines = [f"{', '.join(names)}: {note}" for (_, note), names in names_by_note.items()]
    thresholds = [f"{name} {pick.threshold:.12g}" for name, pick in summary.picks.items() if pick.threshold is not None]
    if thresholds:
        lines.append(f"The label is {summary.data.positive!r} from these probabilities on: {', '.join(thresholds)}.")
    weighted = [name for name, pick in summary.picks.items() if pick.class_weights]
    if weighted:
        lines.append(f"{', '.join(weighted)}: rarer classes weigh more in choosing the label.")
    for name, family in summary.families.items():
        if family.trials and family.val_error is None:
            lines.append(f"{name}: {counted(family.trials, 'trial')} begun, and none trained to the end.")
    return [*estimate_notes([entry.mark for entry in Leaderboard.of(summary).picks], summary.data.folds), *lines]


def _pick_entry(name: str, pick: Pick, n_folds: int) -> Entry:
    n_models = len(pick.trials) * n_folds + pick.refits
    model = f"ensemble of {n_models}" if is_ensemble(pick) else f"{pick.family} #{pick.trials[0]}"
    return Entry(name, model, pick, pick.params, pick.leaves, pick.latency_ms or None, pick.refitted, is_ensemble(pick))
