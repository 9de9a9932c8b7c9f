import json
import sys
import unicodedata
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from support import DERIVE_ALL, customers, prepared, reviews, run_trial, saved_model, stripes, tiny_backbone

from treetune.inputs.dataset import Features
from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.onnx.export import OnnxError, require_onnx, write_onnx
from treetune.models.predictor import Predictor
from treetune.models.registry import get_family
from treetune.models.vision.pretrained import FeatureExtractor, fetch_weights

GROWING = {"width": 4, "growth_epochs": 3, "max_levels": 2, "min_gain": 0.0, "learning_rate": 0.03}
READABLE = {"readable": True, "rounds": 1, "teacher_rows": 0}


def ensemble(data, *configs):
    results = [run_trial(data, family, {"epochs": 4, "batch_size": 32} | params) for family, params in configs]
    shares = np.arange(1, len(results) + 1)
    members = tuple(result.members[0] for result in results)
    return replace(saved_model(data, results[0]), members=members, shares=tuple((shares / shares.sum()).tolist()))


def run_graph(folder, x):
    import onnxruntime  # only after write_onnx has switched its telemetry off

    return onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"x": x})[0]


def encode(rows, described):
    """As docs/shipping.md tells a consumer to."""

    def spaced(character):
        if unicodedata.category(character)[0] not in "LMN" or character == "\ufe0f":
            return " "
        is_alone = any(first <= ord(character) <= last for first, last in described["splitting"]["unspaced"])
        return f" {character} " if is_alone else character

    def slots(value, text):
        folded = (value or "").strip()[: described["splitting"]["read_characters"]].casefold()
        words = "".join(map(spaced, folded)).split()
        listed = dict.fromkeys([*words, *map(" ".join, pairwise(words))])
        codes = [text["vocabulary"].index(word) for word in listed if word in text["vocabulary"]]
        return (codes + [np.nan] * text["slots"])[: text["slots"]]

    def cell(value, column):
        if value is None:
            return np.nan
        if "length_of" in column:
            return len(value.strip().replace("\r\n", "\n"))
        if column["kind"] == "number":
            return value - column["subtract"]
        return column["categories"].index(value) if value in column["categories"] else -1

    def encoded(row):
        cells = [cell(row[column.get("length_of", column["name"])], column) for column in described["columns"]]
        return cells + [code for text in described.get("words", ()) for code in slots(row[text["column"]], text)]

    x = np.array(list(map(encoded, rows)), dtype=np.float32)
    assert x.shape[1] == described["shape"][1]
    return x


def check_table(saved, rows, folder):
    write_onnx(saved, folder)
    interface = json.loads((folder / "interface.json").read_text())
    x = encode(json.loads(rows.to_json(orient="records")), interface["input"])
    expected = Predictor(saved).predict_encoded(saved.schema.encode(rows))
    for n_rows in (1, 2, len(rows)):
        np.testing.assert_allclose(run_graph(folder, x[:n_rows]), expected[:n_rows], rtol=1e-4, atol=1e-6)
    return interface["output"]


def test_an_ensemble_of_every_table_family_answers_from_the_interface_alone(tmp_path):
    def table(n_rows, seed):
        return customers("multiclass", n_rows, seed).assign(stamp=1.7e9 + np.arange(n_rows) * 3 % 50)

    saved = ensemble(
        prepare_table(table(300, seed=0), ["tier"]),
        ("ant", GROWING | {"embedding": "periodic"}),
        ("ant", {"linear": True, "embedding": "bins", "exact_values": True}),
        ("dndt", {"mode": "tree", "cuts.income": 3, "cuts.plan": 1}),
        ("treenet", {"width": 8, "embedding": "bins"}),
        ("ant", READABLE),
    )
    rows = table(60, seed=1)
    rows.loc[:3, "city"] = "a new one"
    rows.loc[4:6, "plan"] = None
    rows.loc[7, "income"] = 1e12
    assert check_table(saved, rows, tmp_path)["labels"] == ["007", "12", "B"]
    assert sys.prefix.encode() not in (tmp_path / "model.onnx").read_bytes()


