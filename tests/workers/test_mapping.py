from pathlib import Path

import pytest
from without_coordinator import run_scenarios

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def seen():
    return run_scenarios(Path(__file__).with_name("mapping_scenarios.py"))


def test_jobs_run_at_the_same_time_on_different_workers_with_the_same_rows(seen):
    assert seen["together"] == [[0, False, 350], [1, True, 350]]


def test_serial_and_parallel_growth_give_the_same_weights(seen):
    for frontier in ("leaf", "level"):
        assert seen[frontier]["same"]
        assert seen[frontier]["steps"] > 1


def test_a_job_whose_worker_dies_is_run_again(seen):
    assert seen["death"] == [[0, True, 350], [1, True, 350]]


def test_on_a_full_cluster_the_trial_does_all_the_work_itself(seen):
    assert (seen["full"]["same"], seen["full"]["workers"]) == (True, 1)


def test_jobs_ask_for_the_trials_share_of_a_gpu_in_a_reused_process(seen):
    first, second = seen["shares"]
    assert first == second
    assert first[0] == 0.5


def test_a_reused_process_follows_its_reservation_to_another_gpu(seen):
    assert seen["gpus"] == [[0, "15,13"], [1, "15,13"]]
