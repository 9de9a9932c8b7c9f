"""Putting models into MLflow's registry, and browsing it."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from treetune.commands.common import complain
from treetune.commands.flags.options import taking
from treetune.commands.flags.settings import dialect_options, with_dialect

Alias = Annotated[str, Option(help="The alias to move.")]


@taking(dialect=dialect_options)
def promote(
    pick: Annotated[str, Argument(metavar="MODEL", help="JOB, JOB:PICK, JOB:TRIAL, an MLflow URI or a folder.")],
    name: Annotated[str, Option("--as", metavar="NAME", help="The registered model's name.")],
    dialect: dict[str, Any],
    alias: Alias = "champion",
    data: Annotated[str | None, Option(metavar="FILE", help="Labelled data to compare with the champion on.")] = None,
    force: Annotated[bool, Option("--force", help="Even if it is worse, or does not fit the callers.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would happen.")] = False,
) -> None:
    """Check a model against the version that it would replace, and register it in MLflow's model registry."""
    from treetune.display import printable
    from treetune.display.progress import showing_reading
    from treetune.search.control.promoting import promote_model

    labelled = None if data is None else with_dialect(data, dialect)
    with showing_reading():
        promotion = promote_model(pick, name, alias, labelled, force, dry_run)
    if promotion.warning:
        complain(promotion.warning, "Warning")
    print(f"{pick} {'would be' if dry_run else 'is'} version {promotion.version} of {name}, at {promotion.model_uri}")
    if promotion.comparison:
        replaces = "would replace" if dry_run else "replaces"
        print(printable(f"It {replaces} version {promotion.previous}: {promotion.comparison}."))
    if dry_run:
        print("This was a dry run, so nothing has changed.")


def rollback(name: Annotated[str, Argument(metavar="NAME")], alias: Alias = "champion") -> None:
    """Give the alias back to the version that had it before."""
    from treetune import api

    restored = api.rollback(name, alias)
    print(f"{restored.model_uri} is version {restored.version} again")


def ui(
    job: Annotated[str | None, Argument(metavar="[JOB]", help="Default: all jobs of the experiment.")] = None,
    port: Annotated[int | None, Option(metavar="N", help="Default: 5000, or any free one.")] = None,
    experiment: Annotated[
        str | None, Option(metavar="NAME", help="Default: that of this machine's latest job.")
    ] = None,
) -> None:
    """Browse the trials and models in MLflow, by a link that opens on the runs with the least error."""
    from treetune.search.control.jobs import find_job, local_jobs
    from treetune.search.system.redaction import without_credentials
    from treetune.search.tracking.browsing.runs_view import store_runs_view
    from treetune.search.tracking.browsing.ui_server import serve_ui
    from treetune.search.tracking.client import EXPERIMENT, default_experiment, is_database, open_client, tracking_uri

    record = None if job is None else find_job(job).store.read_record()
    records = [record] if record else [each.store.read_record() for each in local_jobs()]
    latest = max(records, key=lambda each: each.started, default=None)
    if record or experiment is None:
        experiment = (latest.spec.experiment or EXPERIMENT) if latest else default_experiment()
    is_elsewhere = record is not None and record.tracking_uri != without_credentials(tracking_uri())
    uri = record.tracking_uri if record and is_elsewhere else tracking_uri()
    view = store_runs_view(open_client(uri), experiment, record)
    if not is_database(uri):
        print(f"MLflow is already served at {without_credentials(uri).rstrip('/')}{view}")
        return
    print("Starting MLflow...", file=sys.stderr)
    try:
        with serve_ui(uri, port) as (address, server):
            print(f"MLflow is at {address}{view} (Ctrl-C stops it)", flush=True)
            raise typer.Exit(1 if server.wait() else 0)
    except KeyboardInterrupt:
        return
