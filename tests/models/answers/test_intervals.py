"""Conformal intervals, on made-up errors whose spread is known."""

from dataclasses import replace

import numpy as np
import pytest
from made_up_models import Inventor, as_predictor, loans, with_codes

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Feature, Problem
from treetune.models.answers.intervals import calibrate_intervals
from treetune.models.predictor import Predictor

PROBLEM = Problem("regression", ("y",), 0, (Feature("size"), Feature("kind", 3), Feature("noise")))


def rows(n_rows, seed, is_even=False):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.random(n_rows), rng.integers(3, size=n_rows), rng.random(n_rows)]).astype(np.float32)
    spread = 1 if is_even else (0.3 + 2 * x[:, 0]) * np.where(x[:, 1] == 2, 4, 1)
    predicted = rng.normal(size=n_rows)
    return x, predicted + spread * rng.standard_t(5, n_rows), predicted


def calibrated(n_rows, seed=0, **options):
    x, y, predicted = rows(n_rows, seed, **options)
    [interval] = calibrate_intervals(PROBLEM, x, np.arange(n_rows), y[:, None], predicted[:, None])
    return interval


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_new_rows_are_covered_as_often_as_asked(coverage):
    x, y, predicted = rows(50_000, seed=1)
    assert np.mean(np.abs(y - predicted) <= calibrated(5000).margins(x, predicted, coverage)) == pytest.approx(
        coverage, abs=0.02
    )


def test_they_are_wider_where_the_errors_are_and_so_cover_each_kind_of_row():
    x, y, predicted = rows(50_000, seed=1)
    margins = calibrated(5000).margins(x, predicted, 0.9)
    is_hard = (x[:, 1] == 2) & (x[:, 0] > 0.7)
    is_easy = (x[:, 1] < 2) & (x[:, 0] < 0.3)
    assert margins[is_hard].mean() > 8 * margins[is_easy].mean()
    for kind in (is_hard, is_easy):
        assert np.mean(np.abs(y - predicted)[kind] <= margins[kind]) == pytest.approx(0.9, abs=0.04)


def test_even_errors_get_even_intervals():
    x, _, predicted = rows(1000, seed=1)
    margins = calibrated(2000, is_even=True).margins(x, predicted, 0.9)
    assert margins.std() < 0.06 * margins.mean()


def test_few_rows_still_cover_on_average_and_refuse_what_they_cannot_tell():
    x, y, predicted = rows(2000, seed=1000)
    covered = [np.abs(y - predicted) <= calibrated(30, seed).margins(x, predicted, 0.9) for seed in range(60)]
    assert np.mean(covered) > 0.88
    with pytest.raises(InputError, match=r"validated on 30 rows.*at most 0.96774"):
        calibrated(30).margins(x, predicted, 0.99)
    with pytest.raises(InputError, match="between 0 and 1"):
        calibrated(30).margins(x, predicted, 90)


def test_a_saved_model_gives_each_targets_ends_and_none_below_zero(tmp_path):
    table = loans("several").assign(days=lambda frame: frame.days.abs())
    data = with_codes(table, ["loss", "days"])
    card = as_predictor(data, Inventor(data).card())
    with pytest.raises(InputError, match="holds no intervals"):
        card.predict_frame(table, interval=0.9)
    x, y = data.dataset.examples.x, data.dataset.examples.y
    intervals = calibrate_intervals(card.saved.problem, x, np.arange(len(x)), y, card.predict_encoded(x))
    replace(card.saved, intervals=intervals).write(tmp_path)
    answers = Predictor.load(tmp_path).predict_frame(table, interval=0.8)
    assert table.loss.between(answers.lower_loss, answers.upper_loss).mean() == pytest.approx(0.8, abs=0.04)
    assert answers.prediction_days.between(answers.lower_days, answers.upper_days).all()
    assert answers.lower_days.min() == 0 > answers.lower_loss.min()
