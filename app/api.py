"""The Python interface. What a function alone needs is imported inside it, so that a search starts at once."""

import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treetune.arguments import naming_settings
from treetune.display import SearchDisplay
from treetune.search.control import jobs, starting
from treetune.search.errors import SearchFailedError
from treetune.search.job.records import GUESSING, JobSummary, Watcher
from treetune.search.job.spec import DATA_KEYS, SETTINGS, Frames, JobSpec, make_spec

if TYPE_CHECKING:
    from treetune.inputs.tables import TableSource
    from treetune.models.predictor import Predictor
    from treetune.search.promotion.registry import Promotion
    from treetune.search.shipping.exporting import Export


class SearchResult(JobSummary):
    """A job's progress or result: the fields of `treetune search --json`, as attributes."""

    def load(self, pick: str | int = "best") -> "Predictor":
        """Load one of the job's models.

        Args:
            pick: A pick's name, or a complete trial's number.
        """
        return load(f"{self.job}:{pick}")

    def wait(self, progress: bool = True) -> "SearchResult":
        """Follow a submitted job to its end, and return its result.

        Args:
            progress: Whether to show the progress and the leaderboard on stderr.

        Raises:
            SearchFailedError: The search ended without a model.
        """
        return _follow_to_picks(jobs.find_job(self.job).wait, progress)


