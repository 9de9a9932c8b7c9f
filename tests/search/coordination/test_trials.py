import shutil
import time
from concurrent.futures import Future

import pytest
from without_coordinator import new_job, resume_after_a_crash

from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.study import Study
from treetune.search.system.workspace import JobFolder
from treetune.workers.messages import Report, TrialFailure
from treetune.workers.trial import Trial


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on by some seconds."""

    def move_on(seconds):
        later = time.time() + seconds
        monkeypatch.setattr(time, "time", lambda: later)

    return move_on


def finish(trials, order, dataset):
    trials.handle_report(order.number, Report(Trial(order, dataset).run(), 0.1))


def test_a_failed_trial_is_replaced_and_not_counted():
    trials, dataset = new_job(trials=2)
    first = trials.begin()
    second = trials.begin()
    assert trials.begin() is None
    trials.lose(first.number, "Its worker died.")
    for order in (second, trials.begin()):
        finish(trials, order, dataset)
    assert trials.begin().precedent is not None  # no more trials, but the best one's refit
    assert [(record.number, record.state) for record in trials.records] == [
        (0, "failed"),
        (1, "complete"),
        (2, "complete"),
    ]


def test_a_search_that_only_fails_gives_up_early():
    trials, _ = new_job(budget="1h")
    while order := trials.begin():
        trials.handle_report(order.number, Report(TrialFailure("no"), 0.0))
    assert len(trials.records) == 3


def test_a_spent_budget_still_yields_one_model_and_no_more():
    trials, dataset = new_job(started=time.time() - 100, budget="10s")
    order = trials.begin()
    assert not trials.is_out_of_time()
    finish(trials, order, dataset)
    assert trials.begin() is None
    assert len(trials.complete) == 1


def test_a_trial_that_overruns_is_given_up_once_there_is_a_model(wait):
    trials, dataset = new_job(budget="100s")
    first = trials.begin()
    trials.begin()
    finish(trials, first, dataset)
    assert not trials.is_out_of_time()
    wait(105)
    assert trials.is_out_of_time()
    trials.stop_running("The budget ran out.", "pruned")
    assert [record.state for record in trials.records] == ["complete", "pruned"]


def test_counted_trials_share_the_time_by_rounds():
    trials, _ = new_job(budget="1000s", trials=4)
    assert [trials.begin().seconds for _ in range(2)] == pytest.approx([495, 495], rel=0.05)


def test_a_config_that_loses_its_worker_is_tried_once_more():
    trials, _ = new_job(trials=1)
    configs = []
    for _ in range(3):
        order = trials.begin()
        configs.append(order.config)
        trials.lose(order.number, "Its worker died.")
    assert configs[0] == configs[1] != configs[2]


def test_a_node_that_takes_many_trials_with_it_does_not_end_the_search():
    trials, _ = new_job(budget="1h")
    for order in [trials.begin() for _ in range(12)]:
        trials.lose(order.number, "Its worker died.")
    assert trials.begin() is not None


def test_a_resumed_job_keeps_its_trials_and_replaces_the_orphan():
    before, dataset = new_job(trials=3)
    done = before.begin()
    orphan = before.begin()
    finish(before, done, dataset)
    after = resume_after_a_crash()
    assert after.records[0] == before.records[0]
    assert [(record.number, record.state) for record in after.records] == [(0, "complete"), (1, "failed")]
    replacement = after.begin()
    last = after.begin()
    assert (replacement.number, replacement.config) == (2, orphan.config)
    assert last.config != done.config
    assert after.begin() is None


def test_a_trial_whose_model_is_gone_no_longer_counts():
    before, dataset = new_job(trials=1)
    finish(before, before.begin(), dataset)
    shutil.rmtree(JobFolder.named("job").trial(0))
    after = resume_after_a_crash()
    assert (after.complete, after.begin().number) == ([], 1)


def test_a_trial_hangs_only_once_a_worker_has_it(wait):
    trials, _ = new_job(trials=2, trial_timeout="30s")
    started = trials.begin()
    trials.begin()
    trials.mark_started(started.number)
    wait(31)
    assert trials.give_up_hung() == [started.number]
    assert "hung" in trials.records[0].reason


def test_the_timeout_counts_from_when_a_new_worker_is_ready(wait):
    trials, _ = new_job(trials=1, trial_timeout="10s")
    order = trials.begin()
    trials.mark_started(order.number, grace=120)
    wait(50)
    assert trials.give_up_hung() == []
    trials.mark_started(order.number)
    wait(9)
    assert trials.give_up_hung() == []
    wait(2)
    assert trials.give_up_hung() == [order.number]
    assert trials.records[0].seconds == pytest.approx(11)


@pytest.mark.parametrize(
    ("settings", "limit"), [({"trial_timeout": "1h"}, 3600), ({"trial_timeout": 9}, 120), ({}, 120)]
)
def test_a_worker_that_never_gets_ready_is_lost_and_its_config_tried_again(settings, limit, wait):
    trials, _ = new_job(trials=1, **settings)
    order = trials.begin()
    trials.mark_started(order.number, grace=120)
    wait(limit - 5)
    assert trials.give_up_hung() == []
    wait(6)
    assert trials.give_up_hung() == [order.number]
    assert trials.records[0].reason == f"Its worker did not load its libraries and the data in {limit} s."
    assert trials.begin().config == order.config


def test_a_trials_end_is_one_write_which_a_full_disk_does_not_tear(monkeypatch):
    trials, _ = new_job(trials=2)
    order = trials.begin()
    append = FileJobStore.append_journal
    sizes = []

    def append_from_the_second_try(store, position, entries):
        sizes.append(len(entries))
        if len(sizes) == 1:
            raise OSError("No space left on device")
        append(store, position, entries)

    monkeypatch.setattr(FileJobStore, "append_journal", append_from_the_second_try)
    with pytest.raises(OSError, match="No space"):
        trials.lose(order.number, "Its worker died.")
    trials.stop_running("The search broke off.", "failed")
    assert len(sizes) == 2
    assert [record.reason for record in resume_after_a_crash().records] == ["The search broke off."]


def test_a_trial_frees_its_lane_at_once_and_is_recorded_only_when_its_files_are_durable():
    copy = Future()
    trials, dataset = new_job(trials=1, archive=lambda number: copy)
    finish(trials, trials.begin(), dataset)
    trials.settle()
    study = Study(FileJobStore(JobFolder.named("job")))
    assert (trials.n_running, trials.begin(), trials.records, study.complete_numbers()) == (0, None, [], [])
    copy.set_result(None)
    trials.settle()
    assert Study(FileJobStore(JobFolder.named("job"))).complete_numbers() == [0]
