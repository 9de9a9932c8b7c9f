"""Putting models into MLflow's registry, and browsing it."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from treetune.commands.common import complain
from treetune.commands.options import taking
from treetune.commands.settings import dialect_options, with_dialect

Alias = Annotated[str, Option(help="The alias to move.")]


@taking(dialect=dialect_options)
def promote(
    pick: Annotated[str, Argument(metavar="JOB[:PICK]", help="PICK is a pick's name or a trial's number.")],
    name: Annotated[str, Option("--as", metavar="NAME", help="The registered model's name.")],
    dialect: dict[str, Any],
    alias: Alias = "champion",
    data: Annotated[str | None, Option(metavar="FILE", help="Labelled data to compare with the champion on.")] = None,
    force: Annotated[bool, Option("--force", help="Even if it is worse, or does not fit the callers.")] = False,
) -> None:
    """Check a pick, and register it in MLflow's model registry."""
    from treetune.search.control.references import find_pick
    from treetune.search.promotion import registry

    labelled = None if data is None else with_dialect(data, dialect)
    promotion = registry.promote(find_pick(pick), name, alias, labelled, force)
    if promotion.warning:
        complain(promotion.warning, "Warning")
    print(f"{pick} is version {promotion.version} of {name}, at {promotion.model_uri}")
    if promotion.comparison:
        print(f"It replaces version {promotion.previous}: {promotion.comparison}.")


def rollback(name: Annotated[str, Argument(metavar="NAME")], alias: Alias = "champion") -> None:
    """Give the alias back to the version that had it before."""
    from treetune import api

    restored = api.rollback(name, alias)
    print(f"{restored.model_uri} is version {restored.version} again")


def ui(
    port: Annotated[int | None, Option(metavar="N", help="Default: 5000, or any free one.")] = None,
) -> None:
    """Browse the trials and models in MLflow."""
    from treetune.search.system.redaction import without_credentials
    from treetune.search.tracking.client import is_database, tracking_uri
    from treetune.search.tracking.ui_server import serve_ui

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
