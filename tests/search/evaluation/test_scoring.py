"""Models scored on labelled rows, through the command and Python."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_up_models import Inventor, as_predictor
from sklearn import metrics
from support import customers, prepared
from support import treetune as command

import treetune
from treetune.inputs.tables import read_table
from treetune.models.answers.decision import Decision
from treetune.models.predictor import Predictor
from treetune.search.evaluation.bootstrap import Resampled
from treetune.search.evaluation.slices import slices_by

NEW = customers(seed=7, n_rows=600)


@pytest.mark.parametrize("n_rows", [300, 60_000])
def test_a_differences_interval_is_that_of_the_paired_rows(n_rows):
    rng = np.random.default_rng(0)
    first = rng.normal(0, 10, n_rows)
    losses = np.array([first, first + rng.normal(0.5, 1, n_rows)])
    resampled = Resampled.of(lambda rows: losses[:, rows].mean(axis=1, keepdims=True), np.arange(n_rows), 2)
    difference = resampled.difference(1, 0)
    margin = 1.96 / np.sqrt(n_rows)
    assert np.subtract(difference.interval, difference.value) == pytest.approx([-margin, margin], rel=0.2)
    assert not difference.is_noise
    assert np.ptp(resampled.interval(0, 0)) == pytest.approx(20 * margin, rel=0.2)


def test_the_command_gives_every_metric_the_differences_the_slices_and_the_drift(job, tmp_path):
    older = NEW.assign(age=NEW.age + 20)
    older.to_csv(tmp_path / "new.csv", index=False)
    models = ["churn:scorecard", "churn", "churn:scorecard"]
    flags = ["--data", tmp_path / "new.csv", "--by=plan", "--out", tmp_path / "page.html", "--json"]
    done = command(job.home, "evaluate", *models, *flags)
    result = json.loads(done.stdout)
    assert (result["metric"], [each["model"] for each in result["models"]], done.stderr) == ("log_loss", models, "")

    with pytest.warns(treetune.UnfamiliarValuesWarning):
        answers = treetune.load("churn").predict_frame(older)
    card, best, again = result["models"]
    assert best["error"] == pytest.approx(metrics.log_loss(NEW.churn, answers.proba_yes))
    assert best["scores"]["roc_auc"] == pytest.approx(metrics.roc_auc_score(NEW.churn, answers.proba_yes))
    assert best["scores"]["f1"] == pytest.approx(metrics.f1_score(NEW.churn, answers.prediction, pos_label="yes"))
    assert best["difference"]["value"] == pytest.approx(best["error"] - card["error"])
    assert again["difference"] == {"value": 0, "interval": [0, 0], "is_noise": True}
    assert (best["drift"][0]["column"], best["drift"][0]["verdict"]) == ("age", "moved far")
    [plus] = [each for each in result["slices"] if each["value"] == "plus"]
    is_plus = NEW.plan == "plus"
    assert plus["errors"][1] == pytest.approx(
        metrics.log_loss(NEW.churn[is_plus], answers.proba_yes[is_plus], labels=["no", "yes"])
    )
    assert sum(each["rows"] for each in result["slices"]) == 600
    assert re.search("Calibration.*Every metric.*by plan.*Drift", (tmp_path / "page.html").read_text(), re.DOTALL)


def test_training_rows_among_the_data_are_told(job):
    with pytest.warns(UserWarning, match="100 of the 700 rows are training rows of"):
        treetune.evaluate(treetune.load("churn:readable"), pd.concat([NEW, customers()[:100]]))


def made_up(kind="binary"):
    data = prepared(kind)
    return as_predictor(data, Inventor(data).card())


def test_each_model_is_scored_with_its_own_threshold_and_by_any_metric():
    plain = made_up()
    eager = Predictor(replace(plain.saved, decision=Decision(0.0, 1)))
    evaluation = treetune.evaluate([plain, eager], NEW, cost_ratio=5)
    assert (evaluation.metric, evaluation.models[1].error) == ("cost", (NEW.churn == "no").mean())
    assert treetune.evaluate(eager, NEW, cost_ratio=5, positive="no").models[0].error == pytest.approx(
        5 * (NEW.churn == "no").mean()
    )
    assert evaluation.scores().loc["model 2", "balanced_accuracy"] == 0.5
    assert "model 2 less model 1" in str(evaluation)
    assert len(repr(evaluation)) < 100
    brier = treetune.evaluate(plain, NEW, metric=metrics.brier_score_loss)
    assert brier.models[0].error == pytest.approx(
        metrics.brier_score_loss(NEW.churn == "yes", plain.predict_proba(NEW)[:, 1])
    )


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        (["binary", "regression"], {}, "Evaluate them one at a time"),
        (["regression"], {}, "lacks the target: 'spend'"),
        (["binary"], {"by": "plna"}, "Did you mean 'plan'"),
        (["binary"], {"metric": "rmse"}, "is for regression"),
        (["binary"], {"metric": "cost"}, "needs --cost-ratio"),
        ([], {}, "at least one"),
    ],
)
def test_bad_input_is_refused(models, options, message):
    with pytest.raises(treetune.InputError, match=message):
        treetune.evaluate(list(map(made_up, models)), NEW, **options)


def test_slices_are_months_fifths_or_values_with_the_gaps_apart():
    table = read_table(
        pd.DataFrame(
            {
                "day": ["31/01/2025", "01/02/2025", "02/02/2025", ""] * 25,
                "amount": [*range(99), -999],
                "code": [f"c{number % 30}" for number in range(100)],
            }
        )
    )
    sizes = {
        name: {label: len(rows) for label, rows in slices_by(table, name, ("-999",)).items()} for name in table.cells
    }
    assert sizes["day"] == {"2025-01": 25, "2025-02": 50, "(missing)": 25}
    assert list(sizes["amount"]) == ["0 to 19", "20 to 39", "40 to 58", "59 to 78", "79 to 98", "(missing)"]
    assert (len(sizes["code"]), sizes["code"]["(others)"]) == (25, 18)
