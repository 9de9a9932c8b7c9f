"""A release's home, with its database and registry, and its pickled estimators still open and answer alike."""

import io
import pickle

import numpy as np
import pytest
from holdings import RELEASES, answers_of, dated_customers, new_rows, stored_answers, unpack
from ledger import audit, complete_trials
from sklearn.base import clone

import treetune

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def assert_alike(answers, stored):
    np.testing.assert_allclose(answers, stored, rtol=1e-4, atol=1e-5)


@pytest.fixture
def answers(release, home):
    """Those of the release's home, which is now the test's own."""
    unpack(release / "home.tar.xz", home)
    return stored_answers(release, "home")


def test_picks_trials_and_registered_versions_answer_as_they_did(answers):
    for model, stored in answers.items():
        assert_alike(answers_of(treetune.load(model)), stored)


def test_a_logged_model_runs_its_own_loader_on_todays_code(answers):
    import mlflow.pyfunc
    from mlflow import MlflowClient

    result = treetune.status("january")
    logged = MlflowClient(result.tracking_uri).get_logged_model(result.picks["best"].model_uri.removeprefix("models:/"))
    model = mlflow.pyfunc.load_model(logged.artifact_location)
    assert_alike(model.predict(new_rows())[["proba_no", "proba_yes"]], answers["january"])
    request = model._model_impl.parse_csv(io.StringIO(new_rows().to_csv(index=False)))
    assert_alike(model.predict(request)[["proba_no", "proba_yes"]], answers["january"])
    with pytest.raises(treetune.InputError, match="age"):
        model.predict(new_rows().assign(age="old"))


def test_the_champion_is_known_by_its_digest_and_its_history_rolls_back(answers):
    again = treetune.promote("february", "churn")
    assert (again.version, again.previous) == (2, 2)
    assert treetune.rollback("churn").version == 1
    assert_alike(answers_of(treetune.load("models:/churn@champion")), answers["january"])


def test_a_pick_that_the_release_logged_is_promoted(answers):
    promotion = treetune.promote("january:readable", "churn", force=True)
    assert (promotion.version, promotion.previous) == (3, 2)
    assert_alike(answers_of(treetune.load("models:/churn@champion")), answers["january:readable"])
    assert treetune.delete("january") == ["churn version 1", "churn version 3"]
    assert_alike(answers_of(treetune.load("models:/churn/3")), answers["january:readable"])


@pytest.mark.slow
def test_a_job_whose_coordinator_was_killed_is_resumed(answers):
    assert treetune.status("unfinished").state == "interrupted"
    finished_earlier = complete_trials("unfinished")
    result = treetune.resume("unfinished", progress=False)
    assert (result.state, result.trials.complete + result.trials.pruned) == ("finished", 8)
    assert result.picks["readable"].family == "ant"
    assert_alike(answers_of(treetune.load("unfinished:0")), answers["unfinished:0"])
    audit("unfinished", finished_earlier)


def test_a_pickled_estimator_answers_as_it_did_and_can_be_fitted_again(release):
    stored = stored_answers(release, "estimators")
    classifier = pickle.loads((release / "estimators/classifier.pickle").read_bytes())
    regressor = pickle.loads((release / "estimators/regressor.pickle").read_bytes())
    assert_alike(classifier.predict_proba(new_rows()), stored["classifier"])
    assert_alike(regressor.predict(new_rows()), stored["regressor"])
    assert_alike(pickle.loads(pickle.dumps(regressor)).predict(new_rows()), stored["regressor"])

    rows = dated_customers()
    refitted = clone(regressor).fit(rows[["income", "plan"]], rows["age"])
    assert refitted.predictor_.members[0].tree.n_leaves <= 4
