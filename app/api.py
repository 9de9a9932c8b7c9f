"""The Python interface."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from treetune.display import SearchDisplay
from treetune.search.control import jobs
from treetune.search.errors import SearchFailedError
from treetune.search.job.records import JobSummary, Watcher
from treetune.search.job.spec import DATA_KEYS, Frames, JobSpec, make_spec
from treetune.search.local.launch import search_locally
from treetune.search.system.addresses import is_jobs_api

if TYPE_CHECKING:
    from treetune.inputs.tables import TableSource
    from treetune.models.predictor import Predictor
    from treetune.search.promotion.registry import Promotion


class Settings(TypedDict, total=False):
    """The keys of a job file."""

    task: str | None
    budget: str | float | None
    trials: int | None
    families: str | Sequence[str] | None
    set: Mapping[str, Any] | None
    space: Mapping[str, Any] | None
    sampler: str | None
    max_params: int | None
    max_latency_ms: float | None
    readable: bool | None
    metric: str | None
    columns: Mapping[str, str] | None
    separator: str | None
    encoding: str | None
    header: int | str | None
    sheet: str | None
    decimal: str | None
    date_order: str | None
    missing: str | float | Sequence[str | float] | None
    validation: "TableSource | None"
    group: str | None
    time: str | None
    weight: str | None
    image_size: int | None
    folds: int | None
    workers: int | None
    parallel_trials: int | None
    gpus_per_trial: float | None
    trial_timeout: str | float | None
    seed: int | None
    name: str | None
    promote_as: str | None


class SearchResult(JobSummary):
    """The fields of `treetune search --json`, as attributes."""

    def load(self, pick: str | int = "best") -> "Predictor":
        return load(f"{self.job}:{pick}")

    def wait(self, progress: bool = True) -> "SearchResult":
        """Follow a submitted job to its end."""
        return _with_picks(lambda watch: jobs.find_job(self.job).wait(watch), progress)


def run(
    data: "TableSource | None" = None,
    target: str | Sequence[str] | None = None,
    *,
    test: "TableSource | None" = None,
    config: str | Path | None = None,
    address: str | None = None,
    progress: bool = True,
    **settings: Unpack[Settings],
) -> SearchResult:
    """Search on this machine, or on the Ray at `address`, as `treetune search` does.

    `data` and `test` are paths, URIs or DataFrames. Ctrl-C ends the search early and returns what is finished.

    Raises:
        InputError: The data or a setting is at fault. Nothing was started.
        SearchFailedError: The search ended without a model.
    """
    started = time.time()
    spec, frames = _spec({"data": data, "target": target, "test": test, **settings}, config)
    return _with_picks(lambda watch: search_in_foreground(spec, frames, started, watch, address), progress)


def submit(
    data: "TableSource | None" = None,
    target: str | Sequence[str] | None = None,
    *,
    test: "TableSource | None" = None,
    config: str | Path | None = None,
    **settings: Unpack[Settings],
) -> SearchResult:
    """Send a search to the cluster that the environment or `cluster.yaml` names, and return at once."""
    from treetune.search.cluster import submission

    started = time.time()
    spec, frames = _spec({"data": data, "target": target, "test": test, **settings}, config)
    return SearchResult(**dict(submission.submit(spec, frames, started).read_summary()))


def status(job: str) -> SearchResult:
    return SearchResult(**dict(jobs.find_job(job).status()))


def cancel(job: str) -> SearchResult:
    """Stop a job, and return once its picks are made from the trials that have finished."""
    return SearchResult(**dict(jobs.cancel(jobs.find_job(job), lambda summary: None)))


def resume(job: str, progress: bool = True) -> SearchResult:
    """Go on with a job that was interrupted or cancelled, to its end."""
    return _with_picks(lambda watch: jobs.resume(jobs.find_job(job), time.time(), watch), progress)


def delete(job: str) -> list[str]:
    """Free a job's data and weights. Returns its registered versions, which stay."""
    from treetune.search.control import deletion

    return deletion.delete(jobs.find_job(job))


def load(model: str | Path) -> "Predictor":
    """`model` is JOB, JOB:PICK, an MLflow URI such as "models:/churn@champion", or a saved model's folder."""
    from treetune.search.control.references import read_model

    saved = read_model(model)
    from treetune.models.predictor import Predictor

    return Predictor(saved)


def promote(
    pick: str, name: str, alias: str = "champion", *, data: "TableSource | None" = None, force: bool = False
) -> "Promotion":
    """Register JOB or JOB:PICK as a version of the model `name`, and point `alias` at it.

    Unless `force`, it must be compatible with the version that has the alias, and no worse: on the labelled
    `data` or, without it, on the validation rows that both jobs shared.
    """
    from treetune.search.control.references import find_pick
    from treetune.search.promotion import registry as promotion

    return promotion.promote(find_pick(pick), name, alias, data, force)


def rollback(name: str, alias: str = "champion") -> "Promotion":
    """Give `alias` back to the version of `name` that had it before."""
    from treetune.search.promotion import registry as promotion

    return promotion.rollback(name, alias)


def search_in_foreground(
    spec: JobSpec,
    frames: Frames,
    started: float,
    watch: Watcher,
    address: str | None,
) -> JobSummary:
    if not (address and is_jobs_api(address)):
        return search_locally(spec, frames, started, watch, address)
    from treetune.search.cluster import submission
    from treetune.search.cluster.job import ClusterJob

    store = submission.submit(spec, frames, started, address)
    try:
        return submission.follow(store, watch)
    except KeyboardInterrupt:
        return jobs.cancel(ClusterJob(store), watch)


def _spec(settings: dict[str, Any], config: str | Path | None) -> tuple[JobSpec, Frames]:
    frames = {key: settings.pop(key) for key in DATA_KEYS if not isinstance(settings.get(key), str | Path | None)}
    return make_spec(settings, config), frames


def _with_picks(run: Callable[[Watcher], JobSummary], progress: bool) -> SearchResult:
    with SearchDisplay(quiet=not progress) as display:
        summary = run(display.update)
        display.finish(summary)
    if not summary.picks:
        raise SearchFailedError(summary.error or f"The job was {summary.state} before any trial finished.")
    return SearchResult(**dict(summary))