def test_a_regression_on_numbers_alone_answers_in_the_users_units(tmp_path):
    rows = customers("several").drop(columns=["plan", "city"])
    data = prepare_table(rows, ["spend", "visits"])
    saved = ensemble(data, ("dndt", {"mode": "joint", "trees": 4}), ("ant", READABLE | {"leaves": "linear"}))
    assert check_table(saved, rows, tmp_path)["targets"] == ["spend", "visits"]


def test_derived_columns_and_a_grown_forest_answer_from_the_words_that_the_interface_describes(tmp_path):
    def table(n_rows, seed):
        rows = reviews("multiclass", n_rows, seed)
        return rows.assign(review=rows.review.str.replace("superb", "最高 बढ़िया"))

    saved = ensemble(
        prepare_table(table(300, seed=0), ["tier"], n_folds=1),
        ("dndt", {"mode": "grown", "rounds": 30, **DERIVE_ALL}),
        ("treenet", {"width": 8, "heads": 1, **DERIVE_ALL}),
        ("dndt", {"mode": "joint", "trees": 2}),
    )
    rows = table(60, seed=1)
    rows.loc[:3, "title"] = "CHIEF of a new kind"
    rows.loc[4:6, ["title", "plan", "age"]] = None
    rows.loc[7, "review"] = " ".join(f"w{number}" for number in range(40))
    check_table(saved, rows, tmp_path)
    assert json.loads((tmp_path / "interface.json").read_text())["format_version"] == 2


def test_a_graph_that_reads_no_words_asks_for_none(tmp_path):
    saved = ensemble(prepare_table(reviews(), ["churn"]), ("dndt", {"mode": "grown", "rounds": 10, "crosses": 1}))
    check_table(saved, reviews(n_rows=30, seed=1), tmp_path)
    interface = json.loads((tmp_path / "interface.json").read_text())
    assert (interface["format_version"], interface["input"]["shape"]) == (1, ["batch", 4])


def test_a_readable_tree_keeps_its_rules_for_gaps_and_new_categories(tmp_path):
    quick = {"readable": True, "rounds": 1, "teacher_rows": 0, "penalty": 0.5}
    saved = ensemble(prepared("multiclass"), ("ant", quick), ("ant", quick | {"leaves": "linear", "max_leaves": 3}))
    rows = customers("multiclass", 60, seed=1)
    rows.loc[:3, "city"] = "a new one"
    rows.loc[4:6, "plan"] = None
    rows.loc[7:9, "income"] = None
    check_table(saved, rows, tmp_path)


def test_an_ensemble_of_every_image_family_takes_pixels(tmp_path):
    data = prepared("images", n_rows=60)
    pretrained = tiny_backbone(tmp_path) | {"mirror": False, "backbone_side": 40}
    backbone = get_family("prototree").configure(pretrained).frozen
    weights = fetch_weights(backbone)
    features = FeatureExtractor(backbone, weights).extract(data.dataset.examples.x)
    shared = {backbone.key: Features(features, np.frombuffer(weights, np.uint8), 0)}
    data = replace(data, dataset=replace(data.dataset, features=shared))
    saved = ensemble(
        data,
        ("ant", GROWING | {"router": "conv", "transformer": "conv", "max_side": 11}),
        ("prototree", {"depth": 2, "width": 8, "routing": "distance", "anchor_at": 1}),
        ("prototree", pretrained | {"depth": 2, "width": 8}),
        ("treenet", pretrained),
    )
    write_onnx(saved, tmp_path)
    # Training images too: there a patch is its prototype, at a distance of 0.
    for x in (stripes(1, seed=1)[0], data.dataset.examples.x):
        np.testing.assert_allclose(run_graph(tmp_path, x), Predictor(saved).predict_encoded(x), atol=1e-3)


def test_a_graph_that_answers_otherwise_is_refused(tmp_path, monkeypatch):
    saved = ensemble(prepared("images", n_rows=30), ("treenet", {"depth": 1, "width": 2, "heads": 1}))
    predict = Predictor.predict_encoded
    monkeypatch.setattr(Predictor, "predict_encoded", lambda self, x: predict(self, x) + 0.01)
    with pytest.raises(OnnxError, match="16 of 16"):
        write_onnx(saved, tmp_path)


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(InputError, match="pip install onnx onnxscript onnxruntime"):
        require_onnx()
