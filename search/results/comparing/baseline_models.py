"""The plain models that a search is compared with, each bounded in its cost.

scikit-learn is imported where it is used, so that a search starts without waiting for it.
"""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.inputs.preparing.relevance import target_matrix
from treetune.inputs.problem import Problem, Text
from treetune.models.metrics import Array
from treetune.models.tabular.category_order import category_effects

Predict = Callable[[Array], Array]
Fitter = Callable[[Dataset, Array], list[Predict]]
"""A function that fits a baseline to some rows, and returns one model or several sizes of it."""

CART_LEAVES = (2, 4, 8, 16, 32)
BASELINE_WORDS = {
    "boosted": "boosted trees",
    "cart": f"CART, ≤{CART_LEAVES[-1]} leaves",
    "linear": "linear model",
    "constant": "constant",
}
"""What a page calls each baseline."""
_MAX_VALUES = {"table": 2_000_000, "image": 5_000_000}
_ROWS_A_WEIGHT = 20  # with fewer, a weak penalty overfits, and stronger ones are tried too
_PENALTIES = (1.0, 30.0, 1000.0)
_PIXELS_A_SIDE = 32
_MAX_ONE_HOT = 50
_LINEAR_WORDS = 300
_TREE_COLUMNS = 100
_TREE_VALUES = 600_000
_CART_CLASS_VALUES = 20_000_000
_BOOSTED_TREES_A_MINUTE = 500
_MOST_BOOSTED_MINUTES = 10
_LEAST_ROUNDS = 8
_MOST_ROUNDS = 1000
_LEAST_SAMPLED_ROWS = 1000


class TooCostlyError(Exception):
    """A baseline would take time that the trials need."""


def fitters_for(problem: Problem, budget_seconds: float) -> Mapping[str, Fitter]:
    """Return the baselines that suit `problem` by name, the cheapest first. A longer budget buys more boosting."""
    fitters: dict[str, Fitter] = {"constant": fit_constant, "linear": _fit_linear}
    if problem.input_kind == "table":  # nobody would put a threshold on single pixels
        minutes = min(max(budget_seconds / 60, 1), _MOST_BOOSTED_MINUTES)
        fitters["cart"] = _fit_cart
        fitters["boosted"] = partial(_fit_boosted, n_trees=_BOOSTED_TREES_A_MINUTE * minutes)
    return fitters


def fit_constant(dataset: Dataset, rows: Array) -> list[Predict]:
    """Fit the answer that each metric rewards most, so that no model beats the guess just by aiming better."""
    every_y = dataset.examples.y
    y = every_y[rows]
    if dataset.problem.task == "regression":
        answers = [y.mean(axis=0), np.median(y, axis=0)]
        if every_y.min() >= 0:
            answers.append(np.expm1(np.log1p(y).mean(axis=0)))
        if every_y.all():
            answers.append(np.quantile(y, 0.5, axis=0, weights=1 / np.abs(y), method="inverted_cdf"))
    else:
        counts = np.bincount(y, minlength=dataset.problem.n_outputs)
        answers = [counts / len(y), (counts + 1) / (counts + 1).sum()]  # the second allows for classes not yet seen
    return [partial(_repeated, answer) for answer in answers]


def _repeated(answer: Array, x: Array) -> Array:
    return np.tile(answer, (len(x), 1))


