"""Starting, checking and stopping a cluster."""

import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from treetune.commands.flags.addresses import address_options
from treetune.commands.flags.options import taking

if TYPE_CHECKING:
    from treetune.search.cluster.health import Finding

Cpus = Annotated[int | None, Option(metavar="N", min=0, help="Cores for trials. Default: all.")]
Gpus = Annotated[int | None, Option(metavar="N", min=0, help="Default: all that are found.")]

app = typer.Typer(help="Start, join, check and stop a cluster.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def up(
    host: Annotated[
        str | None, Option(metavar="IP", help="Open it to other machines at this address. Default: loopback.")
    ] = None,
    cpus: Cpus = None,
    gpus: Gpus = None,
) -> None:
    """Start a Ray head, an MLflow server and Redis, and make them the default for later commands."""
    from treetune.search.cluster import lifecycle
    from treetune.search.cluster.parts import NodeSize
    from treetune.search.system.addresses import PARTS, VARIABLES, current_cluster, default_cluster_file

    print("Starting Redis, MLflow and Ray...", file=sys.stderr)
    cluster = lifecycle.up(host, NodeSize(cpus, gpus))
    print(f"Ray     {cluster.ray}\nMLflow  {cluster.mlflow}\nRedis   {cluster.redis}")
    print(f"The addresses and their secrets are in {default_cluster_file()}.")
    if host:
        print(f"Copy that file to another machine, and there: treetune cluster join {cluster.ray_nodes} --cluster FILE")
    else:
        print(f"To add a worker: treetune cluster join {cluster.ray_nodes}")
    for part in PARTS:
        if getattr(current_cluster(), part) != getattr(cluster, part):
            print(f"Warning: the environment names another {part}. Unset {VARIABLES[part]}.", file=sys.stderr)


@app.command()
def join(
    address: Annotated[str | None, Argument(metavar="ADDRESS", help="HOST:PORT, as 'cluster up' printed it.")] = None,
    host: Annotated[str | None, Option(metavar="IP", help="Default: the one that reaches the head.")] = None,
    cpus: Cpus = None,
    gpus: Gpus = None,
    cluster: Annotated[Path | None, Option(metavar="FILE", help="The head's cluster.yaml, for its token.")] = None,
) -> None:
    """Add this machine to a cluster as a worker."""
    from treetune.search.cluster import lifecycle
    from treetune.search.cluster.parts import NodeSize

    address_options(cluster=cluster)
    name = lifecycle.join(address, host, NodeSize(cpus, gpus))
    print(f"Joined as {name}. 'treetune cluster down' here stops it.")


@app.command()
@taking(ray=address_options)
def status() -> None:
    """Show the cluster's parts and nodes."""
    from treetune.search.cluster.health import cluster_findings, daemon_findings
    from treetune.search.system.addresses import current_cluster

    cluster = current_cluster()
    is_known = cluster.ray or cluster.redis
    started_here = list(daemon_findings())
    if not is_known and not started_here:
        print("No cluster is up. Start one with 'treetune cluster up'.")
        raise typer.Exit(1)
    of_the_parts = cluster_findings(cluster) if is_known else []
    _report(chain(of_the_parts, started_here))


@app.command()
def down() -> None:
    """Stop what 'up' and 'join' started here. Jobs, runs and models stay on disk for the next 'up'."""
    from treetune.search.cluster import lifecycle

    names = lifecycle.down()
    print(f"Stopped {', '.join(names)}." if names else "Nothing was started here.")


@taking(ray=address_options)
def doctor() -> None:
    """Check this machine and each part of the cluster, try each family on each kind of worker, and say what to do."""
    from treetune.search.cluster import health
    from treetune.search.system.addresses import current_cluster

    cluster = current_cluster()
    check = health.cluster_findings if cluster.ray or cluster.redis else health.findings_without_a_cluster
    _report(chain(health.machine_findings(), check(cluster), health.trial_findings(cluster)))


def _report(findings: Iterable["Finding"]) -> None:
    """Print each finding as it comes, and exit with status 1 if any has failed."""
    from treetune.display import printable

    has_failed = False
    for finding in findings:
        print(f"{finding.verdict:8}{finding.part:10}{printable(finding.text)}", flush=True)
        has_failed |= finding.verdict == "failed"
    raise typer.Exit(int(has_failed))
