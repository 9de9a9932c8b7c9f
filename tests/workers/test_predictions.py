"""The compact form of predictions of many classes."""

import numpy as np
import pandas as pd
import pytest
from support import run_trial

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.metrics import accuracy, get_metric, log_loss
from treetune.workers.predictions import (
    TopClasses,
    blend,
    compact,
    read_predictions,
    true_probabilities,
    write_predictions,
)

LOG_LOSS = get_metric("log_loss")
Y = np.arange(1000) % 300


def model(seed, n_classes=300):
    scores = np.random.default_rng(seed).normal(0, 1.5, (len(Y), n_classes))
    scores[np.arange(len(Y)), Y % n_classes] += 3
    return np.exp(scores) / np.exp(scores).sum(1, keepdims=True)


def test_the_log_loss_and_the_answers_stay():
    whole = model(0)
    kept = compact(Y, whole, LOG_LOSS)
    assert log_loss(Y, kept[:]) == pytest.approx(log_loss(Y, whole), rel=1e-6)
    np.testing.assert_array_equal(kept[:].argmax(1), whole.argmax(1))
    np.testing.assert_allclose(kept[:].sum(1), 1, rtol=1e-6)
    np.testing.assert_array_equal(kept[::7], kept[:][::7])
    np.testing.assert_allclose(true_probabilities(Y, kept), true_probabilities(Y, whole), rtol=1e-6)


def test_a_blend_of_both_forms_scores_as_that_of_the_whole_matrices():
    first, second, third = map(model, range(3))
    whole = 0.5 * first + 0.3 * second + 0.2 * third
    blended = blend([(0.5, compact(Y, first, LOG_LOSS)), (0.3, compact(Y, second, LOG_LOSS)), (0.2, third)])
    assert log_loss(Y, blended) == pytest.approx(log_loss(Y, whole), rel=1e-6)
    assert accuracy(Y, blended) == pytest.approx(accuracy(Y, whole), abs=0.005)


def test_few_classes_stay_whole_and_so_do_many_under_a_metric_that_ranks_them_all():
    assert isinstance(compact(Y % 32, model(0, 32), LOG_LOSS), np.ndarray)
    assert isinstance(compact(Y, model(0), get_metric("roc_auc")), np.ndarray)


def test_the_file_is_small_and_the_whole_matrix_of_an_earlier_job_is_still_read(tmp_path):
    whole = model(0)
    np.save(tmp_path / "predictions.npy", whole)
    np.testing.assert_array_equal(read_predictions(tmp_path), whole)
    (folder := tmp_path / "compact").mkdir()
    write_predictions(folder, kept := compact(Y, whole, LOG_LOSS))
    [file] = folder.iterdir()
    assert file.stat().st_size < whole.nbytes / 20
    np.testing.assert_array_equal(read_predictions(folder)[:], kept[:])


def test_a_trial_of_many_classes_sends_the_compact_form():
    rng = np.random.default_rng(0)
    classes = np.arange(400) % 40
    table = pd.DataFrame(rng.normal(size=(40, 5))[classes] + rng.normal(size=(400, 5))).add_prefix("x")
    data = prepare_table(table.assign(y=[f"class {number}" for number in classes]), ["y"], n_folds=2)
    result = run_trial(data, "ant", {"linear": True})
    assert isinstance(result.predictions, TopClasses)
    y = data.dataset.validation_targets()
    assert log_loss(y, result.predictions[:]) == pytest.approx(result.scores["log_loss"], rel=1e-6)
