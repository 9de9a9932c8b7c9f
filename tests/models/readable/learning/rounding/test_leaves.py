import numpy as np
import pytest

from treetune.models.readable.learning.rounding.leaves import round_to_percents


def test_percentages_are_whole_where_that_costs_little_and_the_commonest_class_is_first():
    assert round_to_percents(np.array([0.3571, 0.6429])).percents == ((1, 64), (0, 36))


def test_rare_classes_are_given_as_one_share_that_is_not_zero():
    rule = round_to_percents(np.array([0.0001, 0.9, 0.0002, 0.0997]))
    assert [code for code, _ in rule.percents] == [1, 3]
    assert rule.rest_percent > 0
    assert sum(percent for _, percent in rule.percents) + rule.rest_percent == pytest.approx(100)
