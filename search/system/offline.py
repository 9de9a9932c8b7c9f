"""Switches for the defaults of Ray and MLflow that contact other hosts. Set them before either is imported."""

import os
import site
from pathlib import Path

from treetune.search.system.variables import FILE_VARIABLE, VARIABLES
from treetune.workers.process import USER_HOME_VARIABLE

MLFLOW_SWITCHES = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
RAY_SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",  # a head posts one report even when they are disabled
    # Whatever its name, this keeps Ray on loopback and from finding its address by way of a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_GRAFANA_HOST": "DISABLED",
    "RAY_DATA_USAGE_DISABLED": "1",  # it would also poll a Prometheus
}

LIGHTER_MLFLOW_SERVER = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}
# For a coordinator, whose tracker does the retrying.
IMPATIENT_MLFLOW = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def keep_mlflow_offline() -> None:
    """Switch off MLflow's telemetry and model catalog in this process."""
    os.environ.update(MLFLOW_SWITCHES)


def private_home_for_ray(scratch: Path) -> Path:
    """Make the `HOME` for Ray's daemons. Workers inherit it, and find their way back to the user's."""
    home = scratch / "home"
    home.mkdir(parents=True, exist_ok=True)
    # Ray's dashboard asks the clouds' metadata addresses where it runs, unless this file exists.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["PYTHONUSERBASE"] = site.getuserbase()  # packages installed with --user are found through HOME
    os.environ[USER_HOME_VARIABLE] = str(Path.home())
    return home


def offline_environment() -> dict[str, str]:
    """Return the environment for a child that runs Ray or MLflow, without a cluster's addresses and secrets."""
    withheld = {*VARIABLES.values(), FILE_VARIABLE}
    inherited = {name: value for name, value in os.environ.items() if name not in withheld}
    return inherited | MLFLOW_SWITCHES | RAY_SWITCHES
