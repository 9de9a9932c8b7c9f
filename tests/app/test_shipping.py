import ast
import base64
import json
import os
import re
import socket
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from importlib.metadata import packages_distributions
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest
from support import (
    DERIVE_ALL,
    customers,
    prepared,
    reviews,
    run_trial,
    saved_model,
    start,
    still_alive,
    treetune,
    wait_for,
    write_image_folder,
)

from treetune import load
from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table
from treetune.search.shipping.exporting import export_model
from treetune.search.shipping.model_server import serve_model
from treetune.search.system.processes import end_session
from treetune.search.system.servers import answers, free_port

MLFLOW_OFF = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
SMALL = {"width": 8, "epochs": 5, "batch_size": 32}


def awkward_customers(n_rows, seed):
    """Text that other readers take for gaps or numbers, beside real gaps."""
    rng = np.random.default_rng(seed)
    rows = customers("multiclass", n_rows, seed)
    return rows.assign(
        tier=rows.tier.replace({"12": "None"}),
        code=pd.Categorical(rng.choice(["007", "7", "NA", "null", 'é, "x"', None], n_rows)),
        age=rows.age.astype("Int64").mask(rng.random(n_rows) < 0.1),
        paid=pd.array(rng.choice([True, False, None], n_rows), dtype="boolean"),
        review=reviews(n_rows=n_rows, seed=seed).review.str.replace(" was ", ', "été"\n'),
    )


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    data = prepare_table(awkward_customers(300, seed=0), ["tier"])
    folder = tmp_path_factory.mktemp("table")
    saved = saved_model(data, run_trial(data, "treenet", SMALL | DERIVE_ALL))
    export_model(saved, folder / "model")
    rows = awkward_customers(40, seed=1)
    rows.to_csv(folder / "rows.csv", index=False)
    return SimpleNamespace(saved=saved, model=folder / "model", rows=rows, file=folder / "rows.csv")


def ask(port, body):
    kind, content = ("text/csv", body) if isinstance(body, str) else ("application/json", json.dumps(body))
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/invocations", content.encode(), {"Content-Type": kind})
    response = connection.getresponse()
    answer = json.load(response, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))
    connection.close()
    return pd.DataFrame(answer["predictions"]) if response.status == 200 else (response.status, answer["message"])


def test_serve_answers_as_predict_does_on_loopback_until_it_is_stopped(table, home):
    expected = load(table.model).predict_frame(table.file)
    assert list(expected) == ["prediction", "proba_007", "proba_B", "proba_None"]
    records = json.loads(table.rows.to_json(orient="records"))
    requests = [
        table.file.read_text(),
        "\ufeff" + table.rows.iloc[:, ::-1].to_csv(index=False, sep=";"),
        {"dataframe_records": records},
        {"dataframe_split": json.loads(table.rows.to_json(orient="split"))},
        {"instances": records},
        {"inputs": {name: [record[name] for record in records] for name in table.rows}},
    ]
    process = start(
        home, "serve", table.model, "--workers=1", PATH="/usr/bin:/bin", MLFLOW_TRACKING_PASSWORD="not-for-the-server"
    )
    try:
        port = int(re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1])
        for request in requests:
            pd.testing.assert_frame_equal(ask(port, request), expected, rtol=1e-6)
        status, message = ask(port, table.rows.assign(age="old").to_csv(index=False))
        assert (status, "Column 'age' should hold numbers" in message) == (400, True)
        assert "missing inputs ['plan']" in ask(port, table.rows.drop(columns="plan").to_csv(index=False))[1]
        assert ask(port, "")[0] == ask(port, {"inputs": str(table.file)})[0] == 400

        header, *lines = table.rows.drop(columns="review").assign(review="fine").to_csv(index=False).splitlines()
        gaps = "," * header.count(",")
        spaced = ask(port, "\n".join([header, gaps, lines[0], gaps, lines[1], gaps]))
        pd.testing.assert_frame_equal(spaced[1::2].reset_index(drop=True), ask(port, "\n".join([header, *lines[:2]])))
        with ThreadPoolExecutor(16) as clients:
            one_by_one = clients.map(lambda record: ask(port, {"dataframe_records": [record]}), records)
        pd.testing.assert_frame_equal(pd.concat(one_by_one, ignore_index=True), expected, rtol=1e-4)

        children = psutil.Process(process.pid).children(recursive=True)
        assert all(child.environ().items() >= MLFLOW_OFF.items() for child in children)
        assert not any("not-for-the-server" in child.environ().values() for child in children)
        assert {held.laddr.ip for child in children for held in child.net_connections()} == {"127.0.0.1"}
    finally:
        process.terminate()
        process.communicate(timeout=60)
    assert process.returncode == 0
    assert not still_alive(children)


