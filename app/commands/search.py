"""Starting a job."""

import json
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from treetune.commands.common import STARTED, Json, ModelName, complain
from treetune.commands.flags.addresses import address_options
from treetune.commands.flags.options import taking
from treetune.commands.flags.settings import JobOptions, dialect_options, job_options, refit_options
from treetune.search.job.spec import make_spec
from treetune.search.system.addresses import require_jobs_api

if TYPE_CHECKING:
    from treetune.search.job.records import JobSummary, Watcher


@taking(job=job_options, dialect=dialect_options, ray=address_options)
def search(job: JobOptions, dialect: dict[str, Any], ray: str | None, as_json: Json = False) -> None:
    """Search for the best neural tree, and log every trial to MLflow.

    It runs on this machine unless --address names a Ray: its Jobs API or, on one of its nodes, HOST:PORT or auto.
    """
    from treetune.search.control import starting

    spec = job.spec(dialect)
    show_to_the_end(lambda watch: starting.search(spec, {}, STARTED, watch, ray), as_json)


@taking(job=job_options, dialect=dialect_options, ray=address_options)
def submit(
    job: JobOptions,
    dialect: dict[str, Any],
    ray: str | None,
    wait: Annotated[bool, Option("--wait", help="Follow the job to its end. Ctrl-C leaves it running.")] = False,
    as_json: Json = False,
) -> None:
    """Send a search to a cluster, and print the job's id."""
    from treetune.display.progress import showing_reading
    from treetune.search.control import starting

    if ray:
        require_jobs_api(ray)
    with showing_reading():
        submitted = starting.submit(job.spec(dialect), {}, STARTED)
    hint = f"See 'treetune status {submitted.name}' and 'treetune logs {submitted.name} --follow'."
    if wait:
        try:
            show_to_the_end(submitted.wait, as_json)
        except KeyboardInterrupt:
            print(f"The job goes on. {hint}", file=sys.stderr)
            raise typer.Exit(1) from None
    summary = submitted.store.read_summary()
    for warning in summary.warnings:
        complain(warning, "Warning")
    print(f"Submitted. {hint}", file=sys.stderr)
    print(json.dumps(summary.as_dict()) if as_json else submitted.name)


@taking(settings=refit_options, dialect=dialect_options, ray=address_options)
def refit(
    model: ModelName,
    data: Annotated[str, Argument(metavar="DATA", help="The new training data, with the model's columns.")],
    settings: dict[str, Any],
    dialect: dict[str, Any],
    ray: str | None,
    keep_structure: Annotated[
        bool, Option("--keep-structure", help="Keep a tree's splits or a card's cuts, and fit only their values.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Train a model's architecture on new data, with no search, as a new job.

    It takes over the model's target, columns, metric and budget. It runs on this machine unless --address names a Ray.
    """
    from treetune.search.control import starting
    from treetune.search.control.references import find_model
    from treetune.search.control.refitting import refit_spec

    spec = refit_spec(find_model(model), {"data": data, **settings, **dialect}, keep_structure)
    show_to_the_end(lambda watch: starting.search(spec, {}, STARTED, watch, ray), as_json)


def demo(
    budget: Annotated[str, Option(metavar="TIME", help="Wall time for the command.")] = "40s",
    name: Annotated[str | None, Option(metavar="JOB", help="The job's id. Default: made from the time.")] = None,
    as_json: Json = False,
) -> None:
    """Search on the breast cancer table that scikit-learn ships."""
    from sklearn.datasets import load_breast_cancer
    from sklearn.model_selection import train_test_split

    from treetune.search.control import starting

    table = load_breast_cancer(as_frame=True)
    frame = table.data.assign(diagnosis=table.target_names[table.target])
    train, test = train_test_split(frame, test_size=0.2, stratify=table.target, random_state=0)
    spec = make_spec({"target": "diagnosis", "budget": budget, "name": name or time.strftime("demo-%Y%m%d-%H%M%S")})
    show_to_the_end(lambda watch: starting.search(spec, {"data": train, "test": test}, STARTED, watch), as_json)


def show_to_the_end(follow: Callable[["Watcher"], "JobSummary"], as_json: bool, good_end: str = "finished") -> None:
    """Show a job's progress and result, and exit.

    Args:
        follow: Passes each summary to the watcher that it is given, and returns the last.
        as_json: Whether to print the result to stdout too.
        good_end: A state that, like "finished", gives exit status 0.
    """
    from treetune.display import SearchDisplay

    with SearchDisplay() as display:
        summary = follow(display.update)
        display.finish(summary)
        display.suggest_commands(summary)
    if as_json:
        print(json.dumps(summary.as_dict()))
    if summary.error:
        complain(summary.error)
    raise typer.Exit(0 if summary.state in (good_end, "finished") and not summary.error else 1)
