"""When a search says that its model is poor, or that a family finished nothing."""

import numpy as np
import pandas as pd
import pytest
from support import prepared

from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.problem import Problem
from treetune.models.answers.decision import Decision
from treetune.models.metrics import get_metric
from treetune.search.job.records import JobSummary, Pick, Scores, TrialRecord
from treetune.search.job.spec import make_spec
from treetune.search.planning.plan import make_plan
from treetune.search.results.margins import Errors
from treetune.search.results.verdicts.guessing import Guessing
from treetune.search.results.verdicts.rare_classes import missed_class_warnings
from treetune.search.results.verdicts.shortcomings import STOP_REASONS, family_warnings, quality_warnings
from treetune.workers.messages import FIRST_FOLD_ERROR


def dataset_of(y, task):
    table = pd.DataFrame({"x": np.random.default_rng(9).normal(size=len(y)), "y": y})
    return prepare_table(table, ["y"], task=task, n_folds=5).dataset


def probabilities(log_odds):
    positive = 1 / (1 + np.exp(-log_odds))
    return np.column_stack([1 - positive, positive])


@pytest.mark.parametrize("metric", ["log_loss", "accuracy", "f1", "roc_auc"])
def test_random_answers_seldom_beat_guessing_and_informed_ones_do(metric):
    rng = np.random.default_rng(0)
    dataset = dataset_of(rng.random(1000) < 0.3, "classification")
    y = dataset.validation_targets()
    guessing = Guessing(dataset, get_metric(metric))
    noise = [rng.normal(-0.85, spread, len(y)) for spread in np.geomspace(0.01, 1, 40)]
    assert sum(guessing.is_beaten_by(probabilities(log_odds)) for log_odds in noise) <= 1
    assert guessing.is_beaten_by(probabilities(rng.normal(2 * y - 1, 1.4) - 0.85))


def test_a_slight_lead_counts_on_many_rows_and_not_on_few():
    def is_beaten(n_rows):
        rng = np.random.default_rng(0)
        dataset = dataset_of(rng.normal(size=n_rows), "regression")
        y = dataset.validation_targets()
        predicted = y.mean() + 0.005 * y + 0.07 * rng.normal(size=y.shape)
        return Guessing(dataset, get_metric("rmse")).is_beaten_by(predicted)

    assert is_beaten(20_000)
    assert not is_beaten(200)


def test_a_lead_that_choosing_on_the_validation_rows_could_give_does_not_count():
    dataset = dataset_of(np.random.default_rng(0).normal(size=300), "regression")
    y = dataset.validation_targets()
    guessing = Guessing(dataset, get_metric("rmse"))
    assert not guessing.is_beaten_by(y.mean() + 0.02 * y)
    assert guessing.is_beaten_by(y.mean() + 0.1 * y)


def test_one_wild_target_does_not_hide_a_good_model():
    dataset = dataset_of(np.append(np.random.default_rng(0).normal(size=499), 1e4), "regression")
    y = dataset.validation_targets()
    assert Guessing(dataset, get_metric("rmse")).is_beaten_by(np.minimum(y, 5))


@pytest.mark.parametrize(("metric", "quantile"), [("mae", 0.5), ("rmsle", 0.55), ("mape", 0.15)])
def test_a_constant_that_only_aims_better_than_the_mean_is_still_a_guess(metric, quantile):
    dataset = dataset_of(np.random.default_rng(0).lognormal(3, 1, 2000), "regression")
    y = dataset.validation_targets()
    assert not Guessing(dataset, get_metric(metric)).is_beaten_by(np.full_like(y, np.quantile(y, quantile)))


def errors(overall, spread=0.0):
    return Errors(overall, overall + spread * np.resize([-1, 1], 20))


def warnings_of(best, beats_guessing=True, **baselines):
    pick = Pick(model_uri="", family="ant", params=1, leaves=1, trials=[0], val_error=best.overall)
    pick.beats_guessing = beats_guessing
    summary = JobSummary(job="job", tracking_uri="", budget=60, metric="log_loss", picks={"best": pick})
    return quality_warnings(summary, best, {"constant": errors(0.7), **baselines})


def test_the_best_baseline_is_named_if_it_leads_by_a_gap_that_matters():
    [warning] = warnings_of(errors(0.4), linear=errors(0.35), boosted=errors(0.3))
    assert "(boosted trees): its validation log loss is 0.4 against 0.3." in warning
    assert not warnings_of(errors(0.4), linear=errors(0.398))
    assert not warnings_of(errors(0.4), linear=errors(0.38, spread=0.2))
    assert not warnings_of(errors(0.0002), linear=errors(0.0001))


def test_a_guess_is_named_with_both_errors():
    [warning] = warnings_of(errors(0.699), beats_guessing=False)
    assert "no better than guessing. Its validation log loss is 0.699 against a constant guess's 0.7, and" in warning


def test_without_a_verdict_the_errors_decide():
    summary = JobSummary(job="job", tracking_uri="", budget=60, baselines={"constant": Scores(val_error=0.7)})
    assert summary.is_guessing(Scores(val_error=0.7))
    assert not summary.is_guessing(Scores(val_error=0.69))


def warnings_of_dndt(*trials, is_owed_a_turn=True):
    plan = make_plan(make_spec({"families": "treenet,dndt"}), prepared().dataset.problem)
    fields = [{"family": "treenet", "state": "complete"}, *({"family": "dndt", **trial} for trial in trials)]
    records = [TrialRecord(**{"number": 0, "config": {}, "started": 0, "seconds": 1, **each}) for each in fields]
    return " ".join(family_warnings(plan, records, is_owed_a_turn))


def test_a_family_that_failed_was_cut_off_or_had_no_turn_is_named():
    cut_off = {"state": "pruned", "reason": STOP_REASONS["finished"]}
    assert "dndt finished no trial: the search was over before its turn" in warnings_of_dndt()
    assert "the budget ran out while it trained" in warnings_of_dndt(cut_off)
    assert "and 2 failed. It broke." in warnings_of_dndt(*[{"state": "failed", "reason": "It broke."}] * 2)
    assert "but for the scorecard pick" in warnings_of_dndt({"state": "complete", "config": {"scorecard": True}})
    assert not warnings_of_dndt(cut_off, is_owed_a_turn=False)


def test_a_family_that_lost_its_heats_is_no_fault():
    assert not warnings_of_dndt({"state": "pruned", "reason": "Others did better in their heats."})
    waiting = {"state": "pruned", "reason": STOP_REASONS["finished"], "metrics": {FIRST_FOLD_ERROR: 0.5}}
    assert not warnings_of_dndt(waiting, {"state": "failed", "reason": "It broke."})


def test_a_rare_class_that_is_mostly_missed_is_named_unless_a_threshold_finds_it():
    y = (np.arange(1000) % 50 == 0).astype(int)
    problem = Problem("classification", ("fine", "fraud"), 1000)
    predicted = np.where(y[:, None], [0.7, 0.3], [0.99, 0.01])
    [warning] = missed_class_warnings(problem, y, predicted, Decision())
    assert "'fraud' (0 of 20 found)" in warning
    assert not missed_class_warnings(problem, y, predicted, Decision(threshold=0.1))
