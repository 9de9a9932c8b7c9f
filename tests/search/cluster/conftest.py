import json
import shutil
from types import SimpleNamespace

import psutil
import pytest
from support import customers, require_redis, still_alive, treetune

from treetune.search.system.daemons import Daemons


class LocalCluster(SimpleNamespace):
    """`head` is the home that `cluster up` ran in. `laptop` has only a copy of its addresses."""

    def up(self):
        return treetune(self.head, "cluster", "up", "--cpus=2", "--gpus=0")

    def run(self, *arguments, **options):
        return treetune(self.laptop, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def leaders(self):
        return [psutil.Process(d.pid) for d in Daemons(self.head / "cluster").all().values() if d.is_alive()]

    def processes(self, part=None):
        daemons = Daemons(self.head / "cluster").all()
        members = [member for name, d in daemons.items() if part in (None, name) for member in d.processes()]
        return list({*members, *(child for member in still_alive(members) for child in member.children(True))})


@pytest.fixture(scope="package")
def running_cluster(tmp_path_factory):
    require_redis()
    cluster = LocalCluster(head=tmp_path_factory.mktemp("head"), laptop=tmp_path_factory.mktemp("laptop"))
    data = cluster.laptop / "train.csv"
    customers().to_csv(data, index=False)
    cluster.quick = [data, "--target=churn", "--folds=1", "--families=treenet", "--set=treenet.width=8"]
    try:
        cluster.printed = cluster.up().stdout
        shutil.copy(cluster.head / "cluster.yaml", cluster.laptop)
        yield cluster
    finally:
        processes = cluster.processes()
        treetune(cluster.head, "cluster", "down")
    assert not still_alive(processes)
    assert not (cluster.head / "cluster.yaml").exists()


@pytest.fixture
def cluster(running_cluster, monkeypatch):
    monkeypatch.setenv("TREETUNE_HOME", str(running_cluster.laptop))
    return running_cluster
