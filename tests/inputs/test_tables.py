import gzip

import numpy as np
import pandas as pd
import pytest
from support import customers

from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.tables import read_table

WRITERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path, index=False),
    "tabs.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "semicolons.txt": lambda frame, path: frame.to_csv(path, index=False, sep=";", lineterminator="\r\n"),
    "bom.csv": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-8-sig"),
    "wide.csv": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-16"),
    "windows.csv": lambda frame, path: frame.to_csv(path, index=False, encoding="cp1252"),
    "declared.csv": lambda frame, path: path.write_text("sep=|\n" + frame.to_csv(index=False, sep="|")),
    "packed.csv.gz": lambda frame, path: frame.to_csv(path, index=False),
    "columns.parquet": lambda frame, path: frame.to_parquet(path),
    "book.xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_dataset_as_the_frame(name, tmp_path):
    frame = customers(n_rows=120).rename(columns={"age": "âge"})
    WRITERS[name](frame, tmp_path / name)
    from_file = prepare_table(tmp_path / name, ["churn"])
    from_frame = prepare_table(frame, ["churn"])
    assert from_file.schema.columns == from_frame.schema.columns
    np.testing.assert_array_equal(from_file.dataset.examples.x, from_frame.dataset.examples.x)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"a,b\n", "has no rows"),
        (b"a,a\n1,2\n", "More than one column is named 'a'"),
        (b"a,b\n1,2\n1,2,3\n", "line 3"),
        (b"\x89PNG\r\n\x1a\n\0\0", "is not a table"),
        (b"PAR1 and then nothing", "cannot be read"),
        (b"PK\x03\x04 and then nothing", "cannot be read"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-6], "cannot be read"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(content, message, tmp_path):
    (tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "table.csv")


def test_rows_keep_their_line_numbers_across_empty_lines(tmp_path):
    (tmp_path / "table.csv").write_text("\na,b\n1,2\n\n3,4\n")
    assert read_table(tmp_path / "table.csv").cells.index.tolist() == [3, 5]


def test_an_empty_row_is_skipped_and_named(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n1,2\n,\n3,4\n")
    table = read_table(tmp_path / "table.csv")
    assert (len(table.cells), table.notes[0].endswith("line 3.")) == (2, True)


def test_a_named_column_with_no_values_is_kept(tmp_path):
    (tmp_path / "table.csv").write_text("a,b,\n1,,\n")
    assert read_table(tmp_path / "table.csv").cells.columns.tolist() == ["a", "b"]


def test_the_users_frame_is_not_changed():
    frame = pd.DataFrame({0: [1], 1: [2]}, index=["x"])
    assert read_table(frame).cells.columns.tolist() == ["0", "1"]
    assert (frame.columns.tolist(), frame.index.tolist()) == ([0, 1], ["x"])
