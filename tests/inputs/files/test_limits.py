"""Small files that stand for enormous ones are refused, by a process that has little memory and time."""

import gzip
import io
import json
import subprocess
import sys
import tracemalloc
import zipfile
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import psutil
import pytest
from PIL import Image

from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table

PROGRAM = """
import json, os, resource, sys
import openpyxl, psutil
from treetune.inputs.errors import InputError
from treetune.inputs.preparing.images.image_data import prepare_images
from treetune.inputs.preparing.table_data import prepare_table
from treetune.search.job.spec import make_spec

resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**29, -1))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
said = {}
for name in os.listdir():
    try:
        if name.endswith(".yaml"):
            make_spec({}, name)
        else:
            prepare_images(name) if name.endswith(("npz", "photos")) else prepare_table(name, ["y"])
    except InputError as error:
        said[name] = str(error)
print(json.dumps(said))
"""
REFUSALS = {
    "huge.csv": "over 4 GiB",
    "bomb.csv.gz": "unpacks to more than",
    "bomb.xlsx": "unpacks to more than",
    "far.xlsx": "more than 50,000,000 cells",
    "wide.csv": "30,000 columns",
    "ragged.csv": "cells, which is the limit",
    "classes.csv": "the limit is 1,000",
    "deep.yaml": "nested more than",
    "aliases.yaml": "more than 200,000 values",
    "pickled.npz": "plain arrays",
    "photos": "None of the images can be read",
}


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    with (folder / "huge.csv").open("wb") as sparse:
        sparse.truncate(5 * 2**30)
    (folder / "bomb.csv.gz").write_bytes(gzip.compress(b"0" * 2**24) * 600)
    with zipfile.ZipFile(folder / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive, archive.open("x", "w") as part:
        for _ in range(17):
            part.write(bytes(2**24))
    book = openpyxl.Workbook()
    book.active["A1"] = "y"
    book.active["XFD1"] = "far"
    book.active["A1000000"] = 1
    book.save(folder / "far.xlsx")
    (folder / "wide.csv").write_text("\n".join([",".join(map(str, range(30_000)))] * 3))
    (folder / "ragged.csv").write_text("x,y\n" + "1,2\n" * 200_000 + "," * 19_000)
    (folder / "classes.csv").write_text("x,y\n" + "".join(f"{n % 7},class {n}\n" for n in range(2000)))
    (folder / "deep.yaml").write_text("set: " + "[" * 100_000)
    aliases = [f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(11)]
    (folder / "aliases.yaml").write_text("\n".join(["space:", "  a0: &a0 [1]", *aliases]))
    np.savez(folder / "pickled.npz", x_train=np.array([{}]), y_train=np.zeros(1))
    photo = io.BytesIO()
    Image.new("1", (13_000, 13_000)).save(photo, "PNG")
    (folder / "photos/a").mkdir(parents=True)
    (folder / "photos/a/vast.png").write_bytes(photo.getvalue())
    done = subprocess.run([sys.executable, "-P", "-c", PROGRAM], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", REFUSALS)
def test_the_refusal_names_the_limit(said, name):
    assert REFUSALS[name] in said[name]


@pytest.mark.parametrize("save", [None, "to_csv", "to_parquet"])
def test_a_table_that_would_not_fit_in_memory_is_refused_before_it_is_parsed(save, tmp_path, monkeypatch):
    table = small_integers(2000)
    if save:
        getattr(table, save)(tmp_path / "table")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**6))
    with pytest.raises(InputError, match=r"would take .* GB fit here"):
        prepare_table(tmp_path / "table" if save else table, ["y"])


def test_small_integers_are_never_all_held_as_doubles():
    table = small_integers(100_000)
    tracemalloc.start()
    try:
        x = prepare_table(table, ["y"]).dataset.examples.x
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert x.dtype == np.float32
    assert peak < 2 * x.nbytes


def small_integers(n_rows):
    cells = np.random.default_rng(0).integers(5, size=(n_rows, 100), dtype=np.int8)
    return pd.DataFrame(cells).add_prefix("x").rename(columns={"x0": "y"})
