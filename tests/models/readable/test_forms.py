import numpy as np
import pytest

from treetune.models.base.family import Rival
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.family import FAMILY
from treetune.models.readable.forms import allowed_forms

ROWS = np.random.default_rng(0).exponential(size=2000)


def rival(gain, noise, params, oblique=False):
    """Return a trial that saves `gain` of the loss, with paired differences whose deviation is `noise`."""
    losses = ROWS - gain * ROWS.mean() + noise * np.resize([1, -1], len(ROWS))
    return Rival(losses.mean(), params, {"oblique_splits": 3 * oblique}, lambda: losses)


@pytest.mark.parametrize(
    ("gain", "noise", "oblique", "ships_the_better"),
    [
        (0.01, 1.0, False, False),  # within a standard error
        (0.0005, 0.001, False, False),  # certain, but next to nothing
        (0.01, 0.1, False, True),  # beyond the paired error, though within that of either tree's own loss
        (0.05, 5.0, False, True),  # too much to give up, however uncertain
        (0.05, 5.0, True, False),
        (0.005, 0.01, True, False),  # certain, but not worth reading sums for
        (0.05, 0.5, True, True),
    ],
)
def test_a_larger_or_oblique_tree_is_picked_only_if_it_pays(gain, noise, oblique, ships_the_better):
    assert FAMILY.choose([rival(gain, noise, 90, oblique), rival(0, 0, 20)]) == (0 if ships_the_better else 1)


def test_an_oblique_tree_does_not_win_by_being_small():
    assert FAMILY.choose([rival(0.001, 1.0, 10, oblique=True), rival(0, 0, 90)]) == 1


def test_all_forms_and_cart_are_open_unless_pins_close_them():
    def kinds(**pins):
        return {(form.splits, form.leaves, form.cart_leaf_rows) for form in allowed_forms(ReadableConfig(**pins))}

    assert len(kinds()) == 8
    assert kinds(leaves="constant", split_features=1) == {("plain", "constant", rows) for rows in (0, 5, 20)}
    assert kinds(leaves="linear", splits="oblique") == {("oblique", "linear", 0)}
    assert {rows for *_, rows in kinds(penalty=100)} == {0}
    assert {rows for *_, rows in kinds(min_leaf_rows=50)} == {0, 50}
