from itertools import product

import numpy as np
import pytest

from treetune.models.scorecard.learning.student.segmentation import best_groups


def cost(groups, values, weights, price):
    total = price * (groups.max() + 1)
    for group in range(groups.max() + 1):
        own = groups == group
        mean = np.average(values[own], axis=0, weights=weights[own])
        total += (weights[own] * (values[own] - mean) ** 2).sum() / 2
    return total


@pytest.mark.parametrize("price", [0.05, 0.5, 3.0])
def test_no_other_cuts_cost_less(price):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(8, 2)).cumsum(0)
    weights = rng.random((8, 2)) + 0.1
    every_way = [np.cumsum([0, *cuts]) for cuts in product([0, 1], repeat=7)]
    least = min(cost(groups, values, weights, price) for groups in every_way)
    assert cost(best_groups(values, weights, True, price, 8), values, weights, price) == pytest.approx(least)


def test_categories_with_like_scores_share_a_group_wherever_they_stand():
    kinds = np.arange(300) % 3
    values = np.eye(3)[kinds] + np.random.default_rng(0).normal(0, 0.01, (300, 3))
    groups = best_groups(values, np.ones_like(values), False, 5.0, 10)
    assert len(set(zip(groups, kinds, strict=True))) == groups.max() + 1 == 3


def test_there_are_no_more_groups_than_allowed():
    values = np.arange(20.0)[:, None]
    assert best_groups(values, np.ones_like(values), True, 1e-6, 4).max() == 3
