import numpy as np
import pytest
from scipy import stats
from support import customers

from treetune.inputs.dataset import Examples
from treetune.inputs.preparing.roles import Roles
from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.targets import Target
from treetune.models.base.held_out import HeldOutRows, check_of, tally

CLASSES = Target(("bad",), ("no", "yes"))
NUMBER = Target(("loss",))


def checks(target, y, predicted, leaves, weights=None):
    rows = HeldOutRows("test", Examples(np.zeros((len(y), 1)), np.array(y)), np.array(predicted), weights)
    totals = tally(rows, np.arange(len(y)), np.array(leaves)[:, None], 3, target.task)
    return [check_of(totals["leaves"], target, leaf, -1) for leaf in range(3)]


def test_a_rate_has_wilsons_interval_and_an_empty_leaf_has_nothing():
    y = [1] * 7 + [0] * 33 + [0] * 5
    mixed, pure, empty = checks(CLASSES, y, [[0.6, 0.4]] * 45, [0] * 40 + [1] * 5)
    assert (mixed.rows, mixed.observed, mixed.predicted) == (40, 7 / 40, pytest.approx(0.4))
    assert mixed.interval == pytest.approx(tuple(stats.binomtest(7, 40).proportion_ci(method="wilson")))
    assert pure.interval == pytest.approx(tuple(stats.binomtest(0, 5).proportion_ci(method="wilson")))
    assert (mixed.is_off, pure.is_off, empty.is_off) == (True, False, False)
    assert (empty.rows, empty.observed, empty.interval) == (0, None, None)


def test_a_mean_has_students_interval_however_far_from_zero_it_is():
    y = 1e9 + np.random.default_rng(0).normal(size=(10, 1))
    several, one, _ = checks(NUMBER, y, y + 1, [0] * 9 + [1])
    expected = stats.ttest_1samp(y[:9, 0] - 1e9, 0).confidence_interval()
    assert np.subtract(several.interval, 1e9) == pytest.approx(tuple(expected), abs=1e-5)
    assert (one.observed, one.interval) == (y[9, 0], None)


def test_weights_move_the_rate_but_do_not_pass_for_more_rows():
    def first(weights):
        return checks(CLASSES, [1, 0, 0, 0], [[0.5, 0.5]] * 4, [0] * 4, weights)[0]

    assert first(np.full(4, 50)).interval == pytest.approx(first(None).interval)
    assert (first(np.array([3, 1, 1, 1])).rows, first(np.array([3, 1, 1, 1])).observed) == (4, 0.5)


def test_bands_are_tenths_of_the_rows_by_prediction_and_never_part_equal_ones():
    def bands(predicted):
        rows = HeldOutRows("test", Examples(predicted, predicted), predicted)
        return tally(rows, np.arange(len(predicted)), np.zeros((len(predicted), 1), int), 1, "regression")["bands"]

    spread = bands(np.random.default_rng(0).permutation(400)[:, None] * 1.0)
    assert (spread["rows"], spread["outputs"][0]["observed"][:2]) == ([40] * 10, [19.5, 59.5])
    assert bands(np.repeat([[1.0], [2.0]], [300, 100], axis=0))["rows"] == [300, 100]


def test_a_test_row_that_its_weight_repeats_counts_as_one_row():
    roles = Roles(weight="weight")
    weights = np.tile([1, 1, 4], 20)
    rows = customers(n_rows=60, seed=1).assign(weight=weights)
    data = prepare_table(customers().assign(weight=1), ["churn"], test=rows, roles=roles)
    assert len(data.test.y) == 120
    held_out = HeldOutRows.of_test(data.dataset, data.test, np.full((120, 2), 0.5))
    totals = tally(held_out, np.arange(60), np.zeros((60, 1), np.intp), 1, "classification")
    assert (totals["rows"], totals["is_weighted"]) == (60, True)
    assert totals["leaves"]["effective_rows"] == [120**2 / np.square(weights).sum()]
    assert totals["leaves"]["outputs"][1]["observed"] == pytest.approx(
        [np.average(rows.churn == "yes", weights=weights)]
    )
