"""Adds what users hold beside saved models to a release's folder: python tests/stored/make_homes.py FOLDER.

That is a home with its registry, a cluster's state, pickled estimators, and the list of the public interface. Only
public commands are used, so it runs against any installed release. Run it as root, under a host name that may be
published. A file that is committed is never made again.
"""

import json
import os
import pickle
import shutil
import signal
import sys
import tarfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import psutil
import redis
import yaml
from holdings import MADE_IN, answers_of, dated_customers, new_rows
from interface import public_interface
from support import customers, n_complete, start, wait_for
from support import treetune as run_command

import treetune

PINS = {
    "ant": {"width": 4, "epochs": 3, "growth_epochs": 1, "max_levels": 1, "max_leaves": 4},
    "dndt": {"mode": "joint", "trees": 2, "columns_per_tree": 2, "epochs": 3},
}
SEARCH = ["--config=job.yaml", "--target=churn", "--families=ant,dndt", "--folds=2", "--workers=1"]
N_UNFINISHED_TRIALS = 8


def make_home(release, answers):
    """Two finished jobs that were each the champion, and one whose coordinator was killed."""
    home = MADE_IN / "home"
    for seed, job in enumerate(["january", "february"]):
        run_command(
            home, "search", "train.csv", *SEARCH, "--test=test.csv", "--trials=4", f"--seed={seed}", "--name", job
        )
        run_command(home, "promote", job, "--as=churn", "--force")
    command = start(home, "search", "train.csv", *SEARCH, f"--trials={N_UNFINISHED_TRIALS}", "--name=unfinished")
    wait_for(lambda: n_complete(home, "unfinished") >= 2)
    for process in psutil.Process(command.pid).children():
        process.send_signal(signal.SIGKILL)
    command.communicate()

    os.environ["TREETUNE_HOME"] = str(home)
    models = ["january", "january:readable", "february", "unfinished:0", "models:/churn/1", "models:/churn@champion"]
    answers["home"] = {model: answers_of(treetune.load(model)) for model in models}
    pack(home, release / "home.tar.xz", leave_out={"coordinator.log", "reserve", "report.html"})


def make_cluster(release, answers):
    """A finished job and a cancelled one: their keys in Redis, and MLflow's database and files."""
    head = MADE_IN / "head"
    os.environ["TREETUNE_HOME"] = str(head)
    run_command(head, "cluster", "up", "--cpus=1", "--gpus=0")
    try:
        run_command(head, "submit", "train.csv", *SEARCH, "--trials=3", "--name=finished", "--wait")
        run_command(head, "submit", "train.csv", *SEARCH, f"--trials={N_UNFINISHED_TRIALS}", "--name=unfinished")
        wait_for(lambda: treetune.status("unfinished").trials.complete >= 2)
        assert treetune.cancel("unfinished").state == "cancelled"
        models = ["finished", "finished:readable", "unfinished:0"]
        answers["cluster"] = {model: answers_of(treetune.load(model)) for model in models}
        addresses = yaml.safe_load((head / "cluster.yaml").read_text())
        client = redis.Redis.from_url(addresses["redis"], password=addresses["redis_password"], decode_responses=True)
        (release / "redis.json").write_text(json.dumps(redis_keys(client), sort_keys=True))
    finally:
        run_command(head, "cluster", "down")
    kept = {"mlflow.db", "artifacts"}
    pack(head / "cluster", release / "cluster.tar.xz", leave_out={*os.listdir(head / "cluster")} - kept)  # noqa: PTH208


def redis_keys(client):
    readers = {"string": client.get, "hash": client.hgetall, "set": lambda key: sorted(client.smembers(key))}
    return {key: readers[client.type(key)](key) for key in client.scan_iter() if not key.endswith(":lease")}


def make_estimators(release, answers):
    (release / "estimators").mkdir()
    rows = dated_customers()
    estimators = {
        "classifier": treetune.TreeSearchClassifier(trials=3, families="ant,dndt", set=PINS, folds=2, random_state=0),
        "regressor": treetune.TreeSearchRegressor(trials=1, readable=True, set={"ant.max_leaves": 4}, random_state=0),
    }
    estimators["classifier"].fit(rows.drop(columns="churn"), rows["churn"])
    estimators["regressor"].fit(rows.drop(columns="churn"), customers("regression", len(rows))["spend"])
    answers["estimators"] = {}
    for name, estimator in estimators.items():
        (release / "estimators" / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        answers["estimators"][name] = answers_of(estimator.predictor_)
        assert len(estimator.predict(new_rows())) == len(new_rows())


def pack(folder, archive, leave_out):
    with tarfile.open(archive, "x:xz") as tar:
        tar.add(folder, ".", filter=lambda member: None if Path(member.name).name in leave_out else member)


def main(release):
    MADE_IN.mkdir(parents=True)
    os.chdir(MADE_IN)
    try:
        dated_customers().to_csv("train.csv", index=False)
        dated_customers(seed=2).to_csv("test.csv", index=False)
        Path("job.yaml").write_text(yaml.safe_dump({"set": PINS}))
        answers = {}
        make_estimators(release, answers)
        make_home(release, answers)
        (release / "interface.txt").write_text("".join(f"{line}\n" for line in sorted(public_interface(release))))
        make_cluster(release, answers)
        (release / "answers.json").write_text(json.dumps(answers))
    finally:
        shutil.rmtree(MADE_IN)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
