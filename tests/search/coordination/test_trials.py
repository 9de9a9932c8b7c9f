import shutil
import time
from concurrent.futures import Future

import pytest
from support import customers

from treetune.inputs.dataset import Dataset
from treetune.search.coordination.creation import create_local_job
from treetune.search.coordination.trials import Trials
from treetune.search.job.spec import make_spec
from treetune.search.planning.budget import Budget
from treetune.search.planning.plan import make_plan
from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.study import Study
from treetune.search.system.workspace import JobFolder
from treetune.workers.messages import Report, TrialFailure
from treetune.workers.trial import Trial


def new_job(started=None, archive=None, **options):
    pins = {"treenet.epochs": 1, "treenet.width": 4}
    spec = make_spec({"target": "churn", "families": "treenet", "folds": 1, "set": pins, **options})
    store = create_local_job(JobFolder.unused("job"), spec, {"data": customers(n_rows=60)}, started or time.time())
    return take_up(store, archive)


def take_up(store=None, archive=None):
    if store is None:
        (store := FileJobStore(JobFolder.named("job"))).folder.path.joinpath("lease.json").unlink()
        assert store.acquire()
    job, dataset = store.read_record(), Dataset.load(store.folder.dataset)
    budget = Budget(job.started, job.spec.seconds, job.spec.trials, lanes=2, n_test_rows=0)
    plan = make_plan(job.spec, dataset.problem)
    return Trials(store.folder, Study(store), job, dataset.problem, plan, budget, lambda ended: None, archive), dataset


def finish(trials, order, dataset):
    trials.handle_report(order.number, Report(Trial(order, dataset).run(), 0.1))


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
        trials.handle_report(order.number, Report(TrialFailure("no"), 0.0))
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
    trials.stop_running("The budget ran out.", "pruned")
    assert [record.state for record in trials.records] == ["complete", "pruned"]


def test_counted_trials_share_the_time_by_rounds():
    trials, _ = new_job(budget="1000s", trials=4)
    assert [trials.begin().seconds for _ in range(2)] == pytest.approx([495, 495], rel=0.05)


def test_a_config_that_loses_its_worker_is_tried_once_more():
    trials, _ = new_job(trials=1)
    configs = []
    for _ in range(3):
        configs.append((order := trials.begin()).config)
        trials.lose(order.number, "Its worker died.")
    assert configs[0] == configs[1] != configs[2]


def test_a_node_that_takes_many_trials_with_it_does_not_end_the_search():
    trials, _ = new_job(budget="1h")
    for order in [trials.begin() for _ in range(12)]:
        trials.lose(order.number, "Its worker died.")
    assert trials.begin() is not None


def test_a_resumed_job_keeps_its_trials_and_replaces_the_orphan():
    before, dataset = new_job(trials=3)
    done, orphan = before.begin(), before.begin()
    finish(before, done, dataset)
    after, _ = take_up()
    assert after.records[0] == before.records[0]
    assert [(r.number, r.state) for r in after.records] == [(0, "complete"), (1, "failed")]
    replacement, last = after.begin(), after.begin()
    assert (replacement.number, replacement.config) == (2, orphan.config)
    assert last.config != done.config
    assert after.begin() is None


def test_a_trial_whose_model_is_gone_no_longer_counts():
    before, dataset = new_job(trials=1)
    finish(before, before.begin(), dataset)
    shutil.rmtree(JobFolder.named("job").trial(0))
    after, _ = take_up()
    assert (after.complete, after.begin().number) == ([], 1)


def test_a_trial_hangs_only_once_a_worker_has_it(monkeypatch):
    trials, _ = new_job(trials=2, trial_timeout="30s")
    started, _ = trials.begin(), trials.begin()
    trials.mark_started(started.number)
    later = time.time() + 31
    monkeypatch.setattr(time, "time", lambda: later)
    assert trials.give_up_hung() == [started.number]
    assert "hung" in trials.records[0].reason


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
