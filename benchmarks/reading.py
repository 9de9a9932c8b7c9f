"""Time and memory of reading small files that hold much, and a very wide one. See docs/benchmarks.md."""

import argparse
import gzip
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from harness import print_header, print_row

PROGRAM = """
import sys
from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table
try:
    print(f"{prepare_table(sys.argv[1], ['y']).dataset.problem.n_rows:,} rows read")
except InputError:
    print("Refused")
"""


def write_repeated_texts(path: Path) -> None:
    codes = np.random.default_rng(0).integers(2, size=3_000_000, dtype=np.int8)
    texts = pa.DictionaryArray.from_arrays(codes, ["a long text " * 40, "another long one " * 30])
    pyarrow.parquet.write_table(pa.table({"text": texts, "y": codes}), path, store_schema=False)


def write_blank_lines(path: Path) -> None:
    path.write_bytes(gzip.compress(b"x,y\n" + b"\n" * 60_000_000 + b"1,0\n"))


def write_wide(path: Path) -> None:
    x = np.random.default_rng(0).normal(size=(200, 19_999)).round(4)
    pd.DataFrame(x).add_prefix("x").assign(y=x[:, 0] + x[:, 1] > 0).to_csv(path, index=False)


FILES = {
    "3 million rows of two long texts, as Parquet": write_repeated_texts,
    "60 million blank lines, gzipped": write_blank_lines,
    "200 rows of 20,000 columns": write_wide,
}

if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_header("File", "KB", "Outcome", "Seconds", "Peak memory, MB")
    for name, write in FILES.items():
        with tempfile.TemporaryDirectory() as scratch:
            write(path := Path(scratch, "table"))
            started = time.perf_counter()
            command = ["/usr/bin/time", "--format=%M", sys.executable, "-P", "-c", PROGRAM, path]
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            seconds = f"{time.perf_counter() - started:.1f}"
            megabytes = int(done.stderr.split()[-1]) // 1000
            print_row([name, path.stat().st_size // 1000, done.stdout.strip(), seconds, megabytes])
