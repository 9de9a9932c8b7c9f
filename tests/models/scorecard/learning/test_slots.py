import numpy as np

from treetune.inputs.problem import Feature, Problem
from treetune.models.scorecard.learning.slots import slot_columns


def slotted(*columns, n_slots=16):
    x = np.column_stack(columns).astype(np.float32)
    features = tuple(Feature(f"x{number}") for number in range(len(columns)))
    return slot_columns(x, Problem("regression", ("y",), len(x), features), n_slots), x


def test_cuts_are_short_numbers_and_each_slot_has_rows():
    [column], x = slotted(np.random.default_rng(0).lognormal(10, 1, 5000))
    assert 12 <= len(column.cuts) < 16
    assert all(cut == float(f"{cut:.2g}") for cut in column.cuts)
    assert np.bincount(column.slots_of(x)).min() > 0


def test_whole_numbers_get_whole_cuts():
    [column], _ = slotted([-2, -1, 0, 1, 2, 14, 17])
    assert column.cuts == (-2, -1, 0, 1, 8, 15)


def test_a_column_that_is_mostly_one_value_keeps_detail_in_the_rest():
    [column], _ = slotted(np.append(np.zeros(9800), np.linspace(1, 100, 200)))
    assert len(column.cuts) >= 10


def test_neighbouring_float32_values_stay_apart():
    values = np.float32(1) + np.arange(4, dtype=np.float32) * np.finfo(np.float32).eps
    [column], x = slotted(values)
    assert column.slots_of(x).tolist() == [0, 1, 2, 3]


def test_a_constant_column_is_dropped_unless_it_has_gaps():
    columns, _ = slotted(np.ones(4), [1, 1, np.nan, 1], np.full(4, np.nan))
    assert [column.column for column in columns] == [1]
