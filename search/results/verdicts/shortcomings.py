"""What a search must not keep quiet about: a model that baselines beat, and a family that finished nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence

from treetune.inputs.errors import listing
from treetune.models.metrics import error_name
from treetune.search.job.records import GUESSING, JobState, JobSummary, TrialRecord
from treetune.search.planning.plan import Plan
from treetune.search.results.comparing.baseline_models import BASELINE_WORDS
from treetune.search.results.margins import Errors
from treetune.workers.messages import FIRST_FOLD_ERROR

_BASELINE_LEAD = 1.0  # standard errors; few, since being chosen on these rows has flattered the pick
_LEAST_GAP = 0.02  # of the pick's error
_LEAST_GAP_OF_GUESSING = 0.002  # between two errors near 0, a large share is still nothing

STOP_REASONS: dict[JobState, str] = {
    "finished": "The budget ran out.",
    "cancelled": "The job was cancelled.",
    "interrupted": "The job was interrupted.",
}
"""What is recorded of the trials that are unfinished when a job ends in each state."""


def quality_warnings(summary: JobSummary, best: Errors, baselines: Mapping[str, Errors]) -> list[str]:
    """Say so if the summary's best pick is no better than guessing, and if a baseline is clearly better than it."""
    error = summary.picks["best"].val_error
    measure = f"validation {error_name(summary.metric)}"
    guess = baselines.get("constant")
    warnings = []
    if summary.is_guessing(summary.picks["best"]):
        figures = f"Its {measure} is {error:.4g}"
        if guess is not None:
            chance = ", and chance could give that gap" if error < guess.overall else ""
            figures += f" against a constant guess's {guess.overall:.4g}{chance}"
        warnings.append(
            f"The best pick {GUESSING}. {figures}. Check the target and the columns, or give a longer --budget."
        )
    least_gap = max(_LEAST_GAP * error, _LEAST_GAP_OF_GUESSING * guess.overall if guess else 0.0)
    better = [
        name
        for name, errors in baselines.items()
        if name != "constant" and error - errors.overall > least_gap and errors.lead_over(best) >= _BASELINE_LEAD
    ]
    if better:
        name = min(better, key=lambda name: baselines[name].overall)
        warnings.append(
            f"The best pick does not beat a baseline ({BASELINE_WORDS[name]}): its {measure} is {error:.4g} against "
            f"{baselines[name].overall:.4g}. A longer search may close the gap."
        )
    return warnings


def family_warnings(plan: Plan, records: Sequence[TrialRecord], is_owed_a_turn: bool) -> list[str]:
    """Name each family that finished no trial, unless it was tried and lost to the others.

    Args:
        plan: What was searched.
        records: All trials.
        is_owed_a_turn: Whether the job was meant to try every family, and ran to its end.
    """
    warnings = []
    for name, own in plan.families.items():
        tried = [record for record in records if record.registered_family == own.family.name]
        if any(record.state == "complete" or _has_lost(record) for record in tried):
            continue
        # The trials for a pick of its own go by its name too, and may stand in the leaderboard.
        others = sorted({str(each.own_pick) for each in records if each.family == name and each.state == "complete"})
        opening = f"The family {name} finished no trial" + (f" but for the {listing(others)} pick" if others else "")
        failures = Counter(record.reason for record in tried if record.state == "failed")
        if failures:
            [(reason, _)] = failures.most_common(1)
            warnings.append(f"{opening}, and {failures.total()} failed. {reason}")
        elif is_owed_a_turn:
            fate = "the budget ran out while it trained" if tried else "the search was over before its turn"
            warnings.append(f"{opening}: {fate}. Give more time, or fewer --families.")
    return warnings


def _has_lost(record: TrialRecord) -> bool:
    """Say whether a trial was stopped for being behind, or ran its heat and never led."""
    return record.state == "pruned" and (
        record.reason not in STOP_REASONS.values() or FIRST_FOLD_ERROR in record.metrics
    )
