"""The options that name a cluster's parts."""

import os
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from typer import Option

from treetune.inputs.errors import InputError


def address_options(
    address: Annotated[str | None, Option(metavar="URL", help="Ray's Jobs API, as http://HOST:8265.")] = None,
    redis: Annotated[str | None, Option(metavar="URL", help="The cluster's Redis, as redis://HOST:6379.")] = None,
    mlflow: Annotated[str | None, Option(metavar="URL", help="The MLflow server.")] = None,
    cluster: Annotated[Path | None, Option(metavar="FILE", help="A file of addresses and secrets.")] = None,
) -> str | None:
    """Flags overrule the environment, where everything below looks. Returns `--address`."""
    from treetune.search.system.addresses import FILE_VARIABLE, VARIABLES, is_jobs_api

    if cluster is not None:
        os.environ[FILE_VARIABLE] = str(cluster.absolute())
    for part, url in {"ray": address, "redis": redis, "mlflow": mlflow}.items():
        if url and urlsplit(url).password:
            raise InputError(
                "Other users can read a command line, so an address there must hold no password. "
                "Put secrets in the environment, or in the file of --cluster."
            )
        if url and (part != "ray" or is_jobs_api(url)):
            os.environ[VARIABLES[part]] = url
    return address
