"""A constant and a linear model on the search's own folds, to show what the trees are worth."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.inputs.problem import Problem
from treetune.models.metrics import Array

Predict = Callable[[Array], Array]

_MAX_VALUES = {"table": 2_000_000, "image": 5_000_000}
_PIXELS_A_SIDE = 32
_MAX_ONE_HOT = 50


@dataclass(frozen=True)
class Baseline:
    validation_predictions: Array
    predict: Predict
    """By the first fold's model, as for the `single` pick."""


def fit_baselines(dataset: Dataset, constant_only: bool = False) -> dict[str, Baseline]:
    fitters = {"constant": _fit_constant} if constant_only else {"constant": _fit_constant, "linear": _fit_linear}
    return {name: _cross_validate(dataset, fit) for name, fit in fitters.items()}


def _cross_validate(dataset: Dataset, fit: Callable[[Dataset, Array], Predict]) -> Baseline:
    models = [fit(dataset, dataset.training_rows(fold)) for fold in range(dataset.n_folds)]
    predictions = [model(dataset.examples.x[dataset.validation_rows(fold)]) for fold, model in enumerate(models)]
    return Baseline(np.concatenate(predictions), models[0])


def _fit_constant(dataset: Dataset, rows: Array) -> Predict:
    y, problem = dataset.examples.y[rows], dataset.problem
    answer = y.mean(axis=0) if problem.task == "regression" else np.bincount(y, minlength=problem.n_outputs) / len(y)
    return lambda x: np.tile(answer, (len(x), 1))


def _fit_linear(dataset: Dataset, rows: Array) -> Predict:
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from threadpoolctl import threadpool_limits

    x, y, problem = dataset.examples.x, dataset.examples.y, dataset.problem
    n_rows = max(_MAX_VALUES[problem.input_kind] // _flat(x[:1]).size, 1000)
    rows = np.random.default_rng(0).permutation(rows)[:n_rows]
    is_regression = problem.task == "regression"
    if not is_regression and len(np.unique(y[rows])) < 2:
        return _fit_constant(dataset, rows)
    pipeline = make_pipeline(_features(problem), Ridge() if is_regression else LogisticRegression(tol=1e-3))
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # the cores are the trials'
        pipeline.fit(_flat(x[rows]), y[rows])

    def predict(inputs: Array) -> Array:
        inputs = _flat(inputs)
        if is_regression:
            return np.asarray(pipeline.predict(inputs)).reshape(len(inputs), -1)
        probabilities = np.zeros((len(inputs), problem.n_outputs))
        probabilities[:, pipeline.classes_] = pipeline.predict_proba(inputs)
        return probabilities

    return predict


def _flat(x: Array) -> Array:
    if x.ndim == 2:
        return x.astype(np.float64)
    stride = -(-max(x.shape[1:3]) // _PIXELS_A_SIDE)
    return x[:, ::stride, ::stride].reshape(len(x), -1) / np.float32(255)


def _features(problem: Problem) -> Any:
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    if problem.image_shape:
        return StandardScaler(with_std=False)
    is_category = np.array([feature.n_categories > 0 for feature in problem.features])
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    return make_column_transformer(
        (make_pipeline(imputer, StandardScaler()), np.flatnonzero(~is_category)),
        (OneHotEncoder(handle_unknown="ignore", max_categories=_MAX_ONE_HOT), np.flatnonzero(is_category)),
    )
