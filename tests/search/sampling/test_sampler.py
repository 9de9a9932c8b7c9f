"""The sampler's choices, on trials whose results are made up from their configs."""

import math
import random
import statistics
from dataclasses import asdict

from optuna.trial import create_trial
from support import prepared

from treetune.models.settings.space import Int
from treetune.search.job.records import TrialRecord
from treetune.search.job.spec import make_spec
from treetune.search.planning.drawing import draw, near
from treetune.search.planning.plan import make_plan
from treetune.search.sampling.sampler import Sampler


def search(n_trials, outcome=lambda family, config: {}, **options):
    sampler = Sampler(make_plan(make_spec(options), prepared().dataset.problem), seed=0)
    records, proposals = [], []
    for number in range(n_trials):
        proposals.append(proposal := sampler.propose(records))
        config = asdict(proposal.config)
        result = {"state": "complete", "error": 1.0, "started": 0, "seconds": 0}
        result |= outcome(proposal.family.public_name, config)
        records.append(TrialRecord(number=number, family=proposal.family.public_name, config=config, **result))
        sampler.tell(proposal, records[-1])
    return records, proposals


def test_a_default_search_has_a_short_trial_for_each_own_pick_early_and_few_after():
    records, proposals = search(36)
    assert [record.number for record in records if record.own_pick == "readable"] == [3, 19, 35]
    assert [record.number for record in records if record.own_pick == "scorecard"] == [2, 18, 34]
    assert proposals[3].time_factor < proposals[2].time_factor < 1


def test_in_a_race_an_own_pick_waits_until_the_others_have_had_most_of_the_time():
    def readable_trials(seconds):
        records, _ = search(36, lambda family, config: {"seconds": seconds if "readable" in config else 1})
        return sum(record.own_pick == "readable" for record in records)

    assert readable_trials(seconds=1) == 3
    assert readable_trials(seconds=6) == 1


def test_the_first_trial_is_the_linear_ant_unless_trials_are_few_or_a_setting_rules_it_out():
    def starts_linear(**options):
        [record], _ = search(1, **options)
        return record.config.get("linear", False)

    assert starts_linear(budget="60s")
    assert starts_linear(trials=10)
    assert not starts_linear(trials=9)
    assert not starts_linear(families="treenet")
    assert not starts_linear(set={"ant.width": 8})
    assert not starts_linear(set={"ant.max_levels": 2})


def test_a_poor_linear_ant_does_not_cost_its_family_its_starters():
    _, proposals = search(30, lambda family, config: {"error": 9.0 if config.get("linear") else 1.0}, budget="60s")
    starters = [proposal.config for proposal in proposals if proposal.is_starter and proposal.family.name == "ant"]
    assert any(not config.linear for config in starters)


def test_against_the_clock_only_the_leading_family_gets_longer_trials():
    def lengthened(**options):
        _, proposals = search(30, lambda family, config: {"error": 0.99 if family == "dndt" else 1.0}, **options)
        return [proposal.family.public_name for proposal in proposals if proposal.time_factor > 1]

    families = lengthened(budget="60s")
    assert families[0] == "treenet"
    assert set(families[families.index("dndt") :]) == {"dndt"}
    assert lengthened(trials=30) == lengthened(budget="60s", sampler="random") == []


def test_a_readable_tree_that_keeps_failing_is_given_up_and_its_family_is_not():
    records, _ = search(20, lambda family, config: {"state": "failed"} if "readable" in config else {}, families="ant")
    assert sum(record.own_pick == "readable" for record in records) == 3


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


def families_of(records):
    return [record.family for record in records if not record.own_pick]


def test_counted_trials_take_the_families_in_turn_and_timed_ones_the_starters_in_their_turns():
    assert sorted(families_of(search(4, trials=4)[0])) == ["ant", "dndt", "treenet"]
    assert families_of(search(5, budget="60s")[0]) == ["ant", "treenet", "dndt"]


def test_a_family_that_is_far_behind_loses_its_other_starters():
    def n_starters(error):
        _, proposals = search(30, lambda family, config: {"error": error if family == "dndt" else 1.0}, **options)
        return sum(proposal.is_starter and proposal.family.name == "dndt" for proposal in proposals)

    options = {"families": "treenet,dndt", "budget": "60s"}
    assert n_starters(1.4) == 9
    assert n_starters(1.6) == 2


def test_a_pinned_mode_gets_the_starters_of_that_mode():
    _, proposals = search(3, families="dndt", set={"dndt.mode": "joint"}, budget="60s")
    assert (proposals[0].config.trees, proposals[0].config.columns_per_tree) == (96, 5)


def test_a_resumed_job_learns_from_trials_that_were_drawn_from_fewer_options():
    options = {"families": "dndt", "budget": "60s"}
    records, proposals = search(12, space={"dndt": {"mode": ["joint", "tree", "vote"]}}, **options)
    sampler = Sampler(make_plan(make_spec(options), prepared().dataset.problem), seed=0)
    for record, proposal in zip(records, proposals, strict=True):
        sampler.recall(create_trial(value=1.0, params=proposal.params, distributions=proposal.distributions), record)
    later = [sampler.propose(records) for _ in range(60)]
    assert "grown" in {proposal.params.get("dndt.mode") for proposal in later if not proposal.is_starter}


def test_a_guided_search_closes_in_on_the_best_rate_and_a_random_one_does_not():
    def distance(family, config):
        return {"error": 1 + abs(math.log(config["learning_rate"] / 0.004))}

    def late_error(sampler):
        records, _ = search(60, distance, families="treenet", sampler=sampler)
        return statistics.median(record.error for record in records[30:])

    assert late_error("guided") < 1.3 < 1.6 < late_error("random")


def test_a_variation_stays_in_range_and_keeps_most_of_its_origin():
    space = {f"x{number}": Int(1, 100, log=bool(number % 2)) for number in range(200)}
    varied = list(draw(space, near(dict.fromkeys(space, 95), random.Random(0))).values())
    assert 120 < varied.count(95) < 160
    assert min(varied) >= 1
    assert max(varied) == 100


def test_an_error_of_zero_is_a_result_and_its_family_leads():
    def outcome(family, config):
        return {"error": 0.0 if family == "dndt" else 0.5}

    _, proposals = search(30, outcome, budget="60s")
    assert {proposal.family.name for proposal in proposals[15:] if proposal.time_factor > 1} == {"dndt"}
