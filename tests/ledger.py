"""What must hold of a job that has ended, whatever befell it. As a script, it prints the job's trial runs."""

import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from treetune.search.control.jobs import find_job
from treetune.search.control.references import find_pick
from treetune.search.storage.file_store import FileJobStore
from treetune.search.storage.study import Study
from treetune.search.storage.trial_store import StoredTrials
from treetune.search.system.workspace import JobFolder
from treetune.search.tracking.archive import JobArchive
from treetune.search.tracking.client import open_client


def complete_trials(name):
    return set(Study(find_job(name).store).complete_numbers())


def audit(name, finished_earlier=()):
    """Every finished trial has its model, each trial has one run, and none is left running. Returns those runs."""
    job = find_job(name).store
    summary, complete = job.status(), complete_trials(name)
    assert summary.in_mlflow, summary.warnings
    assert complete >= set(finished_earlier)
    client = open_client(summary.tracking_uri)
    if isinstance(job, FileJobStore):
        assert set(StoredTrials(job.folder).numbers()) == complete
    else:
        assert set(JobArchive(client, summary.run_id, JobFolder(Path())).trial_numbers()) >= complete
    for pick in (min(complete), max(complete), *summary.picks):
        assert find_pick(f"{name}:{pick}").read().members

    experiment = client.get_run(summary.run_id).info.experiment_id
    runs = client.search_runs([experiment], f"tags.`treetune.job` = '{name}'", max_results=5000)
    assert {run.info.status for run in runs} <= {"FINISHED", "FAILED", "KILLED"}
    assert [run.info.run_id for run in runs if run.data.tags["treetune.kind"] == "job"] == [summary.run_id]
    children = [run for run in runs if run.data.tags["treetune.kind"] == "trial"]
    counts = summary.trials.model_dump()
    assert sorted(int(run.data.tags["treetune.trial"]) for run in children) == list(range(sum(counts.values())))
    assert Counter(run.data.tags["treetune.state"] for run in children) == Counter(counts)
    assert counts["complete"] == len(complete)
    return children


def growth_workers(run):
    with tempfile.TemporaryDirectory() as scratch:
        steps = json.loads(Path(open_client().download_artifacts(run.info.run_id, "growth.json", scratch)).read_text())
    return sorted({candidate["worker"] for step in steps for candidate in step["candidates"]})


if __name__ == "__main__":
    described = []
    for run in audit(sys.argv[1]):
        has_grown = run.data.tags["treetune.state"] == "complete" and "growth_seconds" in run.data.metrics
        candidates = growth_workers(run) if has_grown else []
        described.append({**run.data.tags, "gpus": run.data.metrics.get("gpus", 0), "candidates": candidates})
    print(json.dumps(described))
