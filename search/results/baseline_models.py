"""The plain models that a search is compared with, each bounded in its cost."""

import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.inputs.preparing.relevance import group_sums, target_matrix
from treetune.inputs.problem import Problem
from treetune.models.metrics import Array

Predict = Callable[[Array], Array]
Fitter = Callable[[Dataset, Array], list[Predict]]
"""Fits to some rows, and gives one model or several sizes of it."""

CART_LEAVES = (2, 4, 8, 16, 32)
_MAX_VALUES = {"table": 2_000_000, "image": 5_000_000}
_ROWS_A_WEIGHT = 20  # with fewer, a weak penalty overfits, and stronger ones are tried too
_PENALTIES = (1.0, 30.0, 1000.0)
_PIXELS_A_SIDE = 32
_MAX_ONE_HOT = 50
_TREE_COLUMNS = 100
_TREE_VALUES = 600_000
_PRIOR_ROWS = 10
_BOOSTED_TREES_A_MINUTE = 500
_MOST_BOOSTED_MINUTES = 10
_LEAST_ROUNDS = 8


class TooCostlyError(Exception):
    pass


def fitters_for(problem: Problem, budget_seconds: float) -> Mapping[str, Fitter]:
    fitters: dict[str, Fitter] = {"constant": _fit_constant, "linear": _fit_linear}
    if problem.input_kind == "table":  # nobody would put a threshold on single pixels
        n_trees = _BOOSTED_TREES_A_MINUTE * min(max(budget_seconds / 60, 1), _MOST_BOOSTED_MINUTES)
        fitters |= {"cart": _fit_cart, "boosted": partial(_fit_boosted, n_trees=n_trees)}
    return fitters


def _fit_constant(dataset: Dataset, rows: Array) -> list[Predict]:
    y, problem = dataset.examples.y[rows], dataset.problem
    answer = y.mean(axis=0) if problem.task == "regression" else np.bincount(y, minlength=problem.n_outputs) / len(y)
    return [lambda x: np.tile(answer, (len(x), 1))]


