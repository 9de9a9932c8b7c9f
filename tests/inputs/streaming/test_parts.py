"""A file that is read in parts gives what it does when read whole."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from made_up_models import Inventor, as_predictor
from support import customers

from treetune.inputs.dialect import NO_HEADER, Dialect
from treetune.inputs.errors import InputError
from treetune.inputs.files.grid import ExpectedNames
from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.streaming import parts, text_parts
from treetune.inputs.tables import TableFile, read_table

NAMES = ExpectedNames(["age", "plan"])
ROWS = customers(n_rows=1000)
CSV = ROWS.to_csv(index=False)
LINES = CSV.splitlines(keepends=True)
FILES = {
    "plain": CSV.encode(),
    "no last line end": CSV.rstrip().encode(),
    "windows": ("\ufeff" + CSV.replace("\n", "\r\n")).encode(),
    "utf-16": ROWS.to_csv(index=False, sep="\t").encode("utf-16"),
    "a late accent": (CSV + "40,1.5,plus,Zürich Münchner Straße für Gäste,no\n" * 3).encode("cp1252"),
    "gzip": gzip.compress(CSV.encode()),
    "declared separator": ("sep=;\n" + ROWS.to_csv(index=False, sep=";", decimal=",")).encode(),
    "title and total": ("Customers\n\n" + CSV + "Total,1,,,\n\nSource: our books\n").encode(),
    "joined files": "".join(LINES[:500] + LINES[:1] + LINES[500:]).encode(),
    "cells of several lines": ROWS.assign(city=ROWS.city + '\n"north",\n').to_csv(index=False).encode(),
    "stray quotes": CSV.replace("city 7", '7" city').encode(),
    "rows that look like footers": (LINES[0] + "".join(f"Total{line[2:]}\n" for line in LINES[1:])).encode(),
}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(parts, "WHOLE_BYTES", 0)
    monkeypatch.setattr(parts, "PART_ROWS", 97)
    monkeypatch.setattr(text_parts, "PART_ROWS", 97)
    monkeypatch.setattr(text_parts, "_SAMPLE_BYTES", 2048)


def assert_as_whole(source):
    tables, progress = zip(*parts.read_parts(source, NAMES), strict=True)
    assert len(tables) > 3
    assert (list(progress), progress[-1]) == (sorted(progress), 1)
    pd.testing.assert_frame_equal(
        pd.concat(table.cells for table in tables), read_table(source, NAMES).cells, check_index_type=False
    )


@pytest.mark.parametrize("name", FILES)
def test_the_parts_are_the_whole_with_the_same_line_numbers(name, tmp_path):
    (tmp_path / "rows").write_bytes(FILES[name])
    assert_as_whole(tmp_path / "rows")


def test_so_are_those_of_parquet_and_of_a_file_without_a_header(tmp_path):
    ROWS.rename_axis("id").set_index("city", append=True).to_parquet(tmp_path / "rows.parquet", row_group_size=300)
    assert_as_whole(tmp_path / "rows.parquet")
    ROWS.to_csv(tmp_path / "rows.csv", index=False, header=False)
    assert_as_whole(TableFile(tmp_path / "rows.csv", Dialect(header=NO_HEADER)))


@pytest.mark.parametrize(
    ("line", "message"),
    [(b"1,2,3,4,5,6,7\n", r"more cells than the header has names \(line 801\)"), (b"\x81\x8d\x00\n", "not a table")],
)
def test_a_fault_in_a_late_part_is_told(line, message, tmp_path):
    (tmp_path / "rows.csv").write_bytes("".join(LINES[:800]).encode() + line + "".join(LINES[800:]).encode())
    with pytest.raises(InputError, match=message):
        list(parts.read_parts(tmp_path / "rows.csv", NAMES))


def test_a_part_that_leaves_a_mark_or_an_order_open_goes_by_the_rest_of_its_file(tmp_path):
    rng = np.random.default_rng(0)
    days = pd.to_datetime("2024-01-01") + pd.to_timedelta(rng.integers(360, size=1000), unit="D")
    clean = pd.DataFrame({"day": days, "amount": rng.integers(1000, 9999, 1000) / 1000, "y": rng.normal(size=1000)})
    clean = clean.sort_values("day", key=lambda day: day.dt.day, ignore_index=True)
    clean.loc[999, "amount"] = 0.5
    data = prepare_table(clean.assign(day=clean.day.dt.strftime("%m/%d/%Y")), ["y"], n_folds=1)
    model = as_predictor(data, Inventor(data).card(n_pairs=0))
    clean.to_csv(
        tmp_path / "rows.csv", index=False, columns=["day", "amount"], sep="\t", decimal=",", date_format="%d/%m/%Y"
    )
    pd.testing.assert_frame_equal(model.predict_frame(tmp_path / "rows.csv"), model.predict_frame(clean))


def test_long_ids_beside_a_gap_stay_exact(tmp_path):
    ids = [2**62 + 1, None, 7]
    pyarrow.parquet.write_table(pa.table({"id": ids}), tmp_path / "ids.parquet")
    [(table, _)] = parts.read_parts(tmp_path / "ids.parquet", NAMES)
    assert pa.array(table.as_typed("id")).to_pylist() == ids
