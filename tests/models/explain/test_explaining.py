import json
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import TARGETS, customers, prepared, run_trial, saved_model, stripes

from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.explain.measuring import measure
from treetune.models.predictor import Predictor
from treetune.reports.explanation_page import as_html
from treetune.reports.explanation_text import as_json, as_text

SPLITTING_ANT = {"transformer": "none", "embedding": "none", "min_gain": 0.0, "max_levels": 2, "learning_rate": 0.05}
MODELS = {
    "ant": ("ant", {**SPLITTING_ANT, "growth_epochs": 6, "epochs": 6}),
    "dndt": ("dndt", {"mode": "tree", "cuts.age": 2, "cuts.plan": 1, "cuts.income": 1, "epochs": 15}),
    "joint": ("dndt", {"mode": "joint", "trees": 8, "columns_per_tree": 2, "epochs": 15}),
    "vote": ("dndt", {"mode": "vote", "trees": 3, "columns_per_tree": 4, "forest_cuts": 2, "epochs": 15}),
    "treenet": ("treenet", {"width": 16, "heads": 3, "epochs": 15, "learning_rate": 0.02}),
}


@cache
def trained(name, kind="binary"):
    data = prepared(kind)
    return saved_model(data, run_trial(data, *MODELS[name]))


def document(explanation):
    return json.loads(json.dumps(as_json(explanation), allow_nan=False))


def leaves(vertex):
    return [leaf for edge in vertex["edges"] for leaf in leaves(edge["to"])] or [vertex]


def validation_frame(kind="binary"):
    return customers(kind).iloc[prepared(kind).dataset.validation_rows(0)]


@pytest.mark.parametrize("kind", ["multiclass", "several"])
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_explains_itself_and_a_row_with_no_data_at_hand(name, kind, tmp_path):
    trained(name, kind).write(tmp_path)
    model = Predictor.load(tmp_path)
    rows = customers(kind, n_rows=3, seed=1).assign(income=np.nan, city="nowhere")
    whole = model.explain()
    one = model.explain(rows, row=2)
    served = model.predict_proba(rows) if kind == "multiclass" else model.predict(rows)
    assert list(document(one)["answer"].values()) == pytest.approx(served[2], rel=1e-4)
    assert one.steps
    assert {("income", "missing"), ("city", "a new value")} <= set(one.tables[-1].rows)
    assert next(iter(document(whole)["importance"]["rises"])) in ("age", "plan")
    assert ("agreement" in whole.figures) == (name != "treenet" and whole.figures["leaves"] > 1)
    for explanation in (whole, one):
        assert explanation.title in as_text(explanation)
        assert "<table>" in as_html(explanation)


def test_a_dndts_cuts_in_the_users_units_sort_rows_as_the_model_does():
    def frame(**options):
        rows = customers(**options)
        return rows.assign(age=rows.age + 1_700_000_000)  # crowded, so it is held less an origin

    def holds(one, cell):
        if pd.isna(cell):
            return one["missing"]
        if "levels" in one:
            return cell in one["levels"] or (one["new_levels"] and cell == "gold")
        bounds = one["numbers"]
        return bounds and (bounds["above"] or -np.inf) < cell <= (bounds["at_most"] or np.inf)

    data = prepare_table(frame(), TARGETS["binary"], n_folds=1)
    model = Predictor(saved_model(data, run_trial(data, *MODELS["dndt"])))
    explanation = model.explain()
    rows = frame(n_rows=300, seed=1)
    rows.loc[:9, "plan"] = "gold"
    rows.loc[10:19, ["age", "plan"]] = np.nan
    tree = document(explanation)["tree"]
    answers = []
    for _, row in rows.iterrows():
        vertex = tree
        while vertex["edges"]:
            edges = zip(vertex["bins"], vertex["edges"], strict=True)
            (vertex,) = [edge["to"] for one, edge in edges if holds(one, row[one["column"]])]
        answers.append(list(vertex["answer"].values()))
    assert len(leaves(tree)) >= 6
    np.testing.assert_allclose(answers, model.predict_proba(rows, inference="hard"), atol=1e-6)
    assert "≤ 17000000" in as_text(explanation)


@pytest.mark.parametrize(("name", "inference"), [("ant", "single_path"), ("dndt", "hard"), ("vote", "hard")])
def test_traffic_and_agreement_are_those_of_the_validation_rows(name, inference):
    model = Predictor(trained(name, "multiclass"))
    rows = validation_frame("multiclass")
    whole = document(model.explain())
    assert whole["agreement"] == pytest.approx((model.predict(rows) == model.predict(rows, inference)).mean())
    assert f"{whole['agreement']:.1%} of {len(rows)} validation rows" in " ".join(whole["notes"])
    assert len(leaves(whole["tree"])) > 1
    assert sum(leaf["traffic"] for leaf in leaves(whole["tree"])) == pytest.approx(1)


