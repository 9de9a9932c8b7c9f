import pytest
from support import prepared, run_trial

from treetune.models.base.learner import TooLargeError

SMALL = {"width": 8, "epochs": 20}


@pytest.mark.parametrize("n_folds", [1, 4])
def test_a_trial_passes_two_rungs_and_predicts_every_validation_row(n_folds):
    data = prepared(n_folds=n_folds)
    rungs = []
    result = run_trial(data, "treenet", SMALL, on_rung=rungs.append)
    assert [rung.step for rung in rungs] == [0, 1]
    assert len(result.members) == n_folds
    assert len(result.predictions) == (data.dataset.folds >= 0).sum()


def test_only_families_with_heads_report_an_oracle_unasked():
    assert "oracle_accuracy" in run_trial(prepared(), "treenet", SMALL).scores
    assert "oracle_accuracy" not in run_trial(prepared(), "dndt", {"epochs": 1}).scores


def test_a_model_over_the_limit_is_not_trained():
    with pytest.raises(TooLargeError, match="--max-params is 100"):
        run_trial(prepared(), "treenet", SMALL, max_params=100)