def _fit_linear(dataset: Dataset, rows: Array) -> list[Predict]:
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline

    x = dataset.examples.x
    y = dataset.examples.y
    problem = dataset.problem
    rows = _sample(rows, _MAX_VALUES[problem.input_kind] // _flat(x[:1]).size)
    is_regression = problem.task == "regression"
    if not is_regression and len(np.unique(y[rows])) < 2:
        return fit_constant(dataset, rows)
    is_wide = len(rows) < _ROWS_A_WEIGHT * (len(problem.features) + sum(map(_n_linear_words, problem.texts)))
    penalties = _PENALTIES if is_wide else _PENALTIES[:1]

    def fit(penalty: float) -> Predict:
        model = Ridge(penalty) if is_regression else LogisticRegression(C=1 / penalty, tol=1e-3)
        pipeline = make_pipeline(_linear_preprocessing(problem), model)
        _quietly(pipeline.fit, _flat(x[rows]), y[rows])
        return lambda inputs: _outputs([pipeline], _flat(inputs), problem)

    return [fit(penalty) for penalty in penalties]


def _fit_cart(dataset: Dataset, rows: Array) -> list[Predict]:
    """Fit CART in each of its sizes. One tree is grown best split first, so each smaller one is its first nodes."""
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    if dataset.problem.n_outputs > CART_LEAVES[-1]:  # each split that is tried costs a logarithm for every class
        rows = _sample(rows, _CART_CLASS_VALUES // (dataset.problem.n_outputs * len(dataset.problem.features)))
    encode, x, y = _tree_inputs(dataset, rows)
    settings = {"max_leaf_nodes": CART_LEAVES[-1], "min_samples_leaf": 5, "random_state": 0}
    if dataset.problem.task == "regression":
        model = _quietly(DecisionTreeRegressor(**settings).fit, x, target_matrix(y))
        targets = y
    else:
        model = _quietly(DecisionTreeClassifier(criterion="log_loss", **settings).fit, x, y)
        targets = np.eye(dataset.problem.n_outputs, dtype=np.float32)[y]
    reached = model.decision_path(x).T  # [nodes, rows]
    # One imagined row of the overall mean keeps a pure leaf's log loss finite.
    answers = (reached @ targets + targets.mean(axis=0)) / (np.asarray(reached.sum(axis=1)) + 1)

    def predict(n_leaves: int, inputs: Array) -> Array:
        n_nodes = 2 * n_leaves - 1
        paths = model.decision_path(encode(inputs))[:, :n_nodes]
        last_nodes = np.maximum.reduceat(paths.indices, paths.indptr[:-1])
        return np.asarray(answers[last_nodes], dtype=np.float64)

    return [partial(predict, n_leaves) for n_leaves in CART_LEAVES]


def _fit_boosted(dataset: Dataset, rows: Array, n_trees: float) -> list[Predict]:
    """Fit gradient-boosted trees. `n_trees` is for all folds and outputs together."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    problem = dataset.problem
    is_regression = problem.task == "regression"
    rounds = _boosting_rounds(dataset, n_trees)
    encode, x, y = _tree_inputs(dataset, rows)
    if not is_regression and len(np.unique(y)) < 2:
        return fit_constant(dataset, rows)
    settings = _boosting_settings(y, rounds, is_regression)
    if is_regression:
        models = [_quietly(HistGradientBoostingRegressor(**settings).fit, x, column) for column in y.T]
    else:
        models = [_quietly(HistGradientBoostingClassifier(**settings).fit, x, y)]
    return [lambda inputs: _outputs(models, encode(inputs), problem)]


def _boosting_rounds(dataset: Dataset, n_trees: float) -> int:
    """Return the rounds that `n_trees` allow each fold, or raise a `TooCostlyError` if they are far too few."""
    problem = dataset.problem
    is_binary = problem.task == "classification" and problem.n_outputs == 2
    trees_a_round = 1 if is_binary else problem.n_outputs
    if _LEAST_ROUNDS * dataset.n_folds * trees_a_round > 2 * n_trees:
        raise TooCostlyError(f"a tree a round for each of {problem.n_outputs} outputs would take the trials' time")
    rounds = int(n_trees / dataset.n_folds / trees_a_round)
    return max(_LEAST_ROUNDS, min(rounds, _MOST_ROUNDS))


def _boosting_settings(y: Array, rounds: int, is_regression: bool) -> dict[str, Any]:
    """Return scikit-learn's settings. With fewer rounds, each takes a longer step."""
    # Its own split for stopping early is stratified, and needs a row of each class on either side.
    can_stop = len(y) >= 100 and (is_regression or np.unique(y, return_counts=True)[1].min() >= 10)
    return {
        "max_iter": rounds if can_stop else min(rounds, 50),
        "learning_rate": float(np.clip(12 / rounds, 0.1, 0.5)),
        "l2_regularization": 1.0,
        "min_samples_leaf": int(np.clip(len(y) // 20, 2, 20)),
        "early_stopping": bool(can_stop),
        "random_state": 0,
    }


def _tree_inputs(dataset: Dataset, rows: Array) -> tuple[Predict, Array, Array]:
    """Fit an encoding for threshold trees: the most relevant columns, with each category replaced by its effect.

    Returns:
        The encoding, a bounded sample of `rows` that it has encoded, and that sample's targets.
    """
    features = dataset.problem.features
    by_relevance = sorted(range(len(features)), key=lambda place: -features[place].relevance)
    columns = sorted(by_relevance[:_TREE_COLUMNS])
    rows = _sample(rows, _TREE_VALUES // len(columns))
    x = dataset.examples.x[rows[:, None], columns]
    y = dataset.examples.y[rows]
    targets = target_matrix(y)
    is_empty = np.isnan(x).all(axis=0)
    effects = {}
    for place, column in enumerate(columns):
        n_categories = features[column].n_categories
        if n_categories:
            effects[place] = category_effects(_slots(x[:, place]), targets, n_categories + 2)

    def encode_in_place(cells: Array) -> Array:
        cells[:, is_empty] = 0
        for place, effect in effects.items():
            cells[:, place] = effect[_slots(cells[:, place])]
        return cells

    def encode(inputs: Array) -> Array:
        return encode_in_place(np.ascontiguousarray(inputs[:, columns]))

    return encode, encode_in_place(x), y


def _slots(codes: Array) -> Array:
    """Number a column's cells from 0: missing, new, then its categories."""
    return np.asarray(np.nan_to_num(codes, nan=-2).astype(np.intp) + 2)


def _sample(rows: Array, most: int) -> Array:
    return np.random.default_rng(0).permutation(rows)[: max(most, _LEAST_SAMPLED_ROWS)]


def _quietly(work: Callable[..., Any], *arguments: Array) -> Any:
    """Call `work` on one thread, and without its warnings."""
    with _thread_pools().limit(limits=1), warnings.catch_warnings(action="ignore"):  # the cores are the trials'
        return work(*arguments)


@cache
def _thread_pools() -> Any:
    """Find the numerical libraries' thread pools once, since that takes longer than many a fit."""
    import sklearn.linear_model  # noqa: F401  (it loads the libraries that are to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _outputs(models: list[Any], inputs: Array, problem: Problem) -> Array:
    """Return probabilities or values [N, outputs], from one estimator or from one for each target."""
    if problem.task == "regression":
        return np.column_stack([_quietly(model.predict, inputs) for model in models])
    probabilities = np.zeros((len(inputs), problem.n_outputs))
    probabilities[:, models[0].classes_] = _quietly(models[0].predict_proba, inputs)
    return probabilities


def _flat(x: Array) -> Array:
    """Return a table's rows as they are, or a coarse grid of each image's pixels as one row."""
    if x.ndim == 2:
        return x.astype(np.float64)
    stride = math.ceil(max(x.shape[1:3]) / _PIXELS_A_SIDE)
    return x[:, ::stride, ::stride].reshape(len(x), -1) / np.float32(255)


def _linear_preprocessing(problem: Problem) -> Any:
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

    if problem.image_shape:
        return StandardScaler(with_std=False)
    is_category = np.array([feature.n_categories > 0 for feature in problem.features])
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    return make_column_transformer(
        (make_pipeline(imputer, StandardScaler()), np.flatnonzero(~is_category)),
        (OneHotEncoder(handle_unknown="ignore", max_categories=_MAX_ONE_HOT), np.flatnonzero(is_category)),
        *((FunctionTransformer(partial(_word_indicators, text)), text.slots) for text in problem.texts),
    )


def _n_linear_words(text: Text) -> int:
    return min(text.n_words, _LINEAR_WORDS)


def _word_indicators(text: Text, codes: Array) -> Any:
    """Mark which of a text's commonest words each row has, in a sparse matrix. `codes` are its slots."""
    from scipy.sparse import csr_matrix

    n_words = _n_linear_words(text)
    rows, slots = np.nonzero(codes < n_words)
    return csr_matrix((np.ones(len(rows)), (rows, codes[rows, slots].astype(np.intp))), (len(codes), n_words))
