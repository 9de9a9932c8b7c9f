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


def test_only_a_workers_first_trial_costs_a_message(seen):
    assert [trial["state"] for trial in seen["healthy"]] == ["complete", "complete"]
    [worker] = {trial["worker"] for trial in seen["healthy"]}
    assert seen["announcements"] == [worker.rpartition(":")[2]]


def test_no_setting_of_tune_is_added_to_the_environment_while_rays_threads_may_read_it(seen):
    assert not [name for name in seen["added_variables"] if name.startswith("TUNE_")]
