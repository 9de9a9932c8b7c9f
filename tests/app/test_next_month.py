"""One lender's jobs: a search by costs, more trials, a refit and its promotion. Each test goes on from the last."""

import io
import json
import re

import pandas as pd
import pytest
from support import customers
from support import treetune as command

import treetune
from treetune.search.tracking.client import open_client

pytestmark = pytest.mark.slow

PINS = ["--set=treenet.epochs=15", "--set=treenet.width=16"]


def loans(seed, n_rows=600):
    rows = customers("regression", n_rows, seed)
    return rows.assign(outcome=(rows.pop("spend") > 5350).map({True: "bad", False: "good"}))


@pytest.fixture(scope="module")
def first_search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lender")
    january = loans(0)
    january.loc[[0, 3], "outcome"] = None
    january.to_csv(folder / "jan.csv", index=False)
    loans(1).to_csv(folder / "feb.csv", index=False)
    loans(2).to_csv(folder / "mar.csv", index=False)
    flags = [
        "--target=outcome",
        "--positive=bad",
        "--cost-ratio=8",
        "--test=mar.csv",
        "--experiment=loans",
        "--folds=2",
    ]
    flags += ["--families=treenet", "--trials=2", *PINS, "--name=jan", "--json"]
    done = command(folder / "home", "search", "jan.csv", *flags, cwd=folder)
    return folder, json.loads(done.stdout), done.stderr


@pytest.fixture
def jan(first_search, monkeypatch):
    folder, result, _ = first_search
    monkeypatch.setenv("TREETUNE_HOME", str(folder / "home"))
    monkeypatch.chdir(folder)
    return result


def test_the_threshold_that_the_search_scored_is_the_one_that_ships(jan, first_search):
    best = jan["picks"]["best"]
    assert (jan["metric"], jan["data"]["positive"]) == ("cost", "bad")
    assert "The positive class is 'bad'. Missing it costs 8 false alarms." in first_search[2]
    assert f"best {best['threshold']}" in first_search[2]
    answers = pd.read_csv(io.StringIO(command("home", "predict", "jan", "mar.csv", "--keep=outcome").stdout))
    assert ((answers.prediction == "bad") == (answers.proba_bad >= best["threshold"])).all()
    costs = (answers.prediction != answers.outcome) * answers.outcome.map({"bad": 8, "good": 1})
    assert costs.mean() == pytest.approx(best["test_error"])
    report = (first_search[0] / "home/jobs/jan/report.html").read_text()
    assert re.search("ROC.*Precision and recall.*Calibration.*Cost against threshold", report, re.DOTALL)
    assert "could not be made" not in report


def test_a_result_shows_itself_and_gives_frames(jan):
    result = treetune.status("jan")
    assert re.fullmatch(r"<SearchResult jan: finished, .{,60}>", repr(result))
    assert "Picks and baselines" in result._repr_html_()
    explanation = result.load().explain(loans(2), 0)
    assert len(repr(explanation)) < 100
    assert "Reasons" in explanation._repr_html_()
    assert {"refit", "evaluate", "run", "TreeSearchClassifier"} <= set(dir(treetune))

    board = result.leaderboard()
    assert board.kind.unique().tolist() == ["pick", "baseline", "trial"]
    assert board.val_error[0] == jan["picks"]["best"]["val_error"]
    held_out = result.oof_predictions()
    assert held_out.index.tolist() == [1, 2, *range(4, 600)]
    assert (held_out.actual == loans(0).outcome[held_out.index]).all()
    costs = (held_out.prediction != held_out.actual) * held_out.actual.map({"bad": 8, "good": 1})
    assert costs.mean() == pytest.approx(jan["picks"]["best"]["val_error"])


def test_more_trials_leave_no_pick_worse_and_the_registry_as_it_was(jan):
    treetune.promote("jan", "risk")
    before = treetune.load("models:/risk@champion").predict_frame(loans(2))
    result = treetune.resume("jan", progress=False, more_trials=3)
    assert (result.state, result.trials.complete + result.trials.pruned, result.warnings) == (
        "finished",
        5,
        jan["warnings"],
    )
    assert all(result.picks[name].val_error <= pick["val_error"] for name, pick in jan["picks"].items())
    pd.testing.assert_frame_equal(treetune.load("models:/risk@champion").predict_frame(loans(2)), before)
    client = open_client()
    run = client.get_run(result.run_id)
    assert client.get_experiment(run.info.experiment_id).name == "loans"
    assert run.data.metrics["val_error"] == result.picks["best"].val_error
    with pytest.raises(treetune.InputError, match="write a duration"):
        treetune.resume("jan", more_time="soon")
    assert treetune.status("jan").state == "finished"


def test_a_refit_is_a_job_whose_promotion_is_compared_with_an_interval(jan):
    treetune.promote("jan", "risk", force=True)
    done = command("home", "refit", "models:/risk@champion", "feb.csv", "--name=feb", "--folds=2", "--json")
    feb = json.loads(done.stdout)
    assert (feb["state"], feb["metric"], feb["refit_of"]) == ("finished", "cost", "models:/risk@champion")
    assert feb["trials"] == {"complete": len(treetune.status("jan").picks["best"].trials), "pruned": 0, "failed": 0}
    assert feb["in_mlflow"]
    with pytest.raises(treetune.InputError, match="is a refit"):
        treetune.resume("feb", more_trials=1)

    new, old = (each.error for each in treetune.evaluate(["feb", "jan"], "feb.csv").models)
    versions = len(open_client().search_model_versions("name = 'risk'"))
    done = command("home", "promote", "feb", "--as=risk", "--data=feb.csv", "--dry-run", expect=0 if new <= old else 2)
    said = done.stdout + done.stderr
    assert "95% interval" in said
    assert "600 of the 600 rows are training rows of feb:best" in said
    assert len(open_client().search_model_versions("name = 'risk'")) == versions
