import pytest

from treetune.models.report import Axis
from treetune.reports.chart_layout import Scale


@pytest.mark.parametrize("scale", ["linear", "log", "whole", "percent"])
@pytest.mark.parametrize(
    "values", [[0.0], [3.0, 3.0], [0.4071, 0.4073], [-5e4, 2e5], [7, 3e7], [2e-9, 9e-9], [1.1, 6.9]]
)
def test_an_axis_has_distinct_ticks_inside_it(scale, values):
    axis = Scale(Axis(scale=scale), values, 0, 300, n_ticks=4)
    assert len({text for _, text in axis.ticks}) == len(axis.ticks) <= 7
    assert len(axis.ticks) >= 2 or scale == "whole"
    assert all(0 < axis(value) < 300 for value in values)


def test_a_short_axis_has_at_least_two_ticks():
    axis = Scale(Axis(scale="percent"), [0.22, 0.98], 82, 0, n_ticks=3)
    assert [text for _, text in axis.ticks] == ["40%", "60%", "80%"]
