import pandas as pd
import pytest

from treetune.inputs.parsing.dates import read_dates


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2024/1/2", "2024-01-02"),
        ("2024-12", "2024-12-01"),
        ("20241231", "2024-12-31"),
        ("45657.5", "2024-12-31 12:00"),
        ("31DEC24", "2024-12-31"),
        ("Tue, 3rd Sept. 2024 at 0:30 p.m.", "2024-09-03 12:30"),
        ("2024-12-31T00:30:00.25+02:00", "2024-12-31 00:30:00.25"),
        ("01.02.24", "2024-02-01"),
        ("12.31.2024", "2024-12-31"),
        ("9. 02.1988", "1988-02-09"),
        ("Mar 3, 69", "1969-03-03"),
        ("Mar 3, 68", "2068-03-03"),
    ],
)
def test_a_spelling_that_leaves_no_doubt_reads_alike_in_both_orders(text, moment):
    dates = read_dates(pd.Series([text]))
    assert dates.day_first[0] == dates.month_first[0] == pd.Timestamp(moment, tz="UTC")


def test_codes_versions_and_words_are_no_dates():
    texts = ["1.2.3", "1.2.10", "3-4", "2024", "2024-1", "2024111", "March", "MAR2024", "1st", "now", "today"]
    assert read_dates(pd.Series([*texts, "11:51.7", "10. 5.38", "February 32, 13", "1956\u0662"])).unreadable.all()


def test_one_cell_settles_the_order_of_the_others():
    dates = read_dates(pd.Series(["01/02/2024", "13/02/2024", "03/03/2024", ""]))
    assert dates.ambiguous.tolist() == [True, False, False, False]
    assert dates.orders == {"dmy"}
    assert not dates.unreadable.any()
