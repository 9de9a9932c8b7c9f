"""A search on a table that is too large for memory takes a sample."""

import numpy as np
import pandas as pd
import pytest

from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError
from treetune.inputs.preparing.sampling.draw import Draw
from treetune.inputs.tables import typed_table
from treetune.search.coordination.reading import prepare_data
from treetune.search.job.spec import make_spec

N_ROWS = 400_000
COUNTS = {"common": 320_000, "seldom": 79_997, "rare": 3}


@pytest.fixture(scope="module")
def table():
    """Sorted by its target, with each row's position as an input."""
    rng = np.random.default_rng(0)
    inputs = {"position": np.arange(N_ROWS) + 0.5, "noise": rng.normal(size=N_ROWS).round(3)}
    return pd.DataFrame(inputs | {"y": np.repeat(list(COUNTS), list(COUNTS.values()))})


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setenv("TREETUNE_MEMORY_GB", "0.01")


def prepare(source, target="y", **settings):
    return prepare_data(make_spec({"target": target, **settings}), {"data": source})


@pytest.mark.parametrize("form", ["frame", "rows.csv", "rows.csv.gz", "rows.parquet"])
def test_the_sample_fits_has_each_class_in_its_share_and_is_announced(table, form, tmp_path):
    source = table if form == "frame" else tmp_path / form
    if form != "frame":
        (table.to_parquet if "parquet" in form else table.to_csv)(source, index=False)
    data = prepare(source)
    x, y = data.dataset.examples.x, data.dataset.examples.y
    assert 10_000 < len(y) < 50_000
    assert f"a sample: {len(y):,} of its 400,000 rows, stratified by 'y'." in data.warnings[0]
    counts = dict(zip(data.schema.target.labels, np.bincount(y), strict=True))
    assert counts["rare"] == 2
    assert counts["common"] / counts["seldom"] == pytest.approx(4, rel=1e-3)
    np.testing.assert_array_equal(data.dataset.positions + 0.5, x[:, 0])
    by_tenth = np.bincount(data.dataset.positions * 10 // N_ROWS)
    assert by_tenth.max() < 1.2 * by_tenth.min()


def test_a_quantity_is_drawn_at_random_and_the_seed_fixes_the_rows(table):
    first, again, other = (prepare(table, "noise", seed=seed) for seed in (0, 0, 1))
    assert "rows, drawn at random" in first.warnings[0]
    assert first.dataset.digest() == again.dataset.digest() != other.dataset.digest()


def test_the_sizes_of_the_parts_do_not_change_the_sample(table):
    def positions(size):
        starts = range(0, N_ROWS, size)
        draws = [Draw.of(typed_table(table[at : at + size], Dialect(), at), "y", at, 0).narrowed(0.01) for at in starts]
        return Draw.joined(draws).sampled(0.01).lots.position.tolist()

    assert positions(100_000) == positions(30_001)


def test_test_data_is_never_sampled(table):
    with pytest.raises(InputError, match="would take"):
        prepare_data(make_spec({"target": "y"}), {"data": table[::100], "test": table})


def test_a_limit_that_is_no_number_is_refused(table, monkeypatch):
    monkeypatch.setenv("TREETUNE_MEMORY_GB", "8G")
    with pytest.raises(InputError, match="TREETUNE_MEMORY_GB is a number of gigabytes"):
        prepare(table)
