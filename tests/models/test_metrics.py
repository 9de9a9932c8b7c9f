import numpy as np
import pytest
from sklearn import metrics as reference

from treetune.models.metrics import all_scores, oracle_accuracy
from treetune.models.training.ensemble_selection import select_ensemble


@pytest.mark.parametrize("n_classes", [2, 4])
def test_classification_scores_are_scikit_learns(n_classes):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=200)
    counts = rng.integers(1, 5, (200, n_classes))  # with ties
    p = counts / counts.sum(axis=1, keepdims=True)
    assert all_scores("classification", y, p) == pytest.approx(
        {
            "log_loss": reference.log_loss(y, p),
            "accuracy": reference.accuracy_score(y, p.argmax(1)),
            "balanced_accuracy": reference.balanced_accuracy_score(y, p.argmax(1)),
            "f1": reference.f1_score(y, p.argmax(1), average="binary" if n_classes == 2 else "macro"),
            "roc_auc": reference.roc_auc_score(y, p[:, 1] if n_classes == 2 else p, multi_class="ovr"),
        }
    )


@pytest.mark.parametrize("n_targets", [1, 3])
def test_regression_scores_are_scikit_learns(n_targets):
    y, predicted = np.random.default_rng(0).normal(size=(2, 100, n_targets)) * np.arange(1, n_targets + 1)
    assert all_scores("regression", y, predicted) == pytest.approx(
        {
            "rmse": reference.root_mean_squared_error(y, predicted),
            "mse": reference.mean_squared_error(y, predicted),
            "mae": reference.mean_absolute_error(y, predicted),
            "mape": reference.mean_absolute_percentage_error(y, predicted),
            "r2": reference.r2_score(y, predicted),
        }
    )


def test_rmsle_is_scikit_learns_and_takes_a_negative_answer_as_zero():
    y, predicted = np.random.default_rng(0).lognormal(size=(2, 100, 2))
    y[0] = 0
    predicted[1] = -5
    scores = all_scores("regression", y, predicted)
    assert scores["rmsle"] == pytest.approx(reference.root_mean_squared_log_error(y, predicted.clip(0)))
    assert "mape" not in scores
    assert np.isfinite(list(scores.values())).all()


def test_a_class_that_the_model_lacks_counts_as_wrong():
    scores = all_scores("classification", np.array([1, -1]), np.array([[0.1, 0.9], [0.1, 0.9]]))
    assert (scores["accuracy"], scores["balanced_accuracy"]) == (0.5, 0.5)
    assert scores["log_loss"] > 10


def test_the_oracle_needs_one_right_head():
    heads = np.array([[[1, 0], [0, 1]], [[1, 0], [1, 0]]])
    assert oracle_accuracy(np.array([1, 1]), heads) == 0.5


def test_ensemble_selection_mixes_models_that_err_apart():
    predictions = [np.array([1.0]), np.array([-2.0]), np.array([50.0])]
    shares = select_ensemble(predictions, lambda mean: abs(mean[0]), lambda chosen: True)
    assert shares == pytest.approx({0: 2 / 3, 1: 1 / 3})
    assert select_ensemble(predictions, lambda mean: abs(mean[0]), lambda chosen: len(chosen) == 1) == {0: 1.0}
