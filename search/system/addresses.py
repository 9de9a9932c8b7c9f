"""Where a cluster's parts are, and the secrets that open them: from the environment, else from a file."""

import os
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import yaml

from treetune.inputs.errors import InputError, unknown_name
from treetune.search.system.redaction import without_credentials
from treetune.search.system.workspace import treetune_home

FILE_VARIABLE = "TREETUNE_CLUSTER"
VARIABLES = {
    "ray": "TREETUNE_RAY_ADDRESS",
    "redis": "TREETUNE_REDIS_URL",
    "mlflow": "MLFLOW_TRACKING_URI",
    "ray_token": "RAY_AUTH_TOKEN",
    "redis_password": "TREETUNE_REDIS_PASSWORD",
    "mlflow_username": "MLFLOW_TRACKING_USERNAME",
    "mlflow_password": "MLFLOW_TRACKING_PASSWORD",
}
_FLAGS = {"ray": "--address", "redis": "--redis", "mlflow": "--mlflow"}
_SCHEMES = {"ray": ("http", "https"), "redis": ("redis", "rediss", "unix"), "mlflow": ("http", "https")}


@dataclass(frozen=True)
class Cluster:
    """What is not known is empty."""

    ray: str = ""
    """The Jobs API, which is at the dashboard's address."""
    redis: str = ""
    mlflow: str = ""
    ray_nodes: str = ""
    """The HOST:PORT that workers join."""
    ray_token: str = field(default="", repr=False)
    redis_password: str = field(default="", repr=False)
    mlflow_username: str = ""
    mlflow_password: str = field(default="", repr=False)

    def require(self, *parts: str) -> "Cluster":
        for part in parts:
            address, schemes = getattr(self, part), _SCHEMES[part]
            if not address:
                raise InputError(
                    f"No cluster is known: its {part} address is missing. Start one with 'treetune cluster up', "
                    f"or give {_FLAGS[part]}, {VARIABLES[part]} or --cluster FILE."
                )
            if urlsplit(address).scheme not in schemes:
                raise InputError(
                    f"A cluster's {part} address starts with {schemes[0]}://, unlike {without_credentials(address)}. "
                    f"Check {_FLAGS[part]} and {VARIABLES[part]}."
                )
        return self

    def as_environment(self) -> dict[str, str]:
        return {variable: value for name, variable in VARIABLES.items() if (value := getattr(self, name))}

    def as_yaml(self) -> str:
        return yaml.safe_dump({name: value for name, value in asdict(self).items() if value}, sort_keys=False)


def is_jobs_api(address: str) -> bool:
    """Otherwise it is the address at which a node joins Ray."""
    return urlsplit(address).scheme in _SCHEMES["ray"]


def default_cluster_file() -> Path:
    return treetune_home() / "cluster.yaml"


def current_cluster(ray: str | None = None) -> Cluster:
    named = os.environ.get(FILE_VARIABLE)
    path = Path(named).expanduser() if named else default_cluster_file()
    filed = asdict(read_cluster_file(path)) if named or path.exists() else {}
    given = {name: value for name, variable in VARIABLES.items() if (value := os.environ.get(variable))}
    given |= {"ray": ray} if ray else {}
    for part in _FLAGS:
        if part in given and filed.get(part) and given[part].rstrip("/") != filed[part].rstrip("/"):
            # The file's secrets are for its own servers.
            filed = {name: value for name, value in filed.items() if not name.startswith(part)}
    cluster = Cluster(**filed | given)
    if password := urlsplit(cluster.redis).password:
        cluster = replace(cluster, redis=cluster.redis.replace(f":{password}@", "@"), redis_password=unquote(password))
    return replace(cluster, ray_token=cluster.ray_token or _token_from_rays_file())


def read_cluster_file(path: Path) -> Cluster:
    try:
        settings = yaml.load(path.read_bytes(), Loader=yaml.BaseLoader) or {}
    except OSError as error:
        raise InputError(f"The cluster file {path} cannot be read: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError):  # the parser's message would quote a line, and so a secret
        raise InputError(f"The cluster file {path} is not valid YAML.") from None
    if not isinstance(settings, dict) or not all(isinstance(value, str) for value in settings.values()):
        raise InputError(f"The cluster file {path} must hold lines such as 'ray: http://head:8265'.")
    known = [known.name for known in fields(Cluster)]
    for name in settings:
        if name not in known:
            raise unknown_name(f"setting in {path} called", name, known)
    return Cluster(**settings)


def _token_from_rays_file() -> str:
    if os.environ.get("RAY_AUTH_MODE") == "disabled":  # such a Ray turns down a request that has one
        return ""
    try:
        return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser().read_text().strip()
    except OSError:
        return ""
