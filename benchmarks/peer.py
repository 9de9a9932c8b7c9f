"""Fits one other tool to one table, and prints its test scores as JSON. It runs in the peers' own environment."""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split

CORES = len(os.sched_getaffinity(0))
Predict = Callable[[pd.DataFrame], np.ndarray]
"""Probabilities in the order of the class codes, or values."""
FACTS: dict[str, int] = {}
"""What a peer has to say of its model."""


def answers(model: Any, has_classes: bool) -> Predict:
    return lambda rows: np.asarray(model.predict_proba(rows) if has_classes else model.predict(rows))


def autogluon(x: pd.DataFrame, y: pd.Series, has_classes: bool, seconds: float, **options: Any) -> Predict:
    from autogluon.tabular import TabularPredictor

    def as_read(rows: pd.DataFrame) -> pd.DataFrame:
        """Undo the categories, for it finds free text and dates by itself."""
        return rows.astype(dict.fromkeys(rows.select_dtypes("category"), object))

    kind = "regression" if not has_classes else "binary" if y.nunique() == 2 else "multiclass"
    metric = "log_loss" if has_classes else "root_mean_squared_error"
    model = TabularPredictor(y.name, kind, metric, path="autogluon", verbosity=0)
    model.fit(as_read(x).join(y), time_limit=seconds, num_cpus=CORES, num_gpus=0, **options)
    FACTS.update(failed_models=len(model.model_failures()))
    model.persist()  # as its manual advises for low latency
    return lambda rows: answers(model, has_classes)(as_read(rows))


def autogluon_best(x: pd.DataFrame, y: pd.Series, has_classes: bool, seconds: float) -> Predict:
    return autogluon(x, y, has_classes, seconds, presets="best_quality_v150")


def realmlp(x: pd.DataFrame, y: pd.Series, has_classes: bool, seconds: float) -> Predict:
    return autogluon(x, y, has_classes, seconds, hyperparameters={"REALMLP": {}})


def tabm(x: pd.DataFrame, y: pd.Series, has_classes: bool, seconds: float) -> Predict:
    return autogluon(x, y, has_classes, seconds, hyperparameters={"TABM": {}})


def flaml(x: pd.DataFrame, y: pd.Series, has_classes: bool, seconds: float) -> Predict:
    from flaml import AutoML

    task, metric = ("classification", "log_loss") if has_classes else ("regression", "rmse")
    (model := AutoML()).fit(x, y, task=task, metric=metric, time_budget=seconds, n_jobs=CORES, seed=0, verbose=0)
    return answers(model, has_classes)


def catboost(x: pd.DataFrame, y: pd.Series, has_classes: bool, seconds: float) -> Predict:
    from catboost import CatBoostClassifier, CatBoostRegressor

    categories = list(x.select_dtypes("category"))

    def coded(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(**{name: rows[name].cat.codes for name in categories})

    model = (CatBoostClassifier if has_classes else CatBoostRegressor)(thread_count=CORES, verbose=0)
    model.fit(coded(x), y, cat_features=categories)
    return lambda rows: answers(model, has_classes)(coded(rows))


def lightgbm(x: pd.DataFrame, y: pd.Series, has_classes: bool, seconds: float) -> Predict:
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    x, held_x, y, held_y = train_test_split(x, y, test_size=0.15, random_state=0, stratify=y if has_classes else None)
    kind = LGBMClassifier if has_classes else LGBMRegressor
    model = kind(n_estimators=5000, learning_rate=0.05, n_jobs=CORES, verbose=-1)
    model.fit(x, y, eval_set=[(held_x, held_y)], callbacks=[early_stopping(50, verbose=False)])
    return answers(model, has_classes)


def cart32(x: pd.DataFrame, y: pd.Series, has_classes: bool, seconds: float) -> Predict:
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    tree = (DecisionTreeClassifier if has_classes else DecisionTreeRegressor)(random_state=0)
    sizes = {"max_leaf_nodes": [4, 8, 16, 32], "min_samples_leaf": [5, 20]}
    scoring = "neg_log_loss" if has_classes else "neg_mean_squared_error"
    # No leaf may be so small as to hold a rarer category, and thousands of them would make the search very slow.
    counts = pd.get_dummies(x).select_dtypes(bool).sum()
    rare = counts.index[counts < min(sizes["min_samples_leaf"])]
    model = GridSearchCV(tree, sizes, scoring=scoring, n_jobs=CORES).fit(pd.get_dummies(x).drop(columns=rare), y)
    return lambda rows: answers(model, has_classes)(pd.get_dummies(rows).drop(columns=rare))


def ebm(x: pd.DataFrame, y: pd.Series, has_classes: bool, seconds: float) -> Predict:
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    kind = ExplainableBoostingClassifier if has_classes else ExplainableBoostingRegressor
    # Its 14 bags take hours on some tables. So one is timed, and it gets as many as fit, each trained to its end.
    started = time.process_time()
    model = kind(outer_bags=1, n_jobs=1).fit(x, y)
    n_bags = int(min(seconds / (time.process_time() - started), kind().outer_bags))
    if n_bags > 1:
        model = kind(outer_bags=n_bags, n_jobs=CORES).fit(x, y)
    FACTS.update(bags=len(model.bag_weights_), cells=sum(table.size for table in model.term_scores_))
    return answers(model, has_classes)


PEERS = {
    peer.__name__: peer for peer in (autogluon, autogluon_best, realmlp, tabm, flaml, catboost, lightgbm, cart32, ebm)
}


def read(folder: Path, target: str, has_classes: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    both = pd.concat({part: pd.read_csv(folder / f"{part}.csv") for part in ("train", "test")})
    if has_classes:
        both[target] = pd.factorize(both[target], sort=True)[0]
    both = both.astype(dict.fromkeys(both.select_dtypes(exclude="number"), "category"))
    return both.loc["train"], both.loc["test"]


def prediction_speed(predict: Callable[[pd.DataFrame], object], rows: pd.DataFrame) -> dict[str, float]:
    def seconds_for(some: pd.DataFrame) -> float:
        started = time.perf_counter()
        predict(some)
        return time.perf_counter() - started

    one_row = statistics.median(seconds_for(rows.iloc[[number]]) for number in range(min(len(rows), 21)))
    return {"latency_ms": 1000 * one_row, "rows_a_second": len(rows) / seconds_for(rows)}


def main(peer: str, folder: Path, target: str, task: str, seconds: float) -> None:
    has_classes = task == "classification"
    train, test = read(folder.absolute(), target, has_classes)
    y, test_y = train.pop(target), test.pop(target)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        predict = PEERS[peer](train, y, has_classes, seconds)
        predicted, ended = predict(test), time.time()
        if has_classes:
            error = log_loss(test_y, predicted, labels=np.unique(y))
        else:
            error = root_mean_squared_error(test_y, predicted)
        print(json.dumps({"error": error, "ended": ended, **FACTS, **prediction_speed(predict, test)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("target")
    parser.add_argument("task")
    parser.add_argument("seconds", type=float)
    main(**vars(parser.parse_args()))
