import pytest
import requests
from mlflow.exceptions import MlflowException

from treetune.search.coordination.creation import new_record
from treetune.search.job.records import TrialRecord
from treetune.search.job.spec import make_spec
from treetune.search.storage.study import EndedTrial
from treetune.search.tracking import tracker as tracker_module
from treetune.search.tracking.runs import JobRun
from treetune.search.tracking.tracker import Tracker, patiently

OUTAGE = MlflowException("It is down")
REFUSAL = MlflowException.invalid_parameter_value("Not that name")


class Flaky:
    """Raises each of its errors in turn, and then works."""

    def __init__(self, *errors):
        self.errors = list(errors)
        self.n_calls = 0

    def __call__(self, run=None):
        self.n_calls += 1
        if self.errors:
            raise self.errors.pop(0)


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(tracker_module, "_RETRY_SECONDS", 0.001)


@pytest.fixture(scope="module")
def store_uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db"


@pytest.fixture
def record(store_uri):
    return new_record(make_spec({"target": "y"}), "job", 0.0).model_copy(update={"tracking_uri": store_uri})


def trial(number):
    return EndedTrial(TrialRecord(number=number, family="dndt", config={}, state="failed", started=0, seconds=1))


def children_of(run):
    return run.client.search_runs([run.experiment_id], f"tags.mlflow.parentRunId = '{run.run_id}'")


def test_writes_outlast_an_outage_and_one_that_is_refused_for_good_is_dropped(record):
    tracker = Tracker(JobRun(record))
    writes = [Flaky(OUTAGE, OUTAGE), Flaky(REFUSAL), Flaky()]
    for write in writes:
        tracker.write(write)
    tracker.start()
    assert tracker.close(patience=300) == "Not that name"
    assert [write.n_calls for write in writes] == [3, 1, 1]


def test_when_patience_ends_the_later_writes_are_not_made(record):
    tracker = Tracker(JobRun(record))
    later = Flaky()
    tracker.write(Flaky(*[OUTAGE] * 100_000))
    tracker.write(later)
    tracker.start()
    assert tracker.close(patience=0) == "It is down"
    assert not later.n_calls


def test_a_run_that_was_made_by_a_write_that_seemed_to_fail_is_not_made_again(record, monkeypatch):
    run = JobRun(record)
    run.schedule()
    create_run = run.client.create_run
    lose_the_answer = Flaky(OUTAGE)

    def create_run_unreliably(*arguments):
        created = create_run(*arguments)
        lose_the_answer()
        return created

    monkeypatch.setattr(run.client, "create_run", create_run_unreliably)
    tracker = Tracker(run)
    tracker.write(lambda run: run.log_trial(trial(0)))
    tracker.start()
    assert tracker.close(patience=300) is None
    assert [child.info.status for child in children_of(run)] == ["FAILED"]


def test_a_users_own_child_run_is_left_alone_on_resume_and_on_delete(record):
    run = JobRun(record)
    run_id = run.schedule()
    run.log_trial(trial(0))
    own = run.client.create_run(run.experiment_id, tags={"mlflow.parentRunId": run_id}).info.run_id
    resumed = JobRun(record, run_id)
    resumed.log_trial(trial(0))
    resumed.log_trial(trial(1))
    JobRun(record, run_id).end_leftovers()
    assert len(children_of(run)) == 3
    assert run.client.get_run(own).info.status == "RUNNING"


def test_patiently_repeats_through_an_outage_and_warns_once(caplog):
    work = Flaky(OUTAGE, requests.ConnectionError())
    patiently(work, seconds=300)
    assert work.n_calls == 3
    assert caplog.messages == ["Waiting for MLflow: It is down"]


@pytest.mark.parametrize(("error", "seconds"), [(REFUSAL, 300), (OSError("No space"), 300), (OUTAGE, 0)])
def test_patiently_raises_a_refusal_any_other_error_and_an_outage_that_lasts(error, seconds):
    with pytest.raises(type(error)):
        patiently(Flaky(error), seconds)


def test_held_writes_wait_until_they_are_let_go(record, monkeypatch):
    monkeypatch.setattr(tracker_module, "_SECONDS_BETWEEN_HELD_WRITES", 3600)
    tracker = Tracker(JobRun(record))
    tracker.hold_back(True)
    tracker.write(write := Flaky())
    tracker.start()
    tracker._thread.join(0.2)
    assert (tracker.run.run_id, write.n_calls) == (None, 0)
    assert tracker.close(patience=60) is None
    assert write.n_calls == 1
