"""The Python interface. What a function alone needs is imported inside it, so that a search starts at once."""

import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treetune.arguments import naming_settings
from treetune.result import SearchResult, as_result, follow_to_picks
from treetune.search.control import jobs, starting
from treetune.search.job.spec import DATA_KEYS, SETTINGS, Frames, JobSpec, make_spec

if TYPE_CHECKING:
    from treetune.inputs.dialect import Dialect
    from treetune.inputs.tables import TableSource
    from treetune.models.predictor import Predictor
    from treetune.search.cluster.bulk.client import BulkAnswers
    from treetune.search.control.evaluating import Evaluation
    from treetune.search.control.references import ModelReference
    from treetune.search.promotion.registry import Promotion
    from treetune.search.shipping.exporting import Export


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
    return follow_to_picks(lambda watch: starting.search(spec, frames, started, watch, address), progress)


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
    return as_result(starting.submit(spec, frames, started).store.read_summary())


@naming_settings({name: setting for name, setting in SETTINGS.items() if setting.for_refit or setting.group == "file"})
def refit(
    model: "ModelReference",
    data: "TableSource",
    *,
    keep_structure: bool = False,
    test: "TableSource | None" = None,
    address: str | None = None,
    progress: bool = True,
    **settings: Any,
) -> SearchResult:
    """Train a model's architecture on new data, with no search, as `treetune refit` does. The result is a new job.

    Args:
        model: As for `load`, or a `Predictor`, or a fitted estimator.
        data: The new training data, with the model's columns.
        keep_structure: Keep a readable tree's splits or a scorecard's cuts, and fit only their values.
        test: Data on which the picks are scored once, after they are made.
        address: As for `run`.
        progress: Whether to show the progress and the leaderboard on stderr.
        **settings: Those that a refit takes.

    Raises:
        InputError: The data or a setting is at fault.
        SearchFailedError: The job ended without a model.
        ClusterError: A part of the cluster cannot be reached.
    """
    started = time.time()
    from treetune.search.control.references import find_model
    from treetune.search.control.refitting import refit_spec

    settings |= {"data": data, "test": test}
    frames = _take_frames(settings)
    spec = refit_spec(find_model(model), settings, keep_structure)
    return follow_to_picks(lambda watch: starting.search(spec, frames, started, watch, address), progress)


def status(job: str) -> SearchResult:
    """Return a job's progress, or its result.

    Args:
        job: The name of a job of this machine or of the cluster.
    """
    return as_result(jobs.find_job(job).status())


def cancel(job: str) -> SearchResult:
    """Stop a job, and return once its picks are made from the trials that have finished.

    Args:
        job: The job's name.
    """
    return as_result(jobs.cancel(jobs.find_job(job), lambda summary: None))


def resume(
    job: str, progress: bool = True, *, more_time: str | float | None = None, more_trials: int | None = None
) -> SearchResult:
    """Go on with a job that was interrupted or cancelled, or give a finished one more, to its end.

    Args:
        job: The job's name.
        progress: Whether to show the progress and the leaderboard on stderr.
        more_time: Search on for so much longer: "10m", or a number of seconds.
        more_trials: Search on for so many more trials.

    Raises:
        SearchFailedError: The search ended without a model.
    """
    return follow_to_picks(
        lambda watch: jobs.resume(jobs.find_job(job), time.time(), watch, None, more_time, more_trials), progress
    )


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


def evaluate(
    models: "ModelReference | Sequence[ModelReference]",
    data: "TableSource",
    *,
    by: str | Sequence[str] = (),
    metric: str | Callable[..., float] | None = None,
    cost_ratio: float | None = None,
    positive: object = None,
) -> "Evaluation":
    """Score models on labelled data, and compare the later ones with the first, as `treetune evaluate` does.

    Args:
        models: One or several, each as for `load`, or a `Predictor`, or a fitted estimator.
        data: Labelled rows or images that no model has seen.
        by: Columns whose slices are scored too.
        metric: What the errors are of. Default: that of the first model's search.
        cost_ratio: A missed positive costs so many false alarms.
        positive: Of two classes, the one that F1 and the cost are about. Default: the first model's.

    Returns:
        An object with the fields of `--json`, with `scores()` as a DataFrame and `as_html()` as a page.

    Raises:
        InputError: The data or a setting is at fault, or the models predict different things.
    """
    from treetune.search.control.evaluating import evaluate_models

    references = models if isinstance(models, list | tuple) else [models]
    evaluation = evaluate_models(references, data, [by] if isinstance(by, str) else by, metric, cost_ratio, positive)
    for warning in evaluation.warnings:
        warnings.warn(warning, stacklevel=2)
    return evaluation


