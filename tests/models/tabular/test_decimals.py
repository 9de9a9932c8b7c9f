import pytest

from treetune.models.tabular.decimals import shortest_within, to_precision


@pytest.mark.parametrize(("low", "high", "shortest"), [(-3, 70, 0), (17.2, 23.9, 20), (0.121, 0.127, 0.124)])
def test_the_shortest_number_of_a_range_is_found(low, high, shortest):
    assert shortest_within(low, high) == shortest


def test_rounding_keeps_to_the_error_and_gives_no_negative_zero():
    assert to_precision(1234.567, error=6) == 1230
    assert to_precision(1234.567, error=4) == 1235
    assert repr(to_precision(-0.001, error=0.5)) == "0.0"
