import time

import pytest
from support import customers

from treetune.inputs.dataset import Dataset
from treetune.search.budget import Budget
from treetune.search.creation import create_job
from treetune.search.plan import make_plan
from treetune.search.spec import make_spec
from treetune.search.trials import Trials
from treetune.search.workspace import JobFolder
from treetune.workers.messages import Report, TrialFailure
from treetune.workers.trial import Trial


def new_job(started=None, **options):
    pins = {"treenet.epochs": 1, "treenet.width": 4}
    spec = make_spec({"target": "churn", "families": "treenet", "folds": 1, "set": pins, **options})
    folder = JobFolder.unused("job")
    create_job(folder, spec, customers(n_rows=60), None, started or time.time())
    job, dataset = folder.read_record(), Dataset.load(folder.dataset)
    budget = Budget(job.started, spec.seconds, spec.trials, lanes=2, n_test_rows=0)
    return Trials(folder, job, dataset.problem, make_plan(spec, dataset.problem), budget, lambda ended: None), dataset


def finish(trials, order, dataset):
    trials.hear(order.number, Report(Trial(order, dataset).run(), 0.1))


def test_a_failed_trial_is_replaced_and_not_counted():
    trials, dataset = new_job(trials=2)
    first, second = trials.begin(), trials.begin()
    assert trials.begin() is None
    trials.lose(first.number, "Its worker died.")
    for order in (second, trials.begin()):
        finish(trials, order, dataset)
    assert trials.begin() is None
    assert [(r.number, r.state) for r in trials.records] == [(0, "failed"), (1, "complete"), (2, "complete")]


def test_a_search_that_only_fails_gives_up_early():
    trials, _ = new_job(budget="1h")
    while order := trials.begin():
        trials.hear(order.number, Report(TrialFailure("no"), 0.1))
    assert len(trials.records) == 3


def test_a_spent_budget_still_yields_one_model_and_no_more():
    trials, dataset = new_job(started=time.time() - 100, budget="10s")
    order = trials.begin()
    assert not trials.is_out_of_time()
    finish(trials, order, dataset)
    assert trials.begin() is None
    assert len(trials.complete) == 1


def test_a_trial_that_overruns_is_given_up_once_there_is_a_model(monkeypatch):
    trials, dataset = new_job(budget="100s")
    first, _ = trials.begin(), trials.begin()
    finish(trials, first, dataset)
    assert not trials.is_out_of_time()
    later = time.time() + 105
    monkeypatch.setattr(time, "time", lambda: later)
    assert trials.is_out_of_time()
    trials.stop_running("The budget ran out.")
    assert [record.state for record in trials.records] == ["complete", "pruned"]


def test_counted_trials_share_the_time_by_rounds():
    trials, _ = new_job(budget="1000s", trials=4)
    assert [trials.begin().seconds for _ in range(2)] == pytest.approx([495, 495], rel=0.05)
