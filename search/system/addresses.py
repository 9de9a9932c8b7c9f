"""Where a cluster's parts are, and the secrets that open them: from flags, else the environment, else a file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import yaml

from treetune.inputs.errors import InputError, unknown_name
from treetune.search.system.redaction import remember_secrets, without_credentials, without_password
from treetune.search.system.variables import FILE_VARIABLE as FILE_VARIABLE
from treetune.search.system.variables import SECRETS
from treetune.search.system.variables import VARIABLES as VARIABLES
from treetune.search.system.workspace import treetune_home

PARTS = ("ray", "redis", "mlflow")
CLUSTER_IS_DOWN = "This home's cluster is down. Its jobs and models are back after 'treetune cluster up'."
_FLAGS = {"ray": "--address", "redis": "--redis", "mlflow": "--mlflow"}
_SCHEMES = {"ray": ("http", "https"), "redis": ("redis", "rediss", "unix"), "mlflow": ("http", "https")}


@dataclass(frozen=True)
class Cluster:
    """The addresses and secrets of a cluster's parts. What is not known is empty.

    Each field's name starts with that of its part. Once a secret is in a `Cluster`, `redacted` blanks it.
    """

    ray: str = ""
    """The Jobs API, which is at the dashboard's address."""
    redis: str = ""
    mlflow: str = ""
    mlflow_artifacts: str = ""
    """A second server that holds MLflow's artifacts, behind the same login."""
    mlflow_registry: str = ""
    """Where models are registered, if not beside the runs."""
    ray_nodes: str = ""
    """The HOST:PORT that workers join."""
    ray_token: str = field(default="", repr=False)
    redis_password: str = field(default="", repr=False)
    mlflow_username: str = ""
    mlflow_password: str = field(default="", repr=False)
    mlflow_token: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        remember_secrets(getattr(self, name) for name in SECRETS)

    def require(self, *parts: str) -> "Cluster":
        """Return this cluster, or raise `InputError` if one of `parts` has no usable address."""
        for part in parts:
            address = getattr(self, part)
            schemes = _SCHEMES[part]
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

    def as_yaml(self) -> str:
        """Return the text of a cluster file, secrets included."""
        return yaml.safe_dump({name: value for name, value in asdict(self).items() if value}, sort_keys=False)


@dataclass(frozen=True)
class AddressFlags:
    """What a command line says about the cluster. It holds no secrets."""

    ray: str | None = None
    redis: str | None = None
    mlflow: str | None = None
    file: Path | None = None


_setting: AddressFlags | Cluster = AddressFlags()


def use_flags(flags: AddressFlags) -> None:
    """Let `flags` overrule the environment and the cluster file, in this process alone."""
    global _setting
    _setting = flags


def use_cluster(cluster: Cluster) -> None:
    """Make `cluster` the current one in this process alone, whatever the environment and the cluster file say."""
    global _setting
    _setting = cluster


def current_cluster(ray: str | None = None) -> Cluster:
    """Return the cluster that this process uses.

    Args:
        ray: An address of the Jobs API that overrules all others.
    """
    if isinstance(_setting, Cluster):
        sources = [asdict(_setting)]
    else:
        flags = {part: getattr(_setting, part) for part in PARTS}
        environment = {name: os.environ.get(variable) for name, variable in VARIABLES.items()}
        # An exported token or password also opens a Ray or a Redis that a flag names.
        exported = {name: environment[name] for name in ("ray_token", "redis_password")}
        sources = [_from_file(_setting.file), environment, flags | exported]
    sources[-1]["ray"] = ray or sources[-1]["ray"]
    cluster = _merged(sources)
    address = urlsplit(cluster.redis)
    redis_password = unquote(address.password or "") or dict(parse_qsl(address.query)).get("password")
    if redis_password:
        cluster = replace(cluster, redis=without_password(cluster.redis), redis_password=redis_password)
    return replace(cluster, ray_token=cluster.ray_token or _token_from_rays_file())


def is_jobs_api(address: str) -> bool:
    """Tell the address of Ray's Jobs API from that at which a node joins Ray."""
    return urlsplit(address).scheme in _SCHEMES["ray"]


def require_jobs_api(address: str) -> None:
    """Refuse an `--address` at which a node would join Ray, where a command needs the Jobs API."""
    if not is_jobs_api(address):
        raise InputError(f"--address is that of Ray's Jobs API, as in http://HOST:8265, unlike {address}.")


def default_cluster_file() -> Path:
    """Return the file that `cluster up` writes, and that is read when no other is named."""
    return treetune_home() / "cluster.yaml"


def own_cluster_file() -> Path:
    """Return the file of the cluster that was started from this home. It outlasts `cluster down`."""
    return treetune_home() / "cluster" / "addresses.yaml"


def is_own_cluster_down() -> bool:
    """Tell whether this home has had a cluster, and no cluster is in use now."""
    return own_cluster_file().exists() and not current_cluster().redis


def read_cluster_file(path: Path) -> Cluster:
    """Read a file of addresses and secrets, or raise an `InputError` that quotes none of its values."""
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


def _from_file(flagged: Path | None) -> dict[str, str]:
    named = flagged or os.environ.get(FILE_VARIABLE)
    path = Path(named).expanduser() if named else default_cluster_file()
    return asdict(read_cluster_file(path)) if named or (path.exists() and not _is_the_originals(path)) else {}


def _is_the_originals(default_file: Path) -> bool:
    """Tell whether this home is a copy of one whose cluster is up, and the file names that cluster."""
    from treetune.search.system.daemons import Daemons

    own_file = own_cluster_file()
    return (
        own_file.exists()
        and own_file.read_bytes() == default_file.read_bytes()
        and Daemons(own_file.parent).are_copied()
    )


def _merged(sources: Sequence[Mapping[str, str | None]]) -> Cluster:
    """Let each source overrule those before it. One that names a server keeps its secrets for that server."""
    settings: dict[str, str] = {}
    for part in PARTS:
        addresses = [(source.get(part) or "").rstrip("/") for source in sources]
        chosen = next(filter(None, reversed(addresses)), "")
        for source, address in zip(sources, addresses, strict=True):
            if address in ("", chosen):
                settings |= {name: value for name, value in source.items() if value and name.startswith(part)}
    return Cluster(**settings)


def _token_from_rays_file() -> str:
    if os.environ.get("RAY_AUTH_MODE") == "disabled":  # such a Ray turns down a request that has one
        return ""
    try:
        return Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser().read_text().strip()
    except OSError:
        return ""
