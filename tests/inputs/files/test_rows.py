"""Which lines of new data get an answer, in a file and in a request; and packed files."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treetune.inputs.errors import InputError
from treetune.inputs.files.grid import ExpectedNames
from treetune.inputs.streaming import parts, text_parts
from treetune.inputs.tables import read_table, read_text_table

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
ROWS = [{"age": "41", "city": "Oslo", "fee": "2.5"}, {"age": "7", "city": "New York", "fee": "30"}] * 2
CELLS = {"age": ["41", "7", "-3"], "city": ["Oslo", "New York", "a,b"], "fee": ["2.5", "30"]}


def answered(path, names):
    expected = ExpectedNames(names, answers_every_row=True)
    return pd.concat([part.table.cells for part in parts.read_parts(path, expected)])


@st.composite
def tables_with_gaps(draw):
    names = draw(st.permutations(list(CELLS)))[: draw(st.integers(1, 3))]
    row = st.one_of(st.just([""] * len(names)), st.tuples(*(st.sampled_from(["", *CELLS[name]]) for name in names)))
    return pd.DataFrame(draw(st.lists(row, min_size=1, max_size=7)), columns=names)


@seeded
@given(tables_with_gaps(), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]))
def test_a_request_that_pandas_wrote_keeps_every_row_or_is_refused(frame, separator, line_end):
    text = frame.to_csv(index=False, sep=separator if frame.shape[1] > 1 else ",", lineterminator=line_end)
    try:
        cells = read_text_table(text, "The request", ExpectedNames(list(frame))).cells
    except InputError as error:
        assert "It is not clear whether there is data" in str(error)
    else:
        assert cells.to_numpy().tolist() == frame.to_numpy().tolist()


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize("names", [["age", "city", "fee"], ["city", "age"], ["age"]])
def test_a_row_of_only_gaps_is_answered_wherever_it_stands(names, in_parts, tmp_path, monkeypatch):
    if in_parts:
        monkeypatch.setattr(parts, "WHOLE_BYTES", 0)
        monkeypatch.setattr(text_parts, "PART_ROWS", 70)
    frame = pd.DataFrame(ROWS * 150)[names]
    frame.loc[(frame.index % 3 == 0) | (frame.index > 597)] = ""
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert answered(tmp_path / "rows.csv", names).to_numpy().tolist() == frame.to_numpy().tolist()


def test_a_blank_line_is_a_row_only_in_a_table_of_one_column(tmp_path):
    (path := tmp_path / "rows.csv").write_text("age\n1\n\n2\n\n")
    assert answered(path, ["age"]).age.tolist() == ["1", "", "2"]
    path.write_text("age,fee\n1,2\n\n,\n3,4\n\n")
    assert answered(path, ["age", "fee"]).age.tolist() == ["1", "", "3"]


@pytest.mark.parametrize("names", [["age", "city", "fee"], ["city", "age", "fee"], ["city", "age"], ["age", "fee"]])
@pytest.mark.parametrize(
    "dress",
    [
        "```csv\n{head}{rows}```\n",
        "Report for March\n\n{head}{rows}",
        "{head}{rows}\nPrinted by the head office\n",
        "{head}{rows}Source: the 2024 survey\n* provisional\n",
        "{head}{rows}{empty}\nFigures are provisional{empty}\n",
        "{head}{rows}{total}\n",
        "{head}{rows}{total}\n\nSource: survey, wave 2\n",
        "{head}{units}\n{rows}",
        "{head}{half}\nSecond half\n{head}{half}",
    ],
)
def test_what_is_no_data_gets_no_answer(dress, names, tmp_path):
    frame = pd.DataFrame(ROWS)[names]
    text = dress.replace(", wave 2", ", wave 2" if len(names) > 2 else "").format(
        head=",".join(names) + "\n",
        rows=frame.to_csv(index=False, header=False),
        half=frame[:2].to_csv(index=False, header=False),
        empty="," * (len(names) - 1),
        total=",".join(["Total", *("" if name == "city" else "96" for name in names[1:])]),
        units=",".join("" if name == "city" else "(each)" for name in names),
    )
    (tmp_path / "rows.csv").write_text(text)
    assert answered(tmp_path / "rows.csv", names).to_numpy().tolist() == frame.to_numpy().tolist()


@pytest.mark.parametrize("last", ["41,,", "unknown,,", ",Total,", "NA,Bergen,NA"])
def test_a_sparse_last_row_is_data(last, tmp_path):
    (tmp_path / "rows.csv").write_text(f"age,city,fee\nunknown,Total,unknown\n7,Oslo,3\n8,Oslo,4\n,,\n{last}\n")
    assert len(answered(tmp_path / "rows.csv", ["age", "city", "fee"])) == 5


def test_a_request_whose_last_row_may_be_a_total_is_refused():
    with pytest.raises(InputError, match="in line 4"):
        read_text_table("city,fee\nOslo,1\nBergen,2\nTotal,3\n", "The request", ExpectedNames(["city", "fee"]))


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def beside_a_readme(content):
    return zipped({"d/rows.csv": content, "README.txt": "Hello", "__MACOSX/._rows.csv": "\0"})


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, beside_a_readme])
def test_a_packed_file_is_the_table_inside(pack, in_parts, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "WHOLE_BYTES", 0 if in_parts else 10**6)
    (tmp_path / "packed").write_bytes(pack(pd.DataFrame(ROWS).to_csv(index=False).encode()))
    assert answered(tmp_path / "packed", ["age"]).to_dict("records") == ROWS


def test_an_archive_of_several_files_says_what_to_do(tmp_path):
    (path := tmp_path / "packed").write_bytes(zipped({"train.csv": "x,y\n1,2\n", "test.csv": "x\n1\n"}))
    with pytest.raises(InputError, match=r"holds train\.csv, test\.csv\. Unpack it"):
        read_table(path)
    with tarfile.open(tmp_path / "all.tgz", "w:gz") as tar:
        tar.add(path, "rows.csv")
    with pytest.raises(InputError, match=r"packed by tar\. Unpack it"):
        read_table(tmp_path / "all.tgz")
