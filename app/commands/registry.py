"""Putting models into MLflow's registry, and browsing it."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option


def promote(
    pick: Annotated[str, Argument(metavar="JOB[:PICK]", help="PICK: best, single, small or a trial's number.")],
    name: Annotated[str, Option("--as", metavar="NAME", help="The registered model's name.")],
    alias: Annotated[str, Option(help="The alias to point at the new version.")] = "champion",
) -> None:
    """Register a pick in MLflow's model registry."""
    from treetune import api

    promotion = api.promote(pick, name, alias)
    print(f"{pick} is version {promotion.version} of {name}, at {promotion.model_uri}")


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
