"""A login to MLflow, and the one server that may see it."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

from treetune.search.system.addresses import VARIABLES, Cluster

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Credentials(NamedTuple):
    """All that MLflow can make an Authorization header from, under MLflow's names. By default, nothing."""

    username: str | None = None
    password: str | None = None
    token: str | None = None
    aws_sigv4: bool = False
    auth: str | None = None
    """The name of a plugin."""


@dataclass(frozen=True)
class Login:
    """The login to a cluster's MLflow server. That of an empty cluster opens none."""

    cluster: Cluster = field(default_factory=Cluster)

    def is_for(self, url: str) -> bool:
        """Tell whether `url` is the address of the server or of its artifacts' server, or lies below it."""
        named = (self.cluster.mlflow, self.cluster.mlflow_artifacts)
        servers = [server for server in named if urlsplit(server).scheme in _DEFAULT_PORTS]
        return any(_normalized(url).startswith(_normalized(server)) for server in servers)

    def credentials_for(self, url: str, found: Credentials) -> Credentials:
        """Choose what a request to `url` carries.

        Args:
            url: Where the request goes.
            found: What MLflow would send by itself, from the environment and from `~/.mlflow/credentials`.
        """
        if not self.is_for(url):
            return Credentials()
        return found._replace(
            username=self._setting("mlflow_username", found.username),
            password=self._setting("mlflow_password", found.password),
            token=self._setting("mlflow_token", found.token),
        )

    def _setting(self, name: str, found: str | None) -> str | None:
        # The cluster has the environment's value if that is meant for this server.
        if found == os.environ.get(VARIABLES[name]):
            found = None
        return getattr(self.cluster, name) or found


def _normalized(url: str) -> str:
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(f":{_DEFAULT_PORTS.get(parts.scheme)}")
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}/"
