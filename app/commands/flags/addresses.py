"""The options that name a cluster's parts."""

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
    """Let the flags overrule the environment and the cluster file in this process, and return `--address`."""
    from treetune.search.system.addresses import AddressFlags, is_jobs_api, use_flags

    if any(url and urlsplit(url).password for url in (address, redis, mlflow)):
        raise InputError(
            "Other users can read a command line, so an address there must hold no password. "
            "Put secrets in the environment, or in the file of --cluster."
        )
    jobs_api = address if address and is_jobs_api(address) else None
    use_flags(AddressFlags(ray=jobs_api, redis=redis, mlflow=mlflow, file=cluster and cluster.absolute()))
    return address
