"""What the report calls each metric."""

from treetune.models.metrics import get_metric

_WORDS = {"log_loss": "log loss", "rmse": "RMSE", "mse": "MSE", "mae": "MAE", "r2": "R²", "f1": "F1", "roc_auc": "AUC"}


def error_name(metric: str) -> str:
    """Name the error that `metric` gives, in which lower is always better."""
    words = _WORDS.get(metric, metric.replace("_", " "))
    return f"error (1 - {words})" if get_metric(metric).higher_is_better else words
