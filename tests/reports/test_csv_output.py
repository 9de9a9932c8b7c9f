import io

import pandas as pd

from treetune.reports.csv_output import write_csv


def test_no_label_can_run_as_a_formula_and_numbers_stay_numbers():
    file = io.StringIO()
    write_csv(pd.DataFrame({"prediction": ["=1+1", "@x", "-1", "007"], "value": -0.5}), file)
    assert file.getvalue().splitlines() == ["prediction,value", "'=1+1,-0.5", "'@x,-0.5", "-1,-0.5", "007,-0.5"]
