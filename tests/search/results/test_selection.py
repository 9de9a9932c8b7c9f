import numpy as np

from treetune.models.metrics import get_metric
from treetune.search.job.records import TrialRecord
from treetune.search.planning.limits import Limits
from treetune.search.results.front import pareto_front
from treetune.search.results.selection import select_picks
from treetune.search.sampling.pruning import Pruner
from treetune.workers.messages import Rung


def record(number, offset, size, latency_ms=1.0, readable=False, n_folds=1):
    """Of a trial that misses a target of zero by a constant."""
    return TrialRecord(
        number=number,
        family="ant",
        config={"readable": True} if readable else {},
        state="complete",
        started=0,
        seconds=1,
        error=abs(offset),
        scores={"rmse": abs(offset)},
        params=size,
        latency_ms=latency_ms,
        seconds_per_row=1,
        fold_sizes=[(size, 1)] * n_folds,
    )


def records_of(trials):
    return [record(number, *trial) for number, trial in enumerate(trials)]


def picks(trials, **limits):
    y = np.zeros((5, 1))
    chosen = select_picks(records_of(trials), lambda n: y + trials[n][0], y, 1, get_metric("rmse"), Limits(**limits))
    return {name: sorted(selection.shares) for name, selection in chosen.items()}


def test_small_is_the_smallest_within_two_per_cent():
    assert picks([(1.0, 900), (1.019, 50), (1.03, 5)]) == {"best": [0], "single": [0], "small": [1]}


def test_best_is_an_ensemble_when_that_helps_and_fits():
    assert picks([(1.0, 60), (-1.5, 60)])["best"] == [0, 1]
    assert picks([(1.0, 60), (-1.5, 60)], params=100)["best"] == [0]
    assert picks([(1.0, 60), (-1.5, 60)], seconds_per_row=1.5)["best"] == [0]


def test_a_trial_is_weak_only_beside_its_family_and_its_size():
    pruner = Pruner()
    for error in (0.1, 0.2, 0.3):
        pruner.add("ant", Rung(0, error, 1000, ()))
    assert pruner.is_weak("ant", Rung(0, 0.25, 1000, ()))
    assert not pruner.is_weak("ant", Rung(0, 0.15, 1000, ()))
    assert not pruner.is_weak("ant", Rung(0, 0.25, 100, ()))
    assert not pruner.is_weak("ant", Rung(1, 0.25, 1000, ()))
    assert not pruner.is_weak("dndt", Rung(0, 0.25, 1000, ()))


def test_a_trial_is_spared_for_being_fast_or_the_only_one_within_the_limits():
    free, limited = Pruner(), Pruner(Limits(latency_ms=1.9))
    for pruner in (free, limited):
        for error in (0.1, 0.2, 0.3):
            pruner.add("ant", Rung(0, error, 1000, (), latency_ms=2.0))
    assert free.is_weak("ant", Rung(0, 0.25, 1000, (), latency_ms=1.8))
    assert not free.is_weak("ant", Rung(0, 0.25, 1000, (), latency_ms=1.0))
    assert not limited.is_weak("ant", Rung(0, 0.25, 1000, (), latency_ms=1.8))


def test_the_limits_bind_every_pick():
    trials = [(1.0, 900, 5.0), (1.2, 500, 1.0), (1.5, 90, 3.0, True), (2.0, 50, 1.0, True)]
    assert picks(trials) == {"best": [0], "single": [0], "small": [0], "readable": [2]}
    assert picks(trials, latency_ms=2) == {"best": [1], "single": [1], "small": [1], "readable": [3]}
    assert picks(trials, params=60) == {"best": [3], "single": [3], "small": [3], "readable": [3]}
    assert picks(trials, latency_ms=0.5) == {}


def test_an_ensembles_latency_counts_every_fold_of_every_trial():
    trials = [(1.0, 60, 1.0, False, 3), (-1.5, 60, 1.0, False, 3)]
    assert picks(trials, latency_ms=6)["best"] == [0, 1]
    assert picks(trials, latency_ms=5)["best"] == [0]


def test_a_search_for_a_readable_tree_picks_no_ensemble():
    assert picks([(1.0, 60, 1.0, True), (-1.5, 60, 1.0, True)], one_model=True)["best"] == [0]


def test_when_nothing_is_within_the_limits_the_nearest_is_named():
    records = records_of([(1.0, 900, 5.0), (1.2, 500, 1.25), (1.5, 90, 3.0, True)])
    assert Limits(latency_ms=2).shortfall(records, "job") is None
    assert Limits(latency_ms=1).shortfall(records, "job") == (
        "No trial is within --max-latency-ms 1. The nearest is trial 1 (ant), which takes 1.25 ms a row. "
        "Raise the limit, or use that trial as it is: job:1."
    )
    assert "The nearest is trial 2" in Limits(latency_ms=2).why_pick_is_missing("readable", records, "job")


def test_each_front_holds_the_trials_that_none_beats_in_error_and_that_cost():
    records = records_of([(1.0, 900, 5.0), (1.2, 500, 1.0), (1.5, 90, 3.0), (1.5, 95, 0.5), (1.3, 600, 2.0)])
    assert [found.number for found in pareto_front(records, "params")] == [2, 1, 0]
    assert [found.number for found in pareto_front(records, "latency_ms")] == [3, 1, 0]
