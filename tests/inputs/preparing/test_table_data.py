import numpy as np
import pandas as pd
import pytest
from support import customers

from treetune.inputs.errors import InputError
from treetune.inputs.preparing.splits import ALWAYS_TRAINS, assign_folds
from treetune.inputs.preparing.table_data import prepare_table


def kinds(data):
    return {column.name: column.kind for column in data.schema.columns}


def test_columns_are_numbers_categories_or_left_out_with_a_reason():
    frame = customers().assign(row=range(400), empty=np.nan, same=1, key=[f"k{n}" for n in range(400)])
    data = prepare_table(frame, ["churn"])
    assert kinds(data) == {
        "age": "number",
        "income": "number",
        "plan": "category",
        "city": "category",
        **dict.fromkeys(["row", "empty", "same", "key"], "ignored"),
    }
    assert all(any(repr(name) in warning for warning in data.warnings) for name in ["row", "empty", "same", "key"])
    assert "None" in data.schema.columns[2].levels


def test_spaces_that_look_alike_make_one_category():
    frame = customers().assign(plan=["a b", " a b ", "a\u00a0b", "c"] * 100)
    assert prepare_table(frame, ["churn"]).schema.columns[2].levels == ("a b", "c")


def test_the_user_overrules_a_guess():
    data = prepare_table(customers().assign(row=range(400)), ["churn"], kinds={"row": "number", "age": "category"})
    assert (kinds(data)["row"], kinds(data)["age"]) == ("number", "category")


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["0", "1"], (0, 1)),
        (["10", "9"], (9, 10)),
        (["True", "False"], (False, True)),
        (["007", "7"], ("007", "7")),
        (["1.0", "0.0"], (0.0, 1.0)),
        (["None", "Some"], ("None", "Some")),
    ],
)
def test_labels_from_a_file_are_the_users_own(cells, labels, tmp_path):
    customers().assign(churn=cells * 200).to_csv(tmp_path / "table.csv", index=False)
    data = prepare_table(tmp_path / "table.csv", ["churn"])
    assert repr(data.schema.target.labels) == repr(labels)
    assert data.dataset.examples.y[0] != data.dataset.examples.y[1]


def test_text_labels_in_a_frame_stay_text_and_unused_levels_are_dropped():
    frame = customers().assign(churn=pd.Categorical(["1", "2"] * 200, categories=["1", "2", "3"]))
    assert prepare_table(frame, ["churn"]).schema.target.labels == ("1", "2")


@pytest.mark.parametrize(
    ("values", "task"),
    [([0, 1, 2, 3], "classification"), ([0.5, 1.5, 2.5, 3], "regression"), (range(400), "regression")],
)
def test_the_task_is_guessed_from_the_target(values, task):
    assert prepare_table(customers().assign(churn=np.resize(values, 400)), ["churn"]).dataset.problem.task == task


def test_rows_without_a_target_are_left_out_and_named(tmp_path):
    frame = customers("regression")
    frame.loc[[0, 5], "spend"] = [np.nan, np.inf]
    frame.to_csv(tmp_path / "table.csv", index=False)
    data = prepare_table(tmp_path / "table.csv", ["spend"])
    assert data.dataset.problem.n_rows == 398
    assert "2 of 400 rows of the data (lines 2, 7)" in data.warnings[0]


def test_a_class_with_one_row_always_trains():
    frame = customers()
    frame.loc[7, "churn"] = "maybe"
    data = prepare_table(frame, ["churn"])
    assert data.dataset.folds[7] == ALWAYS_TRAINS
    assert data.dataset.problem.n_outputs == 3
    assert "'maybe'" in data.warnings[0]


def test_a_column_that_gives_the_target_away_is_named():
    frame = customers()
    assert "'copy' gives the target away" in prepare_table(frame.assign(copy=frame.churn), ["churn"]).warnings[0]


def test_many_columns_are_ranked_without_any_validation_label():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 61))).add_prefix("c")
    first = prepare_table(frame, ["c0"]).dataset
    frame.loc[first.folds >= 0, "c1"] = frame.c0
    assert prepare_table(frame, ["c0"]).dataset.problem == first.problem
    assert first.n_folds == 5


def test_large_close_numbers_stay_apart():
    data = prepare_table(customers().assign(age=1_700_000_000 + 2 * np.arange(400)), ["churn"])
    assert len(np.unique(data.dataset.examples.x[:, 0])) == 400


def test_test_rows_change_nothing_that_trials_see():
    alone = prepare_table(customers(), ["churn"])
    beside = prepare_table(customers(), ["churn"], test=customers(seed=1).assign(plan="new", churn="new"))
    assert (alone.schema, alone.dataset.problem) == (beside.schema, beside.dataset.problem)
    assert alone.dataset.digest() == beside.dataset.digest()
    assert (beside.test.y == -1).all()


def test_a_comma_separates_targets_unless_a_column_has_it():
    assert prepare_table(customers("several"), ["spend, visits"]).schema.target.names == ("spend", "visits")
    assert prepare_table(customers().rename(columns={"churn": "a,b"}), ["a,b"]).schema.target.names == ("a,b",)


@pytest.mark.parametrize(
    ("change", "targets", "message"),
    [
        (lambda frame: frame, ["chrun"], "Did you mean 'churn'"),
        (lambda frame: frame, [], "--target"),
        (lambda frame: frame, ["age", "churn"], "'churn' should hold numbers"),
        (lambda frame: frame.assign(churn="no"), ["churn"], "only one class, 'no'"),
        (lambda frame: frame.head(6), ["age"], "only 6 usable rows"),
        (lambda frame: frame[["churn"]], ["churn"], "No column is left"),
        (lambda frame: frame.assign(churn=frame.churn.mask(frame.index > 99)), ["churn"], "missing in 300 of 400"),
        (lambda frame: frame.assign(age=[*map(str, range(399)), "1O"]), ["churn"], r"'1O' \(row 400\)"),
        (lambda frame: frame.assign(age=[f"{n + 1},500" for n in range(400)]), ["churn"], "'1,500'.*--decimal"),
    ],
)
def test_bad_data_is_refused_with_its_cause(change, targets, message):
    with pytest.raises(InputError, match=message):
        prepare_table(change(customers()), targets)


def test_folds_are_stratified_and_seeded():
    y = np.repeat([0, 1], [90, 10])
    folds = assign_folds(y, 5, seed=1)
    assert np.bincount(folds[y == 1]).tolist() == [2] * 5
    assert (folds == assign_folds(y, 5, seed=1)).all()
    assert (folds != assign_folds(y, 5, seed=2)).any()


def test_one_fold_holds_out_an_eighth():
    assert (assign_folds(np.arange(800.0)[:, None], 1, seed=0) == 0).sum() == 100


@pytest.mark.parametrize(
    ("n_rows", "for_ensemble", "n_folds"), [(5_000, False, 5), (5_001, False, 1), (25_000, True, 5), (25_001, True, 1)]
)
def test_folds_are_the_default_for_small_tables_and_for_ensembles_of_larger_ones(n_rows, for_ensemble, n_folds):
    assert prepare_table(customers(n_rows=n_rows), ["churn"], for_ensemble=for_ensemble).dataset.n_folds == n_folds
