import subprocess
import sys

import numpy as np
import pytest

from treetune.inputs.preparing.relevance import target_matrix
from treetune.models.tabular.category_order import category_effects, category_positions

CODES = np.repeat([0, 1, 2], 50)


def test_categories_are_spread_evenly_in_the_order_of_their_mean_target():
    y = np.array([5.0, -4.0, 2.0])[CODES, None]
    positions = category_positions(CODES, target_matrix(y), n_codes=3)
    assert positions.tolist() in ([1, 0, 0.5], [0, 1, 0.5])


def test_a_category_that_no_row_has_lies_where_the_effect_is_zero():
    targets = target_matrix(np.array([1.0, -1.0, 0.0])[CODES, None])
    assert category_effects(CODES, targets, n_codes=4)[3] == 0
    assert category_positions(CODES, targets, n_codes=4)[3] == pytest.approx(0.5)


def test_a_rare_category_has_less_effect_than_a_common_one_with_the_same_mean():
    codes = np.repeat([0, 1, 2], [50, 2, 50])
    effects = category_effects(codes, target_matrix(np.array([1, 1, 0])[codes]), n_codes=3)
    assert 0 < effects[1] / effects[0] < 0.5


def test_it_is_imported_without_torch():
    code = "import sys, treetune.models.tabular.category_order; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-P", "-c", code], check=False).returncode == 0
