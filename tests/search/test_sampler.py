"""The sampler's choices, on trials whose results are made up from their configs."""

import statistics
from dataclasses import asdict

from support import prepared

from treetune.search.limits import is_readable
from treetune.search.plan import make_plan
from treetune.search.records import TrialRecord
from treetune.search.sampler import Sampler
from treetune.search.spec import make_spec


def search(n_trials, outcome=lambda family, config: {}, **options):
    sampler = Sampler(make_plan(make_spec(options), prepared().dataset.problem), seed=0)
    records, proposals = [], []
    for number in range(n_trials):
        proposals.append(proposal := sampler.propose(records))
        config = asdict(proposal.config)
        result = {"state": "complete", "error": 1.0, **outcome(proposal.family, config)}
        records.append(
            TrialRecord(number=number, family=proposal.family, config=config, started=0, seconds=0, **result)
        )
        sampler.tell(proposal, records[-1])
    return records, proposals


def test_a_default_search_has_a_short_readable_trial_second_and_few_after():
    records, proposals = search(34)
    assert [record.number for record in records if is_readable(record)] == [1, 17, 33]
    assert proposals[1].time_factor < 1 == proposals[0].time_factor


def test_a_readable_tree_that_keeps_failing_is_given_up_and_its_family_is_not():
    records, _ = search(20, lambda family, config: {"state": "failed"} if "readable" in config else {}, families="ant")
    assert sum(map(is_readable, records)) == 3


def test_a_search_for_a_readable_tree_tries_nothing_else():
    records, _ = search(6, readable=True, set={"ant.leaves": "linear"})
    assert {(record.family, record.config["leaves"]) for record in records} == {("ant", "linear")}


def test_a_latency_limit_steers_the_sampling_away_from_better_but_slower_configs():
    def wider_is_better_and_slower(family, config):
        return {"error": 1 / config["width"], "latency_ms": config["width"] / 16}

    def late_width(**limit):
        records, _ = search(40, wider_is_better_and_slower, families="treenet", **limit)
        return statistics.median(record.config["width"] for record in records[20:])

    assert late_width(max_latency_ms=2.5) <= 40 < late_width()


def test_a_family_within_the_limit_gets_more_trials_than_a_better_one_beyond_it():
    def outcome(family, config):
        return {"error": 0.1, "latency_ms": 9.0} if family == "treenet" else {"latency_ms": 1.0}

    records, _ = search(40, outcome, families="treenet,dndt", max_latency_ms=2)
    assert sum(record.family == "dndt" for record in records) > 25
