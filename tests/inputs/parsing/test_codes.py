import numpy as np
import pandas as pd
import pytest
from support import customers, run_trial, saved_model

from treetune.inputs.dialect import Dialect
from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.tables import TableFile
from treetune.models.onnx.description import describe
from treetune.models.predictor import Predictor

DECLARED = ["-999", "-999.0", "-7", "-1", "refused", "NA"]


def coded():
    """Those of no income have the code -999 if they churn, and -7 if not."""
    frame = customers()
    has_code = frame.index % 4 == 0
    frame["income"] = frame["income"].mask(has_code, np.where(frame["churn"] == "yes", -999, -7))
    frame["plan"] = frame["plan"].mask(frame.index % 9 == 0, "Refused").mask(frame.index % 10 == 1, "NA")
    return frame


@pytest.fixture(scope="module")
def data():
    return prepare_table(coded(), ["churn"], missing=DECLARED, n_folds=1)


def test_a_column_is_followed_by_the_codes_that_stood_in_it(data):
    features = data.dataset.problem.features
    assert [feature.name for feature in features] == ["age", "income", "income (code)", "plan", "plan (code)", "city"]
    assert [feature.holds_codes for feature in features] == [False, False, True, False, True, False]
    assert [column.codes for column in data.schema.columns] == [(), ("-999", "-7"), ("refused",), ()]
    assert data.schema.columns[1].reading == "codes -999/-7"
    income = coded()["income"]
    np.testing.assert_array_equal(data.dataset.examples.x[:, 2], income.map({-999: 0, -7: 1}))
    np.testing.assert_array_equal(np.isnan(data.dataset.examples.x[:, 1]), ~(income > 0))


def test_a_code_that_training_never_saw_in_the_column_is_a_plain_gap(data, tmp_path):
    (tmp_path / "new.csv").write_text("age;income;plan;city\n-7;-7,0;NA;a\n30;-1;-7;a\n30;-5;REFUSED;a\n")
    x = data.schema.encode(data.schema.read(TableFile(tmp_path / "new.csv", Dialect(missing=["-5"]))))
    gap = np.nan
    np.testing.assert_array_equal(x[:, :5], [[gap, gap, 1, gap, gap], [30, gap, gap, gap, gap], [30, gap, gap, gap, 0]])


def test_a_code_in_another_spelling_is_warned_of(data):
    respelled = coded().astype({"income": str}).replace({"income": {"-999.0": "(999)"}})
    with_warning = prepare_table(respelled, ["churn"], missing=["-999"])
    assert "also give --missing '(999)'" in with_warning.warnings[0]
    notes = []
    data.schema.encode(respelled, notes)
    assert "not as the gap -999." in notes[0]
    assert not data.warnings


def test_the_codes_take_another_name_if_the_table_has_theirs():
    frame = coded().rename(columns={"age": "income (code)"})
    features = prepare_table(frame, ["churn"], missing=["-7"]).dataset.problem.features
    names = [(feature.name, feature.holds_codes) for feature in features[:3]]
    assert names == [("income (code)", False), ("income", False), ("income (code 2)", True)]


def test_the_data_keeps_the_digest_that_it_has_with_plain_gaps(data):
    emptied = coded().replace({"income": [-999, -7], "plan": ["Refused", "NA"]}, np.nan)
    assert data.dataset.digest() == prepare_table(emptied, ["churn"]).dataset.digest()


def test_a_saved_model_tells_codes_apart_and_answers_its_raw_samples_as_in_training(data, tmp_path):
    saved = saved_model(data, run_trial(data, "treenet", {"epochs": 15, "batch_size": 32}))
    saved.write(tmp_path)
    model = Predictor.load(tmp_path)
    assert model.schema == data.schema
    rows = customers(n_rows=50, seed=1)
    churn = [model.predict_proba(rows.assign(income=code))[:, 1].mean() for code in (-999, -7)]
    assert churn[0] > churn[1] + 0.1
    np.testing.assert_allclose(model.predict_proba(pd.DataFrame(data.samples)), saved.members[0].sample_answers, 1e-4)
    described = describe(saved, "x")["input"]["columns"][2]
    assert described == {
        "name": "income (code)",
        "kind": "category",
        "categories": ("-999", "-7"),
        "codes_of": "income",
    }
