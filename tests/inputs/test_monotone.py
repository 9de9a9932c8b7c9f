import numpy as np
import pandas as pd
import pytest
from support import customers

from treetune.inputs.errors import InputError
from treetune.inputs.monotone import Promise
from treetune.inputs.preparing.roles import Roles
from treetune.inputs.preparing.table_data import prepare_table


def signs_and_promise(data):
    problem = data.dataset.problem
    signs = {feature.name: feature.monotone for feature in problem.features if feature.monotone}
    return signs, Promise.of(data.schema, problem)


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        ("no", "yes"),
        ("N", "Y"),
        (0, 1),
        (-1, 1),
        ("2", "10"),
        (False, True),
        ("<=50K", ">50K"),
        ("bad", "good"),
        ("no default", "default"),
        ("non-fraud", "fraud"),
        ("unemployed", "employed"),
        ("nein", "ja"),
        ("-", "+"),
        ("low", "high"),
    ],
)
def test_up_is_about_the_positive_class_however_the_labels_sort(negative, positive):
    frame = customers(n_rows=60)
    frame["churn"] = frame["churn"].map({"no": negative, "yes": positive})
    data = prepare_table(frame, ["churn"], monotone={"AGE": "up", "income": "down"})
    signs, promise = signs_and_promise(data)
    up = 1 if data.dataset.problem.outputs[1] == str(positive) else -1
    assert signs == {"age": up, "income": -up}
    assert (promise.columns, promise.positive) == ({"age": "up", "income": "down"}, str(positive))
    assert promise.sentences[1] == (
        f"A higher 'income' never raises the probability of '{positive}', nor lowers that of '{negative}'."
    )


@pytest.mark.parametrize(
    ("labels", "wrong", "right", "words"),
    [
        ({"no": "good", "yes": "bad"}, "up", "down", "the rate of 'good' falls"),
        ({"no": "no default", "yes": "default"}, "down", "up", "the rate of 'default' rises"),
    ],
)
def test_a_direction_that_the_data_clearly_contradicts_gets_a_warning(labels, wrong, right, words):
    frame = customers().assign(noise=np.random.default_rng(1).random(400))
    frame["churn"] = frame["churn"].map(labels)
    (warning,) = prepare_table(frame, ["churn"], monotone={"age": wrong, "noise": wrong}).warnings
    assert words in warning
    assert warning.endswith(f"give --monotone 'age={right}'.")
    assert not prepare_table(frame, ["churn"], monotone={"age": right, "noise": right}).warnings


def test_of_several_targets_the_one_that_goes_the_other_way_is_named():
    (warning,) = prepare_table(customers("several"), ["spend,visits"], monotone={"age": "up"}).warnings
    assert "'visits' falls with it" in warning


def test_a_date_keeps_only_its_point_in_time_and_codes_stay_free():
    frame = customers("several", n_rows=60)
    frame.insert(0, "joined", pd.date_range("2023-12-20", periods=60, freq="17h"))
    frame.loc[:5, "age"] = -1
    data = prepare_table(frame, ["spend,visits"], missing=["-1"], monotone={"joined": "up", "age": "down"})
    signs, promise = signs_and_promise(data)
    assert [column.name for column in data.schema.used[:3]] == ["joined (year)", "age", "age (code)"]
    assert signs == {"joined (year)": 1, "age": -1}
    assert (np.diff(data.dataset.examples.x[:, 0]) > 0).all()
    assert "without its month, day, weekday, hour" in data.warnings[0]
    assert promise.sentences[0] == "A later 'joined' never lowers 'spend' or 'visits'."


@pytest.mark.parametrize("cells", [["yes", "No", "?"], [True, False, None], ["Y", "N", ""]])
def test_yes_and_no_are_one_and_zero(cells):
    data = prepare_table(customers(n_rows=60).assign(owns=cells * 20), ["churn"], monotone={"owns": "up"})
    np.testing.assert_array_equal(data.dataset.examples.x[:3, -1], [1, 0, np.nan])
    assert data.schema.columns[-1].reading == "yes as 1, no as 0"
    assert signs_and_promise(data)[0] == {"owns": 1}


@pytest.mark.parametrize(
    ("target", "monotone", "message"),
    [
        ("churn", {"incme": "up"}, "no column for --monotone called 'incme'. Did you mean 'income'"),
        ("churn", {"churn": "up"}, "names the target, 'churn'"),
        ("churn", {"plan": "up"}, "'plan', which is read as categories"),
        ("churn", {"weight": "up"}, "'weight', which is not an input"),
        ("churn", {"age": "up", "Age": "down"}, "'age' both up and down"),
        ("plan", {"age": "up"}, "'plan' has 3 classes"),
    ],
)
def test_what_cannot_be_monotone_is_refused(target, monotone, message):
    with pytest.raises(InputError, match=message):
        prepare_table(customers().assign(weight=1), [target], roles=Roles(weight="weight"), monotone=monotone)