def test_an_ants_leaves_show_the_rows_whose_paths_end_there():
    model = Predictor(trained("ant", "multiclass"))
    rows = validation_frame("multiclass")
    paths = [document(model.explain(rows, row)) for row in range(len(rows))]
    ends = np.array([path["path"] for path in paths])
    for leaf in leaves(document(model.explain())["tree"]):
        own = rows.tier[ends == leaf["path"]]
        assert leaf["rows"] == len(own)
        assert leaf["mean"] == pytest.approx({label: (own == label).mean() for label in leaf["mean"]})
    assert [leaf["path"] for leaf in leaves(paths[0]["tree"]) if leaf["on_path"]] == [ends[0]]
    agree = model.predict(rows) == model.predict(rows, "single_path")
    assert [path["path_agrees"] for path in paths] == agree.tolist()


def test_an_ensemble_shows_its_members_and_importance_and_says_that_it_is_no_readable_tree():
    first = trained("dndt", "multiclass")
    second = trained("treenet", "multiclass")
    model = Predictor(replace(first, members=first.members + second.members, shares=(0.25, 0.75)))
    whole = model.explain()
    assert "not a readable tree" in whole.notes[0]
    assert [(row[1], row[2].value) for row in whole.tables[0].rows] == [("treenet", 0.75), ("dndt", 0.25)]
    assert whole.parts[0].figures["member"] == 1
    assert model.explain(member=0).title.startswith("A DNDT")
    rows = customers("multiclass", seed=1)
    assert document(model.explain(rows, 5))["prediction"] == model.predict(rows)[5]

    measured = model.explain(measure=rows).figures["importance"]
    assert measured["rows"] == len(rows)
    assert measured["rises"]["age"] > 10 * abs(measured["rises"]["city"])
    assert whole.figures["importance"]["rises"]["age"] == pytest.approx(measured["rises"]["age"], rel=0.5)


def test_a_short_trial_on_a_wide_table_measures_the_likeliest_columns_and_names_the_others():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 60))).add_prefix("x")
    data = prepare_table(rows.assign(y=rows.x40 > 0), ["y"], n_folds=1)
    saved = saved_model(data, run_trial(data, "treenet", {"width": 8, "epochs": 1}))
    model = Predictor(saved).members[0]
    examples = data.dataset.examples
    for seconds, n_columns in ((0.0, 24), (1e6, 60)):
        figures = measure(model, data.dataset.problem, examples, model.predict(examples.x), 1e-5, seconds)
        rises = figures["importance"]["rises"]
        assert (sum(rise is not None for rise in rises), rises[40] is not None) == (n_columns, True)
        table = Predictor(replace(saved, members=(replace(saved.members[0], figures=figures),))).explain().tables[-1]
        named = {row[0] for row in table.rows} | set(re.findall(r"x\d+", table.note))
        assert (len(table.rows), named) == (n_columns, set(rows.columns))


def test_an_ant_explains_an_image():
    data = prepared("images")
    params = {"transformer": "conv", "router": "gap", "width": 4, "growth_epochs": 1, "epochs": 1, "max_levels": 1}
    model = Predictor(saved_model(data, run_trial(data, "ant", params)))
    images = stripes(2, seed=1)[0]
    one = model.explain(images, row=1)
    assert (one.picture.image == images[1]).all()
    assert one.figures["prediction"] == model.predict(images)[1]
    assert "validation images" in as_text(model.explain())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": customers(n_rows=3), "row": 3}, "no row number 3: there are 3"),
        ({"data": customers().drop(columns="age")}, "lacks columns"),
        ({"member": 1}, "no member 1"),
        ({"measure": customers()}, "lacks the target: 'tier'"),
        ({"measure": customers().assign(tier="other")}, "at least two rows"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(options, message):
    with pytest.raises(InputError, match=message):
        Predictor(trained("dndt", "multiclass")).explain(**options)


def test_a_trials_measured_folds_stand_for_those_that_had_no_time():
    first = trained("dndt", "multiclass")
    second = trained("treenet", "multiclass")
    model = Predictor(first).members[0]
    examples = prepared("multiclass").dataset.examples
    hurried = measure(model, first.problem, examples, model.predict(examples.x), 1e-5, 0.0, is_first=False)
    assert "importance" not in hurried
    members = (*first.members, replace(first.members[0], figures=hurried), *second.members)
    ensemble = Predictor(replace(first, members=members, shares=(0.4, 0.4, 0.2)))
    dndt, treenet = (Predictor(saved).explain().figures["importance"]["rises"]["age"] for saved in (first, second))
    assert ensemble.explain().figures["importance"]["rises"]["age"] == pytest.approx(0.8 * dndt + 0.2 * treenet)
    assert "--measure" in ensemble.explain(member=1).notes[-1]
