"""Giving a job that has ended more time or more trials."""

from typing import Any

from treetune.inputs.errors import InputError
from treetune.search.job.records import JobRecord, JobSummary
from treetune.search.job.spec import make_spec
from treetune.search.storage.job_store import JobStore


def extend(store: JobStore, more_time: str | float | None, more_trials: int | None) -> None:
    """Store a job's new limits. The caller has the lease, and loses it if they are refused."""
    try:
        summary = store.read_summary()
        record = _extended(store.read_record(), summary, more_time, more_trials)
    except InputError:
        store.release()
        raise
    store.write_record(record)
    store.write_summary(summary.model_copy(update={"budget": record.spec.budget, "promoted": None}))


def _extended(
    record: JobRecord, summary: JobSummary, more_time: str | float | None, more_trials: int | None
) -> JobRecord:
    """Return a job's record with its new limits, and with its picks as those to beat.

    What was not used of an unfinished job's limit is added. A limit that is not given is lifted. Nothing is promoted at
    the end, since whoever relies on the registry has not asked for that.

    Raises:
        InputError: The job is a refit, or an amount is at fault.
    """
    spec = record.spec
    if spec.blueprint:
        raise InputError(
            f"The job {summary.job!r} is a refit, which has nothing to search. Refit with a longer --budget."
        )
    more = make_spec({"budget": more_time, "trials": more_trials})
    is_whole = summary.state in ("finished", "failed")
    n_trials = summary.trials.complete + summary.trials.pruned
    limits: dict[str, Any] = {"budget": None, "trials": None, "promote_as": None}
    if more.budget:
        limits["budget"] = max(summary.seconds, 0 if is_whole else summary.budget or 0) + more.budget
    if more.trials:
        limits["trials"] = max(n_trials, 0 if is_whole else spec.trials or 0) + more.trials
    earlier_picks = summary.picks or record.earlier_picks
    return record.model_copy(update={"spec": spec.model_copy(update=limits), "earlier_picks": earlier_picks})
