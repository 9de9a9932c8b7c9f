"""Every type of pandas, Arrow and polars reads as its plain spelling does, and a frame as its file."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.streaming.parts import read_parts

N = 60
RNG = np.random.default_rng(0)
WHOLE = pd.Series(RNG.permutation(N) * 3 % 100)
TENTHS = WHOLE / 10
WORDS = pd.Series(RNG.choice(["oak", "élan", "ash"], N))
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(WHOLE * 5, unit="D")
MOMENTS = DAYS + pd.to_timedelta(WHOLE * 7, unit="min")
SPANS = pd.to_timedelta(WHOLE * 61, unit="min")
TRUTHS = WHOLE > 40
OTHER = RNG.normal(size=N).round(3)


def arrow(values, kind):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values).cast(kind)))


def gappy(cells):
    return cells.mask(cells.index == 7)


TYPED = {
    **{name: (WHOLE.astype(name), WHOLE) for name in ("int8", "uint64", "float16", "object", "Sparse[int]")},
    **{name: (gappy(WHOLE.astype(name)), gappy(WHOLE)) for name in ("Int8", "UInt64", "int32[pyarrow]")},
    **{name: (gappy(TENTHS).astype(name), gappy(TENTHS)) for name in ("float32", "Float32", "double[pyarrow]")},
    **{name: (WORDS.astype(name), WORDS) for name in ("string[python]", "string[pyarrow]", "category")},
    **{name: (gappy(TRUTHS.astype(name)), gappy(TRUTHS.astype(object))) for name in ("boolean", "bool[pyarrow]")},
    **{f"datetime64[{unit}]": (MOMENTS.astype(f"datetime64[{unit}]"), MOMENTS) for unit in ("s", "ns")},
    "few float32": ((WHOLE % 2 / 10 + 0.1).astype("float32"), (WHOLE % 2 / 10 + 0.1).round(1)),
    "bytes": (WORDS.str.encode("utf-8"), WORDS),
    "decimal": (TENTHS.map(lambda value: decimal.Decimal(str(value))), TENTHS),
    "decimal128": (arrow(TENTHS.astype(str).tolist(), pa.decimal128(5, 1)), TENTHS),
    "large_string": (arrow(WORDS.tolist(), pa.large_string()), WORDS),
    "string_view": (arrow(WORDS.tolist(), pa.string_view()), WORDS),
    "binary": (arrow(WORDS.tolist(), pa.binary()), WORDS),
    "dictionary": (arrow(WORDS.tolist(), pa.dictionary(pa.int8(), pa.string())), WORDS),
    "date": (DAYS.dt.date, DAYS),
    "date32": (arrow(DAYS.dt.date.tolist(), pa.date32()), DAYS),
    "timestamp": (arrow(MOMENTS, pa.timestamp("ms")), MOMENTS),
    "zoned": (DAYS.dt.tz_localize("Europe/Berlin"), DAYS),
    "time": (MOMENTS.dt.time, MOMENTS.dt.strftime("%H:%M:%S")),
    "period": (DAYS.dt.to_period("D"), DAYS),
    "timedelta": (SPANS, SPANS.astype(str)),
    "duration": (arrow(SPANS, pa.duration("s")), SPANS.astype(str)),
    "interval": (pd.cut(WHOLE, 3).astype("interval"), pd.cut(WHOLE, 3).astype(str)),
}


def assert_alike(found, expected):
    assert [column.kind for column in found.schema.inputs] == [column.kind for column in expected.schema.inputs]
    assert found.schema.target.output_names == expected.schema.target.output_names
    np.testing.assert_allclose(found.dataset.examples.x, expected.dataset.examples.x, rtol=1e-6)
    np.testing.assert_allclose(found.dataset.examples.y, expected.dataset.examples.y, rtol=1e-6)


@pytest.mark.parametrize("name", TYPED)
def test_a_typed_input_reads_as_its_plain_text(name, tmp_path):
    typed, plain = (pd.DataFrame({"cells": cells, "y": OTHER}) for cells in TYPED[name])
    plain.to_csv(tmp_path / "plain.csv", index=False)
    expected = prepare_table(tmp_path / "plain.csv", ["y"])
    found = prepare_table(typed, ["y"])
    assert_alike(found, expected)
    np.testing.assert_allclose(expected.schema.encode(typed), expected.dataset.examples.x, rtol=1e-6)
    np.testing.assert_allclose(found.schema.encode(tmp_path / "plain.csv"), found.dataset.examples.x, rtol=1e-6)


@pytest.mark.parametrize(
    "name", [name for name, (_, plain) in TYPED.items() if plain.dtype.kind != "M" and name != "time"]
)
def test_a_typed_target_reads_as_its_plain_text(name, tmp_path):
    typed, plain = (pd.DataFrame({"x": OTHER, "y": cells}) for cells in TYPED[name])
    plain.to_csv(tmp_path / "plain.csv", index=False)
    assert_alike(prepare_table(typed, ["y"]), prepare_table(tmp_path / "plain.csv", ["y"]))


def mixed():
    columns = {"whole": gappy(WHOLE.astype("Int64")), "words": WORDS, "day": DAYS, "span": SPANS, "truth": TRUTHS}
    return pd.DataFrame(columns | {"date": DAYS.dt.date, "y": np.where(OTHER > 0, "1", "0")})


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy(),
        lambda frame: pl.from_pandas(frame).with_columns(pl.col("words").cast(pl.Categorical)),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.set_index("whole"),
        lambda frame: frame.set_index(["whole", "words"]),
    ],
)
def test_a_frame_of_any_library_and_a_named_index_read_as_plain_columns(convert):
    assert_alike(prepare_table(convert(mixed()), ["y"]), prepare_table(mixed(), ["y"]))


@pytest.mark.parametrize("index", [[], ["day"], ["words", "whole"]])
def test_a_frame_and_its_parquet_file_read_alike(index, tmp_path):
    frame = mixed().set_index(index) if index else mixed()
    frame.to_parquet(tmp_path / "table.parquet")
    of_the_file, of_the_frame = (prepare_table(source, ["y"]) for source in (tmp_path / "table.parquet", frame))
    assert of_the_file.schema == of_the_frame.schema
    assert_alike(of_the_file, of_the_frame)


def test_an_index_of_dates_without_a_name_is_said_to_be_left_out():
    assert "The index is left out" in " ".join(prepare_table(mixed().set_axis(list(DAYS)), ["y"]).warnings)
    assert not [note for note in prepare_table(mixed()[::-1], ["y"]).warnings if "index" in note]


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}, b"\xff\xd8", [[1.0], [2.0]], [datetime.date(2024, 1, 1)]])
def test_lists_records_and_binary_data_are_left_out_by_name(cell, tmp_path):
    table = pa.table({"tags": [cell, None] * (N // 2), "x": OTHER, "y": WORDS})
    pyarrow.parquet.write_table(table, path := tmp_path / "table.parquet")
    for source in (path, table, table.to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow(table)):
        data = prepare_table(source, ["y"])
        assert "Column 'tags' is left out: its cells are lists" in " ".join(data.warnings)
        assert data.schema.encode(source).shape == (N, 1)
        with pytest.raises(InputError, match="Target 'tags' holds lists"):
            prepare_table(source, ["tags"])


def test_a_folder_of_parquet_parts_is_one_table_with_its_partitions(tmp_path):
    frame = pd.DataFrame({"x": OTHER, "y": WORDS, "shop": np.repeat(["007", "São Paulo/SP", None], N // 3)})
    frame.to_parquet(tmp_path / "sales", partition_cols=["shop"])
    (tmp_path / "sales" / "_SUCCESS").touch()
    data = prepare_table(tmp_path / "sales", ["y"])
    assert data.schema.inputs[1].levels == ("007", "São Paulo/SP")
    assert_alike(data, prepare_table(frame, ["y"]))
    parts = [data.schema.encode(part.table) for part in read_parts(tmp_path / "sales", data.schema.names)]
    np.testing.assert_array_equal(np.concatenate(parts), data.dataset.examples.x)

    frame[["x"]].to_parquet(tmp_path / "sales" / "other.parquet")
    with pytest.raises(InputError, match="are not parts of one table"):
        prepare_table(tmp_path / "sales", ["y"])
