"""The errors of a trial's folds, by the job's metric and by all others."""

from collections.abc import Sequence

import numpy as np

from treetune.inputs.dataset import Examples
from treetune.models.metrics import ORACLE_ACCURACY, Array, Metric, accuracy, all_scores
from treetune.models.model import Model
from treetune.workers.folds.fold import Fold


def model_error(model: Model, examples: Examples, metric: Metric) -> float:
    """Predict `examples`, and return the error."""
    predict = model.predict_heads if metric.name == ORACLE_ACCURACY else model.predict
    return metric.error(examples.y, predict(examples.x))


def fold_error(fold: Fold, metric: Metric) -> float:
    """Return the error on the fold's validation rows."""
    if metric.name == ORACLE_ACCURACY:
        return model_error(fold.model, fold.validation, metric)
    return metric.error(fold.validation.y, fold.predictions)


def pooled_predictions(folds: Sequence[Fold]) -> Array:
    """Return the folds' predictions one after another, as `Dataset.validation_targets` orders the rows."""
    return np.concatenate([fold.predictions for fold in folds])


def pooled_scores(folds: Sequence[Fold], metric: Metric, with_heads: bool) -> dict[str, float]:
    """Score all folds' predictions together by each metric, and if `with_heads` by those that ask every head."""
    heads = None
    if with_heads and metric.task == "classification":
        heads = np.concatenate([fold.model.predict_heads(fold.validation.x) for fold in folds])
    return all_scores(metric, _pooled_targets(folds), pooled_predictions(folds), heads)


def inference_scores(folds: Sequence[Fold], metric: Metric) -> dict[str, float]:
    """Score the tree's other ways to answer, against the targets and against the answers that are served."""
    first = folds[0].model
    y = _pooled_targets(folds)
    scores = {}
    for name in first.tree.inferences():
        predicted = np.concatenate([fold.model.predict(fold.validation.x, name) for fold in folds])
        scores[f"val_{name}_error"] = metric.error(y, predicted)
        if first.scaling.task == "classification":
            scores[f"val_{name}_accuracy"] = accuracy(y, predicted)
            scores[f"val_{name}_fidelity"] = accuracy(pooled_predictions(folds).argmax(axis=1), predicted)
    return scores


def _pooled_targets(folds: Sequence[Fold]) -> Array:
    return np.concatenate([fold.validation.y for fold in folds])
