"""The Python interface."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treetune.display import SearchDisplay
from treetune.search.launch import SearchFailedError, search_locally
from treetune.search.records import JobSummary
from treetune.search.spec import make_spec

if TYPE_CHECKING:
    from treetune.inputs.tables import TableSource
    from treetune.models.predictor import Predictor
    from treetune.search.promotion import Promotion


class SearchResult(JobSummary):
    """The fields of `treetune search --json`, as attributes."""

    def load(self, pick: str | int = "best") -> "Predictor":
        return load(f"{self.job}:{pick}")


def run(
    data: "TableSource | None" = None,
    target: str | Sequence[str] | None = None,
    *,
    task: str | None = None,
    test: "TableSource | None" = None,
    budget: str | float | None = None,
    trials: int | None = None,
    families: str | Sequence[str] | None = None,
    set: Mapping[str, Any] | None = None,
    space: Mapping[str, Any] | None = None,
    max_params: int | None = None,
    max_latency_ms: float | None = None,
    readable: bool | None = None,
    metric: str | None = None,
    columns: Mapping[str, str] | None = None,
    image_size: int | None = None,
    folds: int | None = None,
    workers: int | None = None,
    parallel_trials: int | None = None,
    seed: int | None = None,
    name: str | None = None,
    config: str | Path | None = None,
    progress: bool = True,
) -> SearchResult:
    """Search on this machine, as `treetune search` does. The arguments are the keys of a job file.

    `data` and `test` are paths or DataFrames. Ctrl-C ends the search early and returns what is finished.

    Raises:
        InputError: The data or a setting is at fault. Nothing was started.
        SearchFailedError: The search ended without a model.
    """
    started = time.time()
    data_is_path, test_is_path = isinstance(data, str | Path), isinstance(test, str | Path)
    options = {
        "data": data if data_is_path else None,
        "test": test if test_is_path else None,
        "target": target,
        "task": task,
        "budget": budget,
        "trials": trials,
        "families": families,
        "set": set,
        "space": space,
        "max_params": max_params,
        "max_latency_ms": max_latency_ms,
        "readable": readable,
        "metric": metric,
        "columns": columns,
        "image_size": image_size,
        "folds": folds,
        "parallel_trials": parallel_trials,
        "workers": workers,
        "seed": seed,
        "name": name,
    }
    spec = make_spec(options, config)
    with SearchDisplay(started, quiet=not progress) as display:
        summary = search_locally(spec, data, test, started, display.update)
        display.finish(summary)
    if not summary.picks:
        raise SearchFailedError(summary.error or f"The job was {summary.state} before any trial finished.")
    return SearchResult(**dict(summary))


def load(model: str | Path) -> "Predictor":
    """`model` is JOB, JOB:PICK, an MLflow URI such as "models:/churn@champion", or a saved model's folder."""
    from treetune.search.references import read_model

    saved = read_model(model)
    from treetune.models.predictor import Predictor

    return Predictor(saved)


def promote(pick: str, name: str, alias: str = "champion") -> "Promotion":
    """Register JOB or JOB:PICK as a version of the model `name`, and point `alias` at it."""
    from treetune.search import promotion

    return promotion.promote(pick, name, alias)
