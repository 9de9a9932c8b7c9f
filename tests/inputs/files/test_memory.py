"""Small files that hold much are read cheaply or refused, under a cap on the reader's memory."""

import gzip
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

PROGRAM = """
import re, resource, sys
from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table

def held(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

cap = 2**30
resource.setrlimit(resource.RLIMIT_DATA, (held("VmData") + 3 * cap,) * 2)  # allocators reserve more than they touch
try:
    print(prepare_table(sys.argv[1], ["y"]).dataset.problem.n_rows)
except InputError as error:
    print(error)
assert held("VmHWM") < cap, held("VmHWM")
"""
ROWS = b"x,y\n" + b"".join(b"%d,%d\n" % (number * 7 % 13, number % 2) for number in range(40))


def outcome(path):
    done = subprocess.run([sys.executable, "-P", "-c", PROGRAM, path], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (lambda: ROWS + b"\n" * 60_000_000, "too many for a file of its size"),
        (lambda: ROWS + b"\n" * 15_000_000, "40\n"),
        (lambda: ROWS + b",\n" * 9_000_000 + b"1,0\n", "most of them are empty"),
    ],
)
def test_millions_of_empty_lines(content, expected, tmp_path):
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(content(), compresslevel=1))
    assert expected in outcome(tmp_path / "rows.csv.gz")


def test_a_long_text_that_parquet_repeats_is_held_once(tmp_path):
    codes = np.random.default_rng(0).integers(2, size=300_000, dtype=np.int8)
    texts = pa.DictionaryArray.from_arrays(codes, ["a long text " * 400, "another long one " * 300])
    pyarrow.parquet.write_table(pa.table({"text": texts, "y": codes}), tmp_path / "rows.parquet", store_schema=False)
    assert outcome(tmp_path / "rows.parquet") == "300000\n"


def test_one_that_it_stores_as_differences_is_refused(tmp_path):
    part = pa.table({"text": ["a long text " * 400] * 10_000, "y": np.arange(10_000) % 2})
    options = {"use_dictionary": ["y"], "column_encoding": {"text": "DELTA_BYTE_ARRAY"}}
    pyarrow.parquet.write_table(pa.concat_tables([part] * 30), tmp_path / "rows.parquet", **options)
    assert "unpacks to more than" in outcome(tmp_path / "rows.parquet")
