"""A fair footing for the baselines of a regression: the scale that suits the metric, and the picks' floor."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from treetune.inputs.dataset import Dataset, Examples
from treetune.models.metrics import Array, Metric
from treetune.search.results.comparing.baseline_models import Fitter, Predict, fit_constant


def fit_for_metric(fit: Fitter, dataset: Dataset, rows: Array, metric: Metric) -> list[Predict]:
    """Fit a baseline to `rows`. Under RMSLE, and under MAPE if all targets are positive, it learns their logarithm."""
    if metric.task == "classification" or fit is fit_constant:  # which has its own answer for each metric
        return fit(dataset, rows)
    y = dataset.examples.y
    floor = np.where(dataset.problem.never_negative, 0.0, -np.inf)
    inverse: Callable[[Array], Array]
    if metric.aim == "log_mean":
        logs = np.log1p(y)
        inverse = np.expm1
    elif metric.aim == "relative_median" and y.min() > 0:
        logs = np.log(y)
        inverse = np.exp
    else:
        return [partial(_then, model, partial(np.maximum, floor)) for model in fit(dataset, rows)]

    def way_back(outputs: Array) -> Array:
        return np.asarray(inverse(outputs.clip(logs[rows].min(axis=0), logs[rows].max(axis=0))))

    on_logs = replace(dataset, examples=Examples(dataset.examples.x, logs))
    return [partial(_then, model, way_back) for model in fit(on_logs, rows)]


def _then(model: Predict, finish: Callable[[Array], Array], x: Array) -> Array:
    return finish(model(x))
