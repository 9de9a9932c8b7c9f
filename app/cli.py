"""The command line. Each command imports what it needs, so that --help answers at once."""

import json
import os
import signal
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer
from typer import Argument, Option

from treetune.inputs.errors import InputError

if TYPE_CHECKING:
    from treetune.inputs.tables import TableSource

_STARTED = time.time()

app = typer.Typer(
    help="Architecture search for neural trees.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Budget = Annotated[str | None, Option(metavar="TIME", help="Wall time for the command: 60s, 10m, 2h.")]
ModelName = Annotated[str, Argument(metavar="MODEL", help="JOB, JOB:PICK, models:/NAME@ALIAS or a folder.")]
Json = Annotated[bool, Option("--json", help="Print the result to stdout as one JSON object.")]
Name = Annotated[str | None, Option(metavar="JOB", help="The job's id. Default: made from the time.")]


@app.command()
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


@app.command()
def demo(budget: Budget = "40s", name: Name = None, as_json: Json = False) -> None:
    """Search on the breast cancer table that scikit-learn ships."""
    from sklearn.datasets import load_breast_cancer
    from sklearn.model_selection import train_test_split

    table = load_breast_cancer(as_frame=True)
    frame = table.data.assign(diagnosis=table.target_names[table.target])
    train, test = train_test_split(frame, test_size=0.2, stratify=table.target, random_state=0)
    name = name or f"demo-{time.strftime('%Y%m%d-%H%M%S')}"
    _search({"target": "diagnosis", "budget": budget, "name": name}, None, as_json, train, test)


@app.command()
def predict(
    model: ModelName,
    data: Annotated[str, Argument(metavar="DATA", help="A table; or an image, a folder of them or an .npz.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: stdout.")] = None,
    inference: Annotated[str | None, Option(metavar="NAME", help="Such as single_path or hard.")] = None,
    heads: Annotated[bool, Option("--heads", help="Add each head's own answer.")] = False,
) -> None:
    """Write a CSV line of predictions for each row or image."""
    from treetune.api import load
    from treetune.reports.csv_output import write_csv

    if out is not None and out.resolve() == Path(data).resolve():
        raise InputError(f"--out would overwrite the data in {out}. Choose another file.")
    predictor = load(model)
    with warnings.catch_warnings(record=True) as caught:
        predictions = predictor.predict_heads(data) if heads else predictor.predict_frame(data, inference)
    for warning in caught:
        _complain(warning.message, "Warning")
    if out is None:
        write_csv(predictions, sys.stdout)
        return
    with _writing(out) as file:
        write_csv(predictions, file)


@app.command()
def explain(
    model: ModelName,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="An image, or a folder or .npz of them.")] = None,
    row: Annotated[int, Option(metavar="N", help="Which image of DATA, counted from 0.")] = 0,
    out: Annotated[Path | None, Option(metavar="PAGE.html", help="Also write a page with the pictures.")] = None,
    as_json: Json = False,
) -> None:
    """Show how a ProtoTree or a TreeNet decides: as a whole, or for one image."""
    from treetune.api import load
    from treetune.display import printable
    from treetune.reports import explanation_page, explanation_text

    if out is not None and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is an HTML page, so its name must end in .html, unlike {out}.")
    explanation = load(model).explain(data, row)
    print(
        json.dumps(explanation_text.as_json(explanation))
        if as_json
        else printable(explanation_text.as_text(explanation))
    )
    if out is None:
        print("Add --out PAGE.html to see it drawn, with its pictures.", file=sys.stderr)
        return
    page = explanation_page.as_html(explanation)
    with _writing(out) as file:
        file.write(page)


@app.command()
def promote(
    pick: Annotated[str, Argument(metavar="JOB[:PICK]", help="PICK: best, single, small or a trial's number.")],
    name: Annotated[str, Option("--as", metavar="NAME", help="The registered model's name.")],
    alias: Annotated[str, Option(help="The alias to point at the new version.")] = "champion",
) -> None:
    """Register a pick in MLflow's model registry."""
    from treetune import api

    promotion = api.promote(pick, name, alias)
    print(f"{pick} is version {promotion.version} of {name}, at {promotion.model_uri}")


@app.command()
def ui(
    port: Annotated[int | None, Option(metavar="N", help="Default: 5000, or any free one.")] = None,
) -> None:
    """Browse the trials and models in MLflow."""
    from treetune.search.tracking_store import is_database, tracking_uri, without_credentials
    from treetune.search.ui_server import serve_ui

    uri = tracking_uri()
    if not is_database(uri):
        print(f"MLflow is already served at {without_credentials(uri)}")
        return
    print("Starting MLflow...", file=sys.stderr)
    try:
        with serve_ui(uri, port) as (address, server):
            print(f"MLflow is at {address} (Ctrl-C stops it)", flush=True)
            raise typer.Exit(1 if server.wait() else 0)
    except KeyboardInterrupt:
        return


@contextmanager
def _writing(path: Path) -> Iterator[TextIO]:
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from error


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
        _complain(summary.error)
    raise typer.Exit(0 if summary.state == "finished" else 1)


def _complain(message: object, label: str = "Error") -> None:
    from treetune.display import printable

    print(f"{label}: {printable(str(message))}", file=sys.stderr)


def main() -> None:
    # Being told to end, or losing the terminal, cleans up as Ctrl-C does. A signal that is ignored stays so.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # MLflow's seven take minutes
    try:
        app()
    except InputError as error:
        _complain(error)
        sys.exit(2)
    except Exception as error:
        if not type(error).__module__.startswith(("mlflow", "sqlalchemy")):
            raise
        _complain(f"MLflow could not do that: {error}")
        sys.exit(1)
