"""What a model remembers of its columns: unfamiliar values, drift and reference rows."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
from made_up_models import Inventor, as_predictor, loans, with_codes
from support import customers, prepared

from treetune import UnfamiliarValuesWarning
from treetune.inputs.profiles.drift import drift_of
from treetune.inputs.profiles.profile import profile_of
from treetune.inputs.profiles.references import reference_rows
from treetune.models.predictor import Predictor


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    data = prepared(n_rows=2000)
    saved = as_predictor(data, Inventor(data).card()).saved
    folder = tmp_path_factory.mktemp("model")
    replace(saved, profile=profile_of(saved.problem, data.dataset.examples.x)).write(folder)
    return Predictor.load(folder)


def test_training_rows_and_gaps_are_familiar(model):
    with warnings.catch_warnings(action="error"):
        assert not model.predict_frame(customers(n_rows=2000), unfamiliar=True).unfamiliar.any()
        model.predict(customers(n_rows=2000).assign(plan=None, age=None))


def test_a_misspelt_category_and_a_number_out_of_range_are_counted_and_named(model):
    rows = customers(n_rows=2000)[:10]
    rows.loc[[2, 5], "plan"] = "plsu"
    rows.loc[5, "age"] = 250
    with pytest.warns(UnfamiliarValuesWarning) as caught:
        answers = model.predict_frame(rows, unfamiliar=True)
    [warning] = caught
    assert warning.filename == __file__
    assert str(warning.message) == (
        "In 2 of 10 rows there are values that training never saw: 'plan' has a new category in 2 rows, such as "
        "'plsu' (row 3, perhaps for 'plus'); 'age' has 1 value outside training's range of 18 to 79, "
        "such as '250' (row 6)."
    )
    assert answers.unfamiliar[[1, 2, 5]].tolist() == ["", "plan", "age; plan"]
    assert "'plsu'" in model.explain(rows, 2).notes[0]


def verdicts(model, rows):
    return {
        each.column: each.verdict for each in drift_of(model.schema, model.saved.profile, model.schema.encode(rows))
    }


@pytest.mark.parametrize("n_rows", [20, 3000])
def test_rows_from_the_same_source_have_not_drifted(model, n_rows):
    assert set(verdicts(model, customers(n_rows=n_rows, seed=1)).values()) == {"stable"}


def test_a_moved_number_a_renamed_category_and_lost_cells_have(model):
    rows = customers(n_rows=1000, seed=1)
    changed = rows.assign(age=rows.age + 15, plan=rows.plan.replace("plus", "gold"), income=rows.income[::2])
    assert verdicts(model, changed) == {
        "plan": "moved far",
        "income": "moved far",
        "age": "moved far",
        "city": "stable",
    }


def test_a_rare_flag_that_becomes_common_has_drifted():
    table = customers(n_rows=1000).assign(flag=np.arange(1000) % 20 > 0).astype({"flag": float})
    data = with_codes(table, ["churn"], kinds={"flag": "number"})
    profile = profile_of(data.dataset.problem, data.dataset.examples.x)
    [first, *_] = drift_of(data.schema, profile, data.schema.encode(table.assign(flag=np.arange(1000) % 2)))
    assert (first.column, first.verdict) == ("flag", "moved far")


def test_reference_rows_have_each_columns_values_and_gaps_in_their_shares():
    data = with_codes(loans(n_rows=2000), ["bad"])
    x = data.dataset.examples.x
    references = reference_rows(data.schema, profile_of(data.dataset.problem, x), n_rows=400)
    own = [not feature.holds_codes for feature in data.dataset.problem.features]
    np.testing.assert_allclose(np.isnan(references).mean(axis=0)[own], np.isnan(x).mean(axis=0)[own], atol=0.01)
    gaps = (np.nanmean(references[:, own], axis=0) - np.nanmean(x[:, own], axis=0)) / np.nanstd(x[:, own], axis=0)
    assert np.abs(gaps).max() < 0.1