def predict_on_cluster(
    model: "ModelReference",
    data: str | Path,
    out: str | Path,
    *,
    address: str | None = None,
    inference: str | None = None,
    dialect: "Dialect | None" = None,
    on_progress: Callable[[float], None] = lambda share: None,
    keep: Sequence[str] = (),
    threshold: float | None = None,
    reasons: int = 0,
    interval: float | None = None,
    unfamiliar: bool = False,
    heads: bool = False,
) -> "BulkAnswers":
    """Score Parquet files or images on all of a cluster's workers, and write the answers as Parquet.

    Args:
        model: As for `load`, or a `Predictor` or a fitted estimator.
        data: A Parquet file, a folder of them or a folder of images, by a URI or a path that all nodes share.
        out: A new or empty folder, likewise. Its files, in the order of their names, have the rows in their order.
        address: Ray's Jobs API, in place of the known cluster's.
        inference: Another way to answer than the one that the search scored.
        dialect: How the table's cells are written.
        on_progress: Hears what share of the data is done.
        keep: Columns of a table to put first, untouched.
        threshold: Label a row as the positive class from this probability on.
        reasons: Add so many of each row's columns, ranked by their effect on its answer.
        interval: Add `lower` and `upper`, between which this share of a regression's true values lie.
        unfamiliar: Add a column that names each row's new categories and values outside training's range.
        heads: Add each head's own answer.

    Returns:
        An object with `folder`, `n_rows` and `n_workers`.

    Raises:
        InputError: The data cannot be read or lacks a column, or a node cannot reach a folder.
        ClusterError: A part of the cluster cannot be reached, or failed.
    """
    from treetune.inputs.dialect import Dialect
    from treetune.models.answers.extras import Extras
    from treetune.search.cluster.bulk.client import score_on_cluster
    from treetune.search.cluster.bulk.order import Output, ScoringOrder
    from treetune.search.cluster.bulk.places import Place
    from treetune.search.control.references import find_model

    extras = Extras(keep, threshold, reasons, interval, unfamiliar, heads)
    order = ScoringOrder(Place.named(data), Output(Place.named(out)), dialect or Dialect(), inference, extras)
    return score_on_cluster(find_model(model).saved, order, address, on_progress)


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
    pick: "ModelReference",
    name: str,
    alias: str = "champion",
    *,
    data: "TableSource | None" = None,
    force: bool = False,
    dry_run: bool = False,
) -> "Promotion":
    """Register a model as a version in MLflow's registry, and point an alias at it.

    It must be compatible with the version that has the alias, and no worse. A model that is no better than guessing is
    promoted with a warning.

    Args:
        pick: As for `load`, or a `Predictor`, or a fitted estimator.
        name: The registered model's name.
        alias: The alias to move.
        data: Labelled rows to compare the two on. Default: the validation rows that both jobs shared.
        force: Promote it even if it is worse, or does not fit the callers.
        dry_run: Only compare, and say what would happen.

    Returns:
        An object with `name`, `version`, `alias`, `previous` (the version that had it), `comparison`, `difference`,
        `warning`, `is_dry_run` and `model_uri`.

    Raises:
        InputError: It is worse, or cannot be compared.
        ReplayError: The logged model does not answer as it did in the search.
    """
    from treetune.search.control.promoting import promote_model

    promotion = promote_model(pick, name, alias, data, force, dry_run)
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
    frames = _take_frames(settings)
    return make_spec(settings, config), frames


def _take_frames(settings: dict[str, Any]) -> Frames:
    """Take the data that is in memory out of the settings."""
    return {key: settings.pop(key) for key in DATA_KEYS if not isinstance(settings.get(key), str | Path | None)}
