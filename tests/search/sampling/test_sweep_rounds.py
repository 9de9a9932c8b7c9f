"""A sweep's trials as a runner gets them, with made-up durations and one real result."""

import math
import time
from dataclasses import replace

import pytest
from without_coordinator import new_job, resume_after_a_crash

from treetune.workers.messages import Report, Rung, TrialFailure
from treetune.workers.trial import Trial

SWEEP = "treenet.heads=3,1,2"


class Runner:
    """Ends each trial as told. The models of a complete one are those that the first was trained to."""

    def __init__(self, **settings):
        self.trials, self._dataset = new_job(sweep=SWEEP, **settings)
        self._result = None

    def complete(self, order, seconds=1.0):
        self._result = self._result or Trial(order, self._dataset).run()
        self.trials.handle_report(order.number, Report(self._result, seconds))

    def fail(self, order):
        self.trials.handle_report(order.number, Report(TrialFailure("It diverged."), 0.1))

    def next_trial(self):
        order = self.trials.begin()
        return None if order is None or order.precedent else order

    def run(self, end=None):
        orders = []
        while order := self.next_trial():
            orders.append(order)
            (end or self.complete)(order)
        return orders


def test_the_orders_of_a_round_differ_in_the_value_alone_and_rounds_in_the_seed_alone():
    orders = Runner(trials=7, budget=3000).run()
    assert [order.config.heads for order in orders] == [3, 1, 2] * 2
    seeds = [order.seed for order in orders]
    assert seeds == [seeds[0]] * 3 + [seeds[3]] * 3
    assert seeds[0] != seeds[3]
    first = orders[0]
    common = {"number": first.number, "seed": first.seed, "deadline": first.deadline}
    assert all(replace(order, **common, config=replace(order.config, heads=3)) == first for order in orders)
    assert first.least_seconds == first.seconds < 3000 / 3  # six trials on two lanes


def test_no_trial_is_raced_or_pruned():
    runner = Runner(budget=3000)
    for error in (0.1, 0.1, 0.1, 9.0, 9.0):
        order = runner.next_trial()
        assert not order.is_heat
        assert runner.trials.handle_report(order.number, Report(Rung(0, error, 100, ()), 1.0))
        runner.complete(order)


def test_the_first_round_is_run_though_the_budget_is_spent():
    orders = Runner(budget=5, started=time.time() - 100).run()
    assert [order.config.heads for order in orders] == [3, 1, 2]
    assert all(order.deadline.seconds_left > order.seconds > 0 for order in orders)


@pytest.mark.parametrize(("seconds", "goes_on"), [(500, True), (1400, False)])
def test_another_round_begins_only_if_all_of_it_fits(seconds, goes_on):
    runner = Runner(budget=3000)  # three trials on two lanes take twice as long as one
    for _ in range(3):
        runner.complete(runner.next_trial(), seconds)
    assert (runner.next_trial() is not None) == goes_on


def test_a_value_that_only_fails_is_given_up_and_the_others_go_on():
    runner = Runner(trials=12)
    orders = runner.run(lambda order: runner.fail(order) if order.config.heads == 1 else runner.complete(order))
    assert [order.config.heads for order in orders] == [3, 1, 2, 3, 1, 2, 3, 2, 3, 2]
    assert {order.seconds for order in orders} == {math.inf}


def test_a_sweep_in_which_all_fails_ends_before_its_budget():
    runner = Runner(budget=3000)
    assert len(runner.run(runner.fail)) == 6


def test_a_trial_that_lost_its_worker_is_repeated_with_its_seed():
    runner = Runner(trials=3)
    lost = runner.next_trial()
    runner.trials.lose(lost.number, "Its worker died.")
    orders = runner.run()
    assert [(order.config.heads, order.seed) for order in orders] == [(heads, lost.seed) for heads in (3, 1, 2)]


def test_a_resumed_sweep_fills_its_gaps_with_the_same_seeds_and_time():
    runner = Runner(trials=6, budget=3000)
    before = [runner.next_trial() for _ in range(4)]
    runner.complete(before[0])
    runner.complete(before[2])
    runner.trials = resume_after_a_crash()
    after = runner.run()
    seeds = before[0].seed, before[3].seed
    assert [(order.config.heads, seeds.index(order.seed)) for order in after] == [(1, 0), (3, 1), (1, 1), (2, 1)]
    assert {order.seconds for order in after} == {before[0].seconds}
