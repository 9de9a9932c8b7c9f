"""Starting a job."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from treetune.commands.common import Json, complain
from treetune.inputs.errors import InputError

if TYPE_CHECKING:
    from treetune.inputs.tables import TableSource

_STARTED = time.time()

Budget = Annotated[str | None, Option(metavar="TIME", help="Wall time for the command: 60s, 10m, 2h.")]
Name = Annotated[str | None, Option(metavar="JOB", help="The job's id. Default: made from the time.")]


def search(
    data: Annotated[str | None, Argument(metavar="DATA", help="A table, a folder of CLASS/*.jpg, or an .npz.")] = None,
    target: Annotated[str | None, Option(metavar="COL[,COL]", help="The column or columns to predict.")] = None,
    task: Annotated[str | None, Option(help="classification or regression. Default: from the target.")] = None,
    test: Annotated[str | None, Option(metavar="DATA", help="Scored once, after the picks are made.")] = None,
    budget: Budget = None,
    trials: Annotated[int | None, Option(metavar="N", help="Stop after N trials. With neither: 60s.")] = None,
    families: Annotated[str | None, Option(metavar="A,B", help="Default: all that suit the data.")] = None,
    pins: Annotated[list[str] | None, Option("--set", metavar="FAMILY.PARAM=VALUE", help="Pin a parameter.")] = None,
    max_params: Annotated[int | None, Option(metavar="N", help="No pick has more parameters.")] = None,
    max_latency_ms: Annotated[float | None, Option(metavar="X", help="No pick is slower on one row.")] = None,
    readable: Annotated[bool, Option("--readable", help="Spend the whole budget on one hard tree.")] = False,
    metric: Annotated[str | None, Option(metavar="NAME", help="Default: log_loss, or rmse.")] = None,
    columns: Annotated[
        list[str] | None, Option("--column", metavar="COL=KIND", help="Read as number, category or ignored.")
    ] = None,
    image_size: Annotated[int | None, Option(metavar="PIXELS", help="Bring images to this square.")] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Cross-validation folds; 1 is one holdout.")] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Default: one for each core.")] = None,
    parallel_trials: Annotated[int | None, Option(metavar="N", help="Leave other workers to ANT's growth.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Default: 0.")] = None,
    name: Name = None,
    config: Annotated[Path | None, Option(metavar="JOB.yaml", help="A job file. Flags overrule it.")] = None,
    as_json: Json = False,
) -> None:
    """Search for the best neural tree, and log every trial to MLflow."""
    options = {
        "data": data,
        "target": target,
        "task": task,
        "test": test,
        "budget": budget,
        "trials": trials,
        "families": families,
        "set": dict(_assignment(pin, "--set", "FAMILY.PARAM=VALUE") for pin in pins or []),
        "max_params": max_params,
        "max_latency_ms": max_latency_ms,
        "readable": readable or None,
        "metric": metric,
        "columns": dict(_assignment(column, "--column", "COL=KIND") for column in columns or []),
        "image_size": image_size,
        "folds": folds,
        "parallel_trials": parallel_trials,
        "workers": workers,
        "seed": seed,
        "name": name,
    }
    _search(options, config, as_json)


def demo(budget: Budget = "40s", name: Name = None, as_json: Json = False) -> None:
    """Search on the breast cancer table that scikit-learn ships."""
    from sklearn.datasets import load_breast_cancer
    from sklearn.model_selection import train_test_split

    table = load_breast_cancer(as_frame=True)
    frame = table.data.assign(diagnosis=table.target_names[table.target])
    train, test = train_test_split(frame, test_size=0.2, stratify=table.target, random_state=0)
    name = name or f"demo-{time.strftime('%Y%m%d-%H%M%S')}"
    _search({"target": "diagnosis", "budget": budget, "name": name}, None, as_json, train, test)


def _assignment(text: str, flag: str, form: str) -> tuple[str, str]:
    key, equals, value = text.rpartition("=")
    if not equals:
        raise InputError(f"{flag} takes {form}, not {text!r}.")
    return key, value


def _search(
    options: dict[str, Any],
    job_file: Path | None,
    as_json: bool,
    data: "TableSource | None" = None,
    test: "TableSource | None" = None,
) -> None:
    from treetune.display import SearchDisplay
    from treetune.search.launch import search_locally
    from treetune.search.spec import make_spec

    spec = make_spec(options, job_file)
    with SearchDisplay(_STARTED) as display:
        summary = search_locally(spec, data, test, _STARTED, display.update)
        display.finish(summary)
        if summary.picks:
            display.suggest_commands(summary)
    if as_json:
        print(json.dumps(summary.as_dict()))
    if summary.error:
        complain(summary.error)
    raise typer.Exit(0 if summary.state == "finished" else 1)
