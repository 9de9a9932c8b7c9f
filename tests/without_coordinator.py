"""What tests of the runtime use in place of a coordinator: a small job's `Trials`, and a script with its own Ray."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support import customers, user_environment

from treetune.inputs.dataset import Dataset
from treetune.search.coordination.creation import create_local_job
from treetune.search.coordination.trials import Trials
from treetune.search.job.spec import make_spec
from treetune.search.planning.budget import Budget
from treetune.search.planning.plan import make_plan
from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.study import Study
from treetune.search.system.processes import end_session
from treetune.search.system.workspace import JobFolder


def new_job(name="job", started=None, archive=None, **settings):
    """Create a job of tiny TreeNets in the current home, and return its trials and its dataset."""
    pins = {"treenet.epochs": 1, "treenet.width": 4}
    spec = make_spec({"target": "churn", "families": "treenet", "folds": 1, "set": pins, **settings})
    store = create_local_job(JobFolder.unused(name), spec, {"data": customers(n_rows=60)}, started or time.time())
    return take_up(store, archive)


def take_up(store, archive=None):
    """Return the trials and the dataset of a job whose lease `store` holds."""
    job = store.read_record()
    dataset = Dataset.load(store.folder.dataset)
    budget = Budget(job.started, job.spec.seconds, job.spec.trials, lanes=2, n_test_rows=0)
    plan = make_plan(job.spec, dataset.problem)
    trials = Trials(store.folder, Study(store), job, dataset, plan, budget, lambda ended: None, archive)
    return trials, dataset


def resume_after_a_crash():
    """Take up the job that `new_job` made, as a new coordinator does, and return its trials."""
    store = FileJobStore(JobFolder.named("job"))
    (store.folder.path / "lease.json").unlink()
    assert store.acquire()
    trials, _ = take_up(store)
    return trials


def run_scenarios(script):
    """Run `script` with a scratch folder as its argument and its home, and return the `seen.json` left there."""
    search_path = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # short enough for Ray's sockets
        process = subprocess.Popen(
            [sys.executable, "-P", script, scratch],
            env=user_environment(scratch) | {"PYTHONPATH": os.pathsep.join(search_path)},
            cwd=scratch,
            start_new_session=True,
        )
        try:
            assert process.wait(600) == 0
        finally:
            process.kill()
            end_session(process.pid)
        return json.loads(Path(scratch, "seen.json").read_text())
