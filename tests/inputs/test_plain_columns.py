"""The short cuts for few rows and for very many columns give what the reading of each column does."""

import numpy as np
import pandas as pd
import pytest
from support import customers, reviews

from treetune.inputs.files import delimited, grid
from treetune.inputs.preparing.table_data import prepare_table


@pytest.mark.parametrize("make", [customers, reviews])
@pytest.mark.parametrize("missing", [(), ("41",)])
def test_a_row_alone_is_encoded_as_it_is_among_many(make, missing):
    rows = make(n_rows=120)
    rows = rows.assign(tiny=np.arange(120) ** 2 * 1e-35, late=1e12 + rows.age, short=(rows.age / 7).astype("float32"))
    schema = prepare_table(rows, ["churn"], missing=missing).schema
    rows.loc[:3, "plan"] = ["PLUS", " basic", "new", None]
    rows.loc[4:6, "late"] = [np.inf, np.nan, 1e300]
    rows.loc[7, "age"] = 41
    alone = np.concatenate([schema.encode(rows.iloc[[place]]) for place in range(12)])
    np.testing.assert_array_equal(alone, schema.encode(rows)[:12])


@pytest.mark.parametrize("is_ragged", [False, True])
def test_a_wide_file_is_read_as_it_is_column_by_column(is_ragged, tmp_path, monkeypatch):
    numbers = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 12)).round(4)).add_prefix("x")
    rows = customers(n_rows=40).join(numbers).assign(code=[f"0{number % 3}70" for number in range(40)])
    text = rows.to_csv(index=False)
    (path := tmp_path / "wide.csv").write_text("A title\n" + text if is_ragged else text)
    expected = prepare_table(path, ["churn"])
    monkeypatch.setattr(grid, "_WIDE_COLUMNS", 10)
    monkeypatch.setattr(delimited, "_SNIFFED_CHARACTERS", len(text) // 2)
    found = prepare_table(path, ["churn"])
    assert (found.schema, found.warnings) == (expected.schema, expected.warnings)
    np.testing.assert_array_equal(found.dataset.examples.x, expected.dataset.examples.x)
