from pathlib import Path

import pytest
from without_coordinator import run_scenarios


@pytest.fixture(scope="module")
def seen():
    return run_scenarios(Path(__file__).with_name("timeout_scenarios.py"))


def test_the_timeout_of_a_workers_first_trial_counts_from_the_end_of_its_imports(seen):
    [trial] = seen["endless"]
    assert seen["imported"]
    assert (trial["state"], trial["reason"]) == ("failed", "It hung, or was too slow: no result in 1 s.")


def test_a_worker_that_never_ends_its_imports_has_a_bound_of_its_own(seen):
    [trial] = seen["never_imported"]
    assert (trial["state"], trial["reason"]) == ("failed", "Its worker did not load its libraries and the data in 2 s.")


def test_a_pruned_trial_stops_at_its_rung_and_leaves_its_worker_to_the_next(seen):
    trials = seen["faltering"][:3]
    assert [trial["state"] for trial in trials] == ["complete", "pruned", "complete"]
    assert len({trial["worker"] for trial in trials}) == 1
    assert not seen["went_on"]


def test_a_worker_that_raises_is_replaced(seen):
    first, *_, broken, last = seen["faltering"]
    assert broken["reason"] == "Its worker died. RuntimeError: the device is broken"
    assert last["state"] == "complete"
    assert last["worker"] != first["worker"]