@naming_settings(SETTINGS)
def run(
    data: "TableSource | None" = None,
    target: str | Sequence[str] | None = None,
    *,
    test: "TableSource | None" = None,
    config: str | Path | None = None,
    address: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> SearchResult:
    """Search for the best neural tree, as `treetune search` does.

    Ctrl-C ends the search early, and returns what is finished.

    Args:
        data: A path, a URI or a DataFrame.
        target: The column to predict, or several numeric ones.
        test: Data on which the picks are scored once, after they are made.
        config: A job file, which the other arguments overrule.
        address: A Ray to search on: its Jobs API or, on one of its nodes, HOST:PORT or "auto". Default: a private one.
        progress: Whether to show the progress and the leaderboard on stderr.
        **settings: The other keys of a job file.

    Raises:
        InputError: The data or a setting is at fault.
        SearchFailedError: The search ended without a model.
        ClusterError: A part of the cluster cannot be reached.
    """
    started = time.time()
    spec, frames = _spec_and_frames({"data": data, "target": target, "test": test, **settings}, config)
    return _follow_to_picks(lambda watch: starting.search(spec, frames, started, watch, address), progress)


@naming_settings(SETTINGS)
def submit(
    data: "TableSource | None" = None,
    target: str | Sequence[str] | None = None,
    *,
    test: "TableSource | None" = None,
    config: str | Path | None = None,
    **settings: Any,
) -> SearchResult:
    """Send a search to the cluster that the environment or `cluster.yaml` names, and return at once.

    Args:
        data: A path, a URI or a DataFrame.
        target: The column to predict, or several numeric ones.
        test: Data on which the picks are scored once, after they are made.
        config: A job file, which the other arguments overrule.
        **settings: The other keys of a job file.

    Raises:
        InputError: The data or a setting is at fault, or no cluster is known.
        ClusterError: A part of the cluster cannot be reached.
    """
    started = time.time()
    spec, frames = _spec_and_frames({"data": data, "target": target, "test": test, **settings}, config)
    return _as_result(starting.submit(spec, frames, started).store.read_summary())


def status(job: str) -> SearchResult:
    """Return a job's progress, or its result.

    Args:
        job: The name of a job of this machine or of the cluster.
    """
    return _as_result(jobs.find_job(job).status())


def cancel(job: str) -> SearchResult:
    """Stop a job, and return once its picks are made from the trials that have finished.

    Args:
        job: The job's name.
    """
    return _as_result(jobs.cancel(jobs.find_job(job), lambda summary: None))


def resume(job: str, progress: bool = True) -> SearchResult:
    """Go on with a job that was interrupted or cancelled, to its end.

    Args:
        job: The job's name.
        progress: Whether to show the progress and the leaderboard on stderr.

    Raises:
        SearchFailedError: The search ended without a model.
    """
    return _follow_to_picks(lambda watch: jobs.resume(jobs.find_job(job), time.time(), watch), progress)


def delete(job: str) -> list[str]:
    """Free a job's data and weights.

    Args:
        job: The name of a job that is not running.

    Returns:
        Its registered versions, which stay.
    """
    from treetune.search.control import deletion

    return deletion.delete(jobs.find_job(job))


def load(model: str | Path) -> "Predictor":
    """Load a model to predict with.

    Args:
        model: JOB, JOB:PICK, an MLflow URI such as "models:/churn@champion", or a saved or exported model's folder.
    """
    from treetune.search.control.references import read_model

    saved = read_model(model)
    from treetune.models.predictor import Predictor  # only now, so that a wrong name is told before torch loads

    return Predictor(saved)


def export(
    model: str | Path,
    out: str | Path,
    *,
    onnx: bool = False,
    sql: str | None = None,
    keep: Sequence[str] = (),
    base_score: float | None = None,
    points_to_double: float | None = None,
    base_odds: float | None = None,
    favour: object = None,
) -> "Export":
    """Write a model as a folder that treetune and plain MLflow can use. A scorecard also gets a spreadsheet.

    Args:
        model: As for `load`.
        out: A new or empty folder.
        onnx: Add an ONNX graph, checked against onnxruntime.
        sql: Add the model as one query for "sqlite", "postgresql", "duckdb" or "ansi".
        keep: Columns of the table that the query gives first, such as a key.
        base_score: Add whole points to the spreadsheet, with this score at the base odds. Default: 600.
        points_to_double: The whole points that double the odds.
        base_odds: The odds, to 1, at the base score.
        favour: The class that more whole points favour. Default: the likelier one of an average training row.

    Returns:
        An object with `folder`, the paths `graph`, `query` and `workbook` (each None unless it was written), and
        `cautions`: what the query needs of the table that it reads.

    Raises:
        InputError: The folder is taken, or the model cannot be written in a form that was asked for.
        ExportError: The graph or the query does not give the model's answers.
    """
    from treetune.models.base.point_scale import PointScale
    from treetune.search.control.references import read_model
    from treetune.search.shipping.exporting import export_model, require_room

    folder = Path(out).expanduser()
    require_room(folder)
    scale = PointScale.asked_for(base_score, points_to_double, base_odds, favour)
    kept = [keep] if isinstance(keep, str) else keep
    return export_model(read_model(model), folder, onnx, sql=sql, keep=kept, scale=scale)


def promote(
    pick: str, name: str, alias: str = "champion", *, data: "TableSource | None" = None, force: bool = False
) -> "Promotion":
    """Register a job's model as a version in MLflow's registry, and point an alias at it.

    It must be compatible with the version that has the alias, and no worse. A model that is no better than guessing is
    promoted with a warning.

    Args:
        pick: JOB or JOB:PICK.
        name: The registered model's name.
        alias: The alias to move.
        data: Labelled rows to compare the two on. Default: the validation rows that both jobs shared.
        force: Promote it even if it is worse, or does not fit the callers.

    Returns:
        An object with `name`, `version`, `alias`, `previous` (the version that had it), `comparison`, `warning` and
        `model_uri`.

    Raises:
        InputError: It is worse, or cannot be compared.
        ReplayError: The logged model does not answer as it did in the search.
    """
    from treetune.search.control.references import find_pick
    from treetune.search.promotion import registry

    promotion = registry.promote(find_pick(pick), name, alias, data, force)
    if promotion.warning:
        warnings.warn(promotion.warning, stacklevel=2)
    return promotion


def rollback(name: str, alias: str = "champion") -> "Promotion":
    """Give an alias back to the version that had it before. Each call goes one further back.

    Args:
        name: The registered model's name.
        alias: The alias to move.

    Returns:
        The same as `promote`, for the version that has the alias again.
    """
    from treetune.search.promotion import registry

    return registry.rollback(name, alias)


def _spec_and_frames(settings: dict[str, Any], config: str | Path | None) -> tuple[JobSpec, Frames]:
    frames = {key: settings.pop(key) for key in DATA_KEYS if not isinstance(settings.get(key), str | Path | None)}
    return make_spec(settings, config), frames


def _follow_to_picks(follow: Callable[[Watcher], JobSummary], progress: bool) -> SearchResult:
    with SearchDisplay(quiet=not progress) as display:
        summary = follow(display.update)
        display.finish(summary)
    if not summary.picks:
        raise SearchFailedError(summary.error or f"The job was {summary.state} before any trial finished.")
    if not progress and summary.is_guessing(summary.picks["best"]):  # nothing else has been shown
        warnings.warn(f"The best pick of {summary.job} {GUESSING}.", stacklevel=3)
    return _as_result(summary)


def _as_result(summary: JobSummary) -> SearchResult:
    return SearchResult(**dict(summary))
