"""A job's metric: with its costs, its positive class, or as a function of the user's."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import f1_score, log_loss, mean_absolute_error, roc_auc_score
from support import customers, prepared

from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table
from treetune.search.job.spec import make_spec
from treetune.search.planning.judging import metric_for, positive_warnings, with_tried_function


def judged(kind="binary", job_file=None, **settings):
    dataset = prepared(kind).dataset
    spec = with_tried_function(make_spec(settings, job_file), dataset)
    return metric_for(spec.metric, spec.cost_ratio, dataset.problem)


def test_a_cost_ratio_is_the_metric_unless_another_is_given_and_then_still_chooses_the_threshold():
    assert judged(cost_ratio=4).name == "cost"
    assert (judged(cost_ratio=4, metric="roc_auc").name, judged(cost_ratio=4, metric="roc_auc").decides) == (
        "roc_auc",
        True,
    )
    assert not judged().decides


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metric": "cost"}, "needs --cost-ratio"),
        ({"metric": "f1", "cost_ratio": 2}, "each choose the labels"),
        ({"kind": "multiclass", "cost_ratio": 2}, "has 3 classes"),
        ({"cost_ratio": 0}, "greater than 0"),
        ({"metric": f1_score}, "fails with ValueError.*positive class's probability"),
        ({"metric": lambda y, predicted: 1.0}, "two different, finite numbers"),
        ({"metric": "absent.py:loss"}, "cannot be loaded"),
    ],
)
def test_settings_that_cannot_judge_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        judged(**settings)


def test_the_positive_class_is_named_in_any_spelling_and_a_doubtful_default_is_told():
    rows = customers().assign(churn=lambda frame: np.where(frame.age > 70, "bad", "good"))
    dataset = prepare_table(rows, ["churn"]).dataset
    spec = make_spec({"cost_ratio": 5})
    [warning] = positive_warnings(spec, metric_for(None, 5, dataset.problem), dataset)
    assert "--positive 'bad'" in warning
    assert prepare_table(rows, ["churn"], positive="BAD").dataset.problem.positive == 0
    assert (
        prepare_table(customers(), ["churn"], positive=make_spec({"positive": False}).positive).dataset.problem.positive
        == 0
    )
    with pytest.raises(InputError, match="Did you mean 'bad'"):
        prepare_table(rows, ["churn"], positive="bda")


def test_a_function_becomes_a_loss_whichever_way_it_points():
    y = np.array([0, 0, 1, 1])
    predicted = np.array([[0.9, 0.1], [0.4, 0.6], [0.5, 0.5], [0.2, 0.8]])
    gain = judged(metric=roc_auc_score)
    assert (gain.name, gain.error(y, predicted)) == ("roc_auc_score_shortfall", 0.25)
    loss = judged(metric=log_loss)
    assert (loss.name, loss.error(y, predicted)) == ("own_log_loss", pytest.approx(log_loss(y, predicted)))
    assert judged("regression", metric=mean_absolute_error).error(np.zeros((2, 1)), np.array([[1.0], [-3.0]])) == 2


def test_a_function_of_a_job_files_own_folder_runs_where_that_file_is_not(tmp_path):
    (tmp_path / "losses.py").write_text("WEIGHT = 3\ndef late(y, p):\n    return WEIGHT * abs(y - p).mean()\n")
    (tmp_path / "job.yaml").write_text("metric: losses.py:late\n")
    metric = judged("regression", tmp_path / "job.yaml")
    (tmp_path / "losses.py").unlink()
    code = (
        "import pickle, sys, numpy; print(pickle.load(sys.stdin.buffer).error(numpy.ones((2, 1)), numpy.zeros((2, 1))))"
    )
    done = subprocess.run(
        [sys.executable, "-P", "-c", code], input=pickle.dumps(metric), capture_output=True, check=True
    )
    assert float(done.stdout) == 3
