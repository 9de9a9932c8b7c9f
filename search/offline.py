"""Switches for the defaults of Ray and MLflow that contact other hosts. Set them before either is imported."""

import os

MLFLOW_SWITCHES = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
RAY_SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",  # a head posts one report even when they are disabled
    # Whatever its name, this keeps Ray on loopback and from finding its address by way of a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_GRAFANA_HOST": "DISABLED",
}


def keep_mlflow_offline() -> None:
    os.environ.update(MLFLOW_SWITCHES)


def offline_environment() -> dict[str, str]:
    """For a child process that runs Ray or MLflow."""
    return {**os.environ, **MLFLOW_SWITCHES, **RAY_SWITCHES}
