"""Plain models on the search's own folds, to show what the trees are worth. They share the cores with the trials."""

import logging
import re
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from treetune.inputs.dataset import Dataset, Examples
from treetune.inputs.problem import Problem
from treetune.inputs.relevance import group_sums, target_matrix
from treetune.models.metrics import DEFAULT_METRICS, Array, Metric, accuracy, get_metric
from treetune.search.records import Scores

logger = logging.getLogger(__name__)

Predict = Callable[[Array], Array]
Fitter = Callable[[Dataset, Array], list[Predict]]
"""Fits to some rows, and gives one model or several sizes of it."""

CART_LEAVES = (2, 4, 8, 16, 32)
_MAX_VALUES = {"table": 2_000_000, "image": 5_000_000}
_PIXELS_A_SIDE = 32
_MAX_ONE_HOT = 50
_CHUNK_VALUES = 4_000_000
_TREE_COLUMNS = 100
_TREE_VALUES = 600_000
_PRIOR_ROWS = 10
_BOOSTED_TREES_A_MINUTE = 500
_MOST_BOOSTED_MINUTES = 10
_LEAST_ROUNDS = 8
_PATIENCE_SECONDS = 8.0


class _TooCostlyError(Exception):
    pass


@dataclass(frozen=True)
class Baseline:
    validation_predictions: Array
    predict: Predict
    """By the first fold's model, as for the `single` pick."""

    def scores(self, dataset: Dataset, test: Examples | None, metric: Metric) -> Scores:
        def scored(split: str, y: Array, predicted: Array) -> dict[str, float | None]:
            hits = accuracy(y, predicted) if metric.task == "classification" else None
            return {f"{split}_error": metric.error(y, predicted), f"{split}_accuracy": hits}

        validation = scored("val", dataset.validation_targets(), self.validation_predictions)
        return Scores.model_validate(validation | (scored("test", test.y, self.predict(test.x)) if test else {}))


class Baselines:
    """Fits and scores them in the background, the cheapest first. One that fails or is slow holds up no other."""

    def __init__(self, dataset: Dataset, test: Examples | None, metric: Metric, budget_seconds: float = 60.0) -> None:
        self._dataset, self._test, self._metric = dataset, test, metric
        self._fitters = _fitters(dataset.problem, budget_seconds)
        self._outcomes: dict[str, Scores | str] = {}
        self._news, self._is_over = threading.Condition(), False
        self._fit("constant")
        threading.Thread(target=self._fit_the_rest, name="baselines", daemon=True).start()

    def finish(self, seconds: float) -> tuple[dict[str, Scores], list[str]]:
        """The scores of those that are done within `seconds`, and a warning for each of the others."""
        with self._news:
            self._news.wait_for(lambda: len(self._outcomes) == len(self._fitters), seconds)
            self._is_over = True
            outcomes = {name: self._outcomes.get(name, "did not finish within the budget") for name in self._fitters}
        scores = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, Scores)}
        return scores, [f"The {name} baseline {why}." for name, why in outcomes.items() if name not in scores]

    def _fit_the_rest(self) -> None:
        for name in [*self._fitters][1:]:
            if not self._is_over:
                thread = threading.Thread(target=self._fit, args=(name,), name=f"baseline-{name}", daemon=True)
                thread.start()
                thread.join(_PATIENCE_SECONDS)

    def _fit(self, name: str) -> None:
        outcome: Scores | str
        started = time.thread_time()
        try:
            baseline = _cross_validate(self._dataset, self._fitters[name], self._metric)
            outcome = baseline.scores(self._dataset, self._test, self._metric)
        except _TooCostlyError as error:
            outcome = f"is left out: {error}"
        except Exception as error:  # it is only a comparison, and must not cost the job its result
            logger.exception("The %s baseline failed", name)
            outcome = f"failed with {type(error).__name__}: {str(error).rstrip('.')}"
        logger.info("The %s baseline took %.2f CPU seconds", name, time.thread_time() - started)
        with self._news:
            self._outcomes[name] = outcome
            self._news.notify_all()


def is_baseline_warning(warning: str) -> bool:
    """A resumed job fits them again, and drops what was said of them before."""
    return re.match(r"The \w+ baseline ", warning) is not None


def fit_baselines(dataset: Dataset, constant_only: bool = False) -> dict[str, Baseline]:
    """The constant and the linear one, in this thread."""
    fitters = {"constant": _fit_constant} if constant_only else {"constant": _fit_constant, "linear": _fit_linear}
    metric = get_metric(DEFAULT_METRICS[dataset.problem.task])
    return {name: _cross_validate(dataset, fit, metric) for name, fit in fitters.items()}


def _fitters(problem: Problem, budget_seconds: float) -> Mapping[str, Fitter]:
    fitters: dict[str, Fitter] = {"constant": _fit_constant, "linear": _fit_linear}
    if problem.input_kind == "table":  # nobody would put a threshold on single pixels
        n_trees = _BOOSTED_TREES_A_MINUTE * min(max(budget_seconds / 60, 1), _MOST_BOOSTED_MINUTES)
        fitters |= {"cart": _fit_cart, "boosted": partial(_fit_boosted, n_trees=n_trees)}
    return fitters


def _cross_validate(dataset: Dataset, fit: Fitter, metric: Metric) -> Baseline:
    """Of several sizes, the one with the least validation error is kept, as the best trial is."""
    folds = [fit(dataset, dataset.training_rows(fold)) for fold in range(dataset.n_folds)]
    x, y, sizes = dataset.examples.x, dataset.validation_targets(), []
    for models in zip(*folds, strict=False):
        predictions = [_in_chunks(model, x, dataset.validation_rows(fold)) for fold, model in enumerate(models)]
        sizes.append(Baseline(np.concatenate(predictions), partial(_in_chunks, models[0])))
    return min(sizes, key=lambda baseline: metric.error(y, baseline.validation_predictions))


def _in_chunks(model: Predict, x: Array, rows: Array | None = None) -> Array:
    rows, size = np.arange(len(x)) if rows is None else rows, max(1, _CHUNK_VALUES // x[0].size)
    return np.concatenate([model(x[rows[start : start + size]]) for start in range(0, len(rows), size)])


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
    pipeline = make_pipeline(_features(problem), Ridge() if is_regression else LogisticRegression(tol=1e-3))
    _quietly(pipeline.fit, _flat(x[rows]), y[rows])
    return [lambda inputs: _outputs([pipeline], _flat(inputs), problem)]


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
        raise _TooCostlyError(f"a tree a round for each of {problem.n_outputs} outputs would take the trials' time")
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