def _fit_linear(dataset: Dataset, rows: Array) -> list[Predict]:
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline

    x, y, problem = dataset.examples.x, dataset.examples.y, dataset.problem
    rows = _sample(rows, _MAX_VALUES[problem.input_kind] // _flat(x[:1]).size)
    is_regression = problem.task == "regression"
    if not is_regression and len(np.unique(y[rows])) < 2:
        return _fit_constant(dataset, rows)
    is_wide = len(rows) < _ROWS_A_WEIGHT * len(problem.features)

    def fit(penalty: float) -> Predict:
        model = Ridge(penalty) if is_regression else LogisticRegression(C=1 / penalty, tol=1e-3)
        pipeline = _quietly(make_pipeline(_features(problem), model).fit, _flat(x[rows]), y[rows])
        return lambda inputs: _outputs([pipeline], _flat(inputs), problem)

    return [fit(penalty) for penalty in (_PENALTIES if is_wide else _PENALTIES[:1])]


def _fit_cart(dataset: Dataset, rows: Array) -> list[Predict]:
    """One tree is grown best split first, so each smaller one is its first nodes."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    encode, x, y = _tree_inputs(dataset, rows)
    is_regression = dataset.problem.task == "regression"
    kind = DecisionTreeRegressor if is_regression else partial(DecisionTreeClassifier, criterion="log_loss")
    model = kind(max_leaf_nodes=CART_LEAVES[-1], min_samples_leaf=5, random_state=0)
    _quietly(model.fit, x, target_matrix(y) if is_regression else y)
    targets = y if is_regression else np.eye(dataset.problem.n_outputs, dtype=np.float32)[y]
    reached = model.decision_path(x).T
    # One imagined row of the overall mean keeps a pure leaf's log loss finite.
    answers = (reached @ targets + targets.mean(axis=0)) / (np.asarray(reached.sum(axis=1)) + 1)

    def predict(n_leaves: int, inputs: Array) -> Array:
        paths = model.decision_path(encode(inputs))[:, : 2 * n_leaves - 1]
        return np.asarray(answers[np.maximum.reduceat(paths.indices, paths.indptr[:-1])], dtype=np.float64)

    return [partial(predict, n_leaves) for n_leaves in CART_LEAVES]


def _fit_boosted(dataset: Dataset, rows: Array, n_trees: float) -> list[Predict]:
    """`n_trees` is for all folds and outputs together. With fewer rounds, each takes a longer step."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    problem = dataset.problem
    is_regression = problem.task == "regression"
    trees_a_round = 1 if not is_regression and problem.n_outputs == 2 else problem.n_outputs
    rounds = min(int(n_trees / dataset.n_folds / trees_a_round), 1000)
    if _LEAST_ROUNDS * dataset.n_folds * trees_a_round > 2 * n_trees:
        raise TooCostlyError(f"a tree a round for each of {problem.n_outputs} outputs would take the trials' time")
    encode, x, y = _tree_inputs(dataset, rows)
    if not is_regression and len(np.unique(y)) < 2:
        return _fit_constant(dataset, rows)
    rounds = max(rounds, _LEAST_ROUNDS)
    # Its own split for stopping early is stratified, and needs a row of each class on either side.
    can_stop = len(y) >= 100 and (is_regression or np.unique(y, return_counts=True)[1].min() >= 10)
    settings = {
        "max_iter": rounds if can_stop else min(rounds, 50),
        "learning_rate": float(np.clip(12 / rounds, 0.1, 0.5)),
        "l2_regularization": 1.0,
        "min_samples_leaf": int(np.clip(len(y) // 20, 2, 20)),
        "early_stopping": bool(can_stop),
        "random_state": 0,
    }
    if is_regression:
        models = [_quietly(HistGradientBoostingRegressor(**settings).fit, x, column) for column in y.T]
    else:
        models = [_quietly(HistGradientBoostingClassifier(**settings).fit, x, y)]
    return [lambda inputs: _outputs(models, encode(inputs), problem)]


def _tree_inputs(dataset: Dataset, rows: Array) -> tuple[Predict, Array, Array]:
    """An encoding with categories in the order of their effect; and a bounded sample, encoded, with its targets."""
    features = dataset.problem.features
    columns = sorted(sorted(range(len(features)), key=lambda place: -features[place].relevance)[:_TREE_COLUMNS])
    rows = _sample(rows, _TREE_VALUES // len(columns))
    x, y = dataset.examples.x[rows[:, None], columns], dataset.examples.y[rows]
    targets, effects = target_matrix(y), {}

    def slots(codes: Array) -> Array:
        return np.asarray(np.nan_to_num(codes, nan=-2).astype(np.intp) + 2)  # missing, new, then the categories

    for place, column in enumerate(columns):
        if n_categories := features[column].n_categories:
            counts = np.bincount(slots(x[:, place]), minlength=n_categories + 2)[:, None]
            means = group_sums(slots(x[:, place]), targets, len(counts)) / (counts + _PRIOR_ROWS)
            effects[place] = means @ np.linalg.svd(means * np.sqrt(counts), full_matrices=False)[2][0]
    is_empty = np.isnan(x).all(axis=0)

    def ordered(chosen: Array) -> Array:
        chosen[:, is_empty] = 0
        for place, effect in effects.items():
            chosen[:, place] = effect[slots(chosen[:, place])]
        return chosen

    return lambda inputs: ordered(np.ascontiguousarray(inputs[:, columns])), ordered(x), y


def _sample(rows: Array, most: int) -> Array:
    return np.random.default_rng(0).permutation(rows)[: max(most, 1000)]


def _quietly(work: Callable[..., Any], *arguments: Array) -> Any:
    with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):  # the cores are the trials'
        return work(*arguments)


@cache
def _thread_pools() -> Any:
    """Finding them takes longer than many a fit."""
    import sklearn.linear_model  # noqa: F401  (it loads the libraries that are to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _outputs(models: list[Any], inputs: Array, problem: Problem) -> Array:
    """[N, outputs], from one estimator or one for each target."""
    if problem.task == "regression":
        return np.column_stack([_quietly(model.predict, inputs) for model in models])
    probabilities = np.zeros((len(inputs), problem.n_outputs))
    probabilities[:, models[0].classes_] = _quietly(models[0].predict_proba, inputs)
    return probabilities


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