@pytest.mark.slow
def test_a_server_of_several_workers_ends_with_its_command_even_if_that_is_killed(table, home):
    process = start(home, "serve", table.model, "--workers=2", f"--port={free_port([0])}")
    port = int(re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[1])
    assert len(ask(port, table.file.read_text())) == len(table.rows)
    children = psutil.Process(process.pid).children(recursive=True)
    scratch = Path(children[0].cwd())
    process.kill()
    process.communicate()
    wait_for(lambda: not still_alive(children) and not scratch.exists(), seconds=30)
    assert wait_for(lambda: free_port([port]), seconds=30) == port


@pytest.mark.slow
def test_plain_mlflow_serves_an_exported_model_of_images(tmp_path):
    data = prepared("images", n_rows=30)
    export_model(saved_model(data, run_trial(data, "treenet", SMALL | {"depth": 1})), tmp_path / "model")
    files = sorted(write_image_folder(tmp_path / "photos", n_rows=3, seed=1).rglob("*.png"))
    expected = load(tmp_path / "model").predict_frame(files).drop(columns="file")
    images = [base64.b64encode(file.read_bytes()).decode() for file in files]

    port = free_port([0])
    programs = Path(sys.executable).parent
    server = subprocess.Popen(
        [programs / "mlflow", "models", "serve", "-m", "model", "--env-manager", "local", "--port", str(port)],
        env=os.environ | MLFLOW_OFF | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"},
        cwd=tmp_path,
        start_new_session=True,
    )
    try:
        wait_for(lambda: answers(port) or server.poll() is not None)
        records = [{"image": image} for image in images]
        for request in ("\n".join(["image", *images]), {"dataframe_records": records}, {"inputs": {"image": images}}):
            pd.testing.assert_frame_equal(ask(port, request), expected, rtol=1e-6)
        mixed = ask(port, {"dataframe_records": [records[0], {"image": str(files[0])}]})
        assert mixed.prediction.isna().tolist() == mixed.error.astype(bool).tolist() == [False, True]
    finally:
        end_session(server.pid)
        server.wait()


def test_a_port_in_use_is_refused(table):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"Port {port} is in use"), serve_model(table.saved, port):
            pass


def test_export_writes_a_pick_and_takes_nothing_from_the_working_folder(job, tmp_path):
    for name in ("uv.lock", "pyproject.toml"):
        (tmp_path / name).write_text("the user's own")
    treetune(job.home, "export", "churn:single", "--out", "new/shipped", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "pyproject.toml", "uv.lock"]
    assert not list((tmp_path / "new").rglob("uv.lock"))
    expected = load("churn:single").predict_frame(customers())
    pd.testing.assert_frame_equal(load(tmp_path / "new/shipped").predict_frame(customers()), expected)


def test_export_overwrites_nothing(table, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "link").symlink_to("nowhere")
    for taken in (tmp_path, tmp_path / "notes.txt", tmp_path / "link"):
        with pytest.raises(InputError, match="already there"):
            export_model(table.saved, taken)
    with pytest.raises(InputError, match="cannot be written"):
        export_model(table.saved, tmp_path / "notes.txt" / "below")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "notes.txt"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_the_requirements_cover_the_imports_of_the_code_that_travels(table):
    required = {line.partition("==")[0] for line in (table.model / "requirements.txt").read_text().split()}
    assert not required & {"treetune", "ray", "optuna", "redis"}
    imported = set()
    with zipfile.ZipFile(table.model / "data/model/treetune.zip") as archive:
        for source in [*map(archive.read, archive.namelist()), next(table.model.glob("code/*.py")).read_bytes()]:
            tree = ast.parse(source)
            for node in ast.walk(tree):
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
                names += [node.module] if isinstance(node, ast.ImportFrom) else []
                # These are imported inside functions, which only training and pretrained backbones call.
                excused = () if node in tree.body else ("timm", "torchvision")
                imported |= {name.partition(".")[0] for name in names if not name.startswith(excused)}
    imported.remove("catboost")  # its module is imported only to grow a forest, as test_boosting.py shows
    providers = packages_distributions()
    outside = imported - sys.stdlib_module_names - {"treetune"}
    assert {"torch", "pandas"} <= outside
    assert not {name for name in outside if not required & {found.lower() for found in providers[name]}}
