"""The environment variables in which a user may name a cluster. treetune reads them, and never writes a secret."""

FILE_VARIABLE = "TREETUNE_CLUSTER"
# By the setting's name in a cluster file.
VARIABLES = {
    "ray": "TREETUNE_RAY_ADDRESS",
    "redis": "TREETUNE_REDIS_URL",
    "mlflow": "MLFLOW_TRACKING_URI",
    "mlflow_artifacts": "TREETUNE_MLFLOW_ARTIFACTS",
    "mlflow_registry": "MLFLOW_REGISTRY_URI",
    "ray_token": "RAY_AUTH_TOKEN",
    "redis_password": "TREETUNE_REDIS_PASSWORD",
    "mlflow_username": "MLFLOW_TRACKING_USERNAME",
    "mlflow_password": "MLFLOW_TRACKING_PASSWORD",
    "mlflow_token": "MLFLOW_TRACKING_TOKEN",
}
SECRETS = ("ray_token", "redis_password", "mlflow_password", "mlflow_token")
