"""Heats, promotions and refits, with real trials that run in this process."""

import time

import pytest
from without_coordinator import new_job

from treetune.search.storage.trial_store import StoredTrials
from treetune.search.system.workspace import JobFolder
from treetune.workers.messages import Report, TrialFailure
from treetune.workers.trial import Trial


def carry_out(trials, order, dataset):
    trials.handle_report(order.number, Report(Trial(order, dataset).carry_out(), 0.1))
    return order


def run(trials, dataset, n_stints):
    orders = []
    while len(orders) < n_stints and (order := trials.begin()):
        orders.append(carry_out(trials, order, dataset))
    return orders


def refitted():
    return set(StoredTrials(JobFolder.named("job")).refit_sizes())


def test_against_the_clock_most_trials_end_after_one_fold_and_the_others_keep_it():
    trials, dataset = new_job(budget="1h", folds=3)
    orders = run(trials, dataset, 24)
    trials.stop_running("The budget ran out.", "pruned")
    heats = {order.number for order in orders if order.is_heat}
    promoted = {order.number: order.earlier for order in orders if order.earlier}
    assert not orders[0].is_heat
    assert 0 < len(promoted) <= len(heats) / 2
    assert sorted(record.number for record in trials.records) == sorted({order.number for order in orders})
    for record in trials.records:
        if record.number in promoted:
            assert (record.state, len(record.fold_sizes), record.seconds) == ("complete", 3, pytest.approx(0.2))
            assert record.metrics["first_fold_error"] == pytest.approx(promoted[record.number].standing.error)
        elif record.number in heats:
            assert (record.state, record.error) == ("pruned", record.metrics["first_fold_error"])


@pytest.mark.parametrize("settings", [{"trials": 4}, {"budget": "1h", "sampler": "random"}])
def test_counted_and_random_searches_are_not_raced(settings):
    trials, dataset = new_job(folds=3, **settings)
    assert not any(order.is_heat for order in run(trials, dataset, 4))


def test_the_best_trial_is_refitted_after_the_last_and_stays_one_trial():
    trials, dataset = new_job(trials=3, folds=2)
    orders = run(trials, dataset, 10)
    best = min(trials.complete, key=lambda record: record.rank)
    assert [order.precedent is not None for order in orders[:4]] == [False, False, False, True]
    assert orders[3].number == best.number
    assert refitted() == {order.number for order in orders[3:]}
    assert len(trials.records) == 3


def test_a_failed_refit_leaves_its_trial_complete_and_is_not_tried_again():
    trials, dataset = new_job(trials=1, folds=2)
    run(trials, dataset, 1)
    refit = trials.begin()
    trials.handle_report(refit.number, Report(TrialFailure("no"), 0.1))
    assert (trials.begin(), refitted()) == (None, set())
    assert [record.state for record in trials.records] == ["complete"]


def test_the_search_ends_early_enough_for_the_refit(monkeypatch):
    started = time.time()
    trials, dataset = new_job(started=started, budget="100s", folds=1)
    first = trials.begin()
    trials.handle_report(first.number, Report(Trial(first, dataset).run(), 15.0))
    monkeypatch.setattr(time, "time", lambda: started + 82)
    refit = trials.begin()
    assert (refit.number, refit.precedent is not None) == (first.number, True)
    assert refit.seconds > 15
