import numpy as np
import pandas as pd
import pytest
from support import customers, run_trial

from treetune.inputs.dataset import Dataset
from treetune.inputs.errors import InputError
from treetune.inputs.preparing.roles import Roles, as_repeats
from treetune.inputs.preparing.table_data import prepare_table


def prepare(frame, n_folds=None, **roles):
    return prepare_table(frame, ["churn"], roles=Roles(**roles), n_folds=n_folds)


@pytest.mark.parametrize("n_folds", [1, 5])
def test_copies_of_a_row_share_a_fold(n_folds):
    folds = prepare(pd.concat([customers(), customers().head(150)]), n_folds).dataset.folds
    np.testing.assert_array_equal(folds[:150], folds[400:])
    assert (folds == 0).sum() == pytest.approx(550 / (8 if n_folds == 1 else 5), abs=3)


def test_a_group_stays_in_one_fold_and_is_no_input():
    frame = customers()
    data = prepare(frame, group="city")
    assert pd.Series(data.dataset.folds).groupby(frame.city).nunique().max() == 1
    assert (data.dataset.n_folds, [column.name for column in data.schema.used]) == (5, ["age", "income", "plan"])


def test_the_latest_rows_validate():
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.random.default_rng(0).integers(0, 100, 400), unit="D")
    folds = prepare(customers().assign(day=days.strftime("%d/%m/%Y")), time="day").dataset.folds
    assert days[folds == 0].min() > days[folds != 0].max()
    assert 50 <= (folds == 0).sum() < 60


def test_a_validation_file_validates_and_teaches_nothing():
    held = pd.concat([customers(seed=1, n_rows=50).assign(plan="new"), customers().head(3)])
    data = prepare(customers(), validation=held)
    assert data.dataset.validation_rows(0).tolist() == list(range(400, 450))
    assert "new" not in data.schema.columns[2].levels
    assert "3 validation rows are also training rows" in data.warnings[0]


def test_weights_decide_between_rows_that_disagree(tmp_path):
    frame = customers().assign(churn=np.resize(["no", "yes"], 400), w=np.resize([1, 4], 400))
    data = prepare(frame, 1, weight="w")
    data.dataset.save(tmp_path / "data")
    np.testing.assert_array_equal(Dataset.load(tmp_path / "data").repeats, frame.w)
    result = run_trial(data, "dndt", {"epochs": 15, "trees": 8})
    assert result.predictions[:, 1].mean() == pytest.approx(0.8, abs=0.07)


def test_uneven_weights_keep_each_class_its_share():
    rng = np.random.default_rng(0)
    weights = rng.lognormal(0, 2, 1000)
    y = rng.integers(0, 3, 1000)
    repeats = as_repeats(weights, y)
    assert np.bincount(y, repeats) / repeats.sum() == pytest.approx(np.bincount(y, weights) / weights.sum(), abs=1e-3)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"group": "city", "time": "age"}, "Give one of them"),
        ({"time": "age", "n_folds": 3}, "drop --folds"),
        ({"group": "citty"}, "Did you mean 'city'"),
        ({"time": "plan"}, "holds dates or numbers"),
        ({"weight": "income"}, "0 or more, in every row"),
        ({"validation": customers()}, "No validation row is new"),
    ],
)
def test_a_bad_role_is_refused(roles, message):
    with pytest.raises(InputError, match=message):
        prepare(customers(), **roles)
