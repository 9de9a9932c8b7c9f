import json
import os
import shutil
import socket
import sys
from types import SimpleNamespace

import pytest
import torch
from support import MLFLOW_OFF, customers, treetune, write_image_folder

from treetune.search.system.addresses import FILE_VARIABLE, VARIABLES, AddressFlags, use_flags

os.environ.update(MLFLOW_OFF)  # some tests import MLflow themselves


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a search, or a module's fixtures, go to one of xdist's processes, which runs it once."""
    for item in items:
        searches = {"finished_search", "image_search"} & {*item.fixturenames}
        item.add_marker(pytest.mark.xdist_group(min(searches, default=item.path.stem)))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("TREETUNE_HOME", str(tmp_path / "home"))
    for variable in (*VARIABLES.values(), FILE_VARIABLE, "MLFLOW_EXPERIMENT_NAME"):
        monkeypatch.setenv(variable, "")  # so that whatever the test sets is taken back
        monkeypatch.delenv(variable)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    use_flags(AddressFlags())
    if "mlflow" in sys.modules:  # the manual's examples set it, as a user would
        sys.modules["mlflow"].set_tracking_uri(None)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture(scope="session")
def finished_search(tmp_path_factory):
    """One real search, run from a folder whose files have the names of modules that treetune imports."""
    folder = tmp_path_factory.mktemp("project")
    for name in ("models/__init__.py", "mlflow/__init__.py", "search.py", "ray.py"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("raise RuntimeError('this is the user\\'s file')")
    customers().to_csv(folder / "train.csv", index=False)
    customers(seed=1, n_rows=150).to_csv(folder / "test.csv", index=False)
    (folder / "job.yaml").write_text(
        "data: train.csv\ntarget: churn\nfolds: 2\n"
        "set: {ant: {epochs: 15, width: 16}, dndt: {epochs: 25}}\n"
        "space: {treenet: {epochs: {low: 10, high: 20}, width: [8, 16], heads: {high: 3}}}\n"
    )
    home = tmp_path_factory.mktemp("home")
    arguments = ["--config", "job.yaml", "--test", "test.csv", "--trials", 30, "--name", "churn", "--json"]
    done = treetune(home, "search", *arguments, cwd=folder)
    return SimpleNamespace(folder=folder, home=home, stderr=done.stderr, result=json.loads(done.stdout))


@pytest.fixture
def job(finished_search, monkeypatch):
    monkeypatch.setenv("TREETUNE_HOME", str(finished_search.home))
    return finished_search


@pytest.fixture(scope="session")
def image_search(tmp_path_factory):
    """One real ANT trial on class folders, with an idle second worker."""
    folder = tmp_path_factory.mktemp("photos")
    home = tmp_path_factory.mktemp("home")
    write_image_folder(folder / "train")
    write_image_folder(folder / "test", n_rows=30, seed=1)
    (folder / "test" / "plain" / "broken.jpg").write_bytes(b"not a photo")
    pins = [f"--set=ant.{pin}" for pin in ("width=8", "growth_epochs=4", "epochs=15", "max_levels=2")]
    done = treetune(home, "search", folder, "--families=ant", "--trials=1", *pins, "--name=stripes", "--json")
    return SimpleNamespace(folder=folder, home=home, stderr=done.stderr, result=json.loads(done.stdout))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    # MLflow's UI names CDNs.
    only_loopback = f"--host-resolver-rules=MAP {socket.gethostname()} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", only_loopback])
