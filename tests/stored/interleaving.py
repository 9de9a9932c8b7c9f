"""Real processes that promote, roll back and delete at once, some of which die between two of their writes."""

import itertools
import json
import multiprocessing
import os
import random
import signal
import time
from pathlib import Path

import treetune
from treetune.search.promotion import registry
from treetune.search.tracking.client import download_artifacts, open_client

WRITES = (
    "create_registered_model",
    "create_model_version",
    "set_registered_model_tag",
    "set_registered_model_alias",
    "delete_logged_model",
)
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["treetune.search.control.promoting", "mlflow.store.tracking.sqlalchemy_store"])


def act(environment, folder, action, target, delay, dies_after):
    """Do one thing, noting each move of the alias as it is made. A fresh process's replay would take ten seconds."""
    from mlflow import MlflowClient

    os.environ.update(environment)
    count = itertools.count(1)

    def noting(name, write):
        def noted(client, *arguments, **options):
            result = write(client, *arguments, **options)
            if name == "set_registered_model_alias":
                with Path(folder, "moves").open("a") as moves:
                    moves.write(json.dumps([action, int(arguments[2])]) + "\n")
            if next(count) == dies_after:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return noted

    def replay(client, location, *examples):
        assert list(download_artifacts(client, location, Path(folder, str(os.getpid()))).rglob("model.json"))
        time.sleep(delay)

    for name in WRITES:
        setattr(MlflowClient, name, noting(name, getattr(MlflowClient, name)))
    registry.replay = replay
    time.sleep(delay)
    try:
        if action == "promote":
            treetune.promote(target, "raced", force=True)
        else:
            getattr(treetune, action)(target)
    except treetune.InputError:
        os._exit(2)


def interleave(seed, models, jobs, folder, chance_of_death):
    """Start them all at once, and check that the registry is what doing them one after another would have left."""
    rng = random.Random(seed)
    actions = [("promote", rng.choice(models)) for _ in range(6)] + [("rollback", "raced")] * 2
    processes = []
    for action, target in [*actions, ("delete", rng.choice(jobs))]:
        dies_after = rng.randint(1, 3) if rng.random() < chance_of_death else None
        delay = rng.uniform(0, 0.3) if action == "promote" else rng.uniform(0.2, 2)
        processes.append(
            PROCESSES.Process(target=act, args=(dict(os.environ), folder, action, target, delay, dies_after))
        )
        processes[-1].start()
    for process in processes:
        process.join(300)
    assert {process.exitcode for process in processes} <= {0, 2, -signal.SIGKILL}

    champions = []
    for action, version in map(json.loads, Path(folder, "moves").read_text().splitlines()):
        champions = [*champions, version] if action == "promote" else champions[:-1]
        assert champions[-1] == version
    versions = open_client().search_model_versions("name = 'raced'")
    assert len({version.tags["treetune.model_digest"] for version in versions}) == len(versions)
    for version in versions:
        assert treetune.load(f"models:/raced/{version.version}").classes.tolist() == ["no", "yes"]
    assert int(open_client().get_model_version_by_alias("raced", "champion").version) == champions[-1]
    assert [treetune.rollback("raced").version for _ in champions[1:]] == champions[-2::-1]
