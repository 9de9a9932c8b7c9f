"""The `Trials` of a small job, without a coordinator."""

import time

from support import customers

from treetune.inputs.dataset import Dataset
from treetune.search.coordination.creation import create_local_job
from treetune.search.coordination.trials import Trials
from treetune.search.job.spec import make_spec
from treetune.search.planning.budget import Budget
from treetune.search.planning.plan import make_plan
from treetune.search.storage.study import Study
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
    trials = Trials(store.folder, Study(store), job, dataset.problem, plan, budget, lambda ended: None, archive)
    return trials, dataset
