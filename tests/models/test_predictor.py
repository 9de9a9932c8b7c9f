import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from support import customers, prepared, run_trial, saved_model

from treetune.inputs.errors import InputError
from treetune.models import Predictor


@cache
def predictor(kind="binary", family="treenet"):
    data = prepared(kind)
    return Predictor(saved_model(data, run_trial(data, family, {"epochs": 15})))


@pytest.mark.parametrize(
    ("kind", "columns"),
    [
        ("binary", ["prediction", "proba_no", "proba_yes"]),
        ("multiclass", ["prediction", "proba_007", "proba_12", "proba_B"]),
        ("regression", ["prediction"]),
        ("several", ["prediction_spend", "prediction_visits"]),
    ],
)
def test_the_frame_has_the_contracts_columns_and_the_users_index(kind, columns):
    rows = customers(kind).iloc[[5, 2]]
    frame = predictor(kind).predict_frame(rows)
    assert (frame.columns.tolist(), frame.index.tolist()) == (columns, [5, 2])
    assert predictor(kind).predict_frame(rows.head(0)).shape == (0, len(columns))


def test_answers_are_in_the_users_labels_and_units():
    assert set(predictor("multiclass").predict(customers())) == {"007", "12", "B"}
    rows = customers("several")
    errors = np.abs(predictor("several").predict(rows) - rows[["spend", "visits"]].to_numpy()).mean(axis=0)
    assert (errors < 0.5 * rows[["spend", "visits"]].std().to_numpy()).all()


def test_columns_are_matched_by_name_whatever_their_type():
    rows = customers()
    retyped = rows.astype({"age": "Int64", "income": "Float64", "plan": "category"}).assign(extra=1)
    np.testing.assert_array_equal(predictor().predict_proba(retyped.iloc[:, ::-1]), predictor().predict_proba(rows))
    with pytest.raises(InputError, match="lacks columns that the model needs: 'age', 'plan'"):
        predictor().predict(rows.drop(columns=["age", "plan"]))


@pytest.mark.parametrize("family", ["treenet", "dndt", "ant"])
def test_values_never_seen_in_training_get_a_steady_finite_answer(family):
    rows = pd.DataFrame(
        {"age": [None, 1e300, -np.inf], "income": None, "plan": ["new", None, "other"], "city": ["x", None, "y"]}
    )
    probabilities = predictor(family=family).predict_proba(rows)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(probabilities[0], probabilities[2], atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "first_head"), [("binary", ["head_0"]), ("several", ["head_0_spend", "head_0_visits"])]
)
def test_each_heads_answer_follows_the_frames_columns(kind, first_head):
    rows = customers(kind).head(3)
    frame = predictor(kind).predict_frame(rows)
    with_heads = predictor(kind).predict_heads(rows)
    expected = [*frame.columns, *first_head]
    assert with_heads.columns[: len(expected)].tolist() == expected
    pd.testing.assert_frame_equal(with_heads[frame.columns], frame)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_frame", "predict_heads"])
def test_a_warning_about_the_data_points_at_the_callers_line(method):
    data = prepared("images", n_rows=30)
    model = Predictor(saved_model(data, run_trial(data, "treenet", {"depth": 1, "width": 2, "epochs": 1})))
    with pytest.warns(UserWarning, match="cannot be read") as caught:
        getattr(model, method)([data.dataset.examples.x[0], b"no image"])
    assert [warning.filename for warning in caught] == [__file__]


def test_loading_leaves_the_callers_random_state_alone(tmp_path):
    predictor().save(tmp_path)
    before = torch.get_rng_state()
    Predictor.load(tmp_path)
    assert torch.equal(before, torch.get_rng_state())
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".safetensors"]


def test_a_newer_or_damaged_model_is_refused(tmp_path):
    predictor().save(tmp_path)
    (tmp_path / "member-0.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        Predictor.load(tmp_path)
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade treetune"):
        Predictor.load(tmp_path)
