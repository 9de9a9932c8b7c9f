"""Every family that says it keeps monotone columns does, on data that pulls the other way in places."""

import random
from dataclasses import replace

import numpy as np
import pytest
from support import run_trial, saved_model
from sweeps import DIRECTIONS, KINDS, assert_monotone, swept_rows, wavy_table

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.onnx.export import write_onnx
from treetune.models.predictor import Predictor
from treetune.models.registry import FAMILIES
from treetune.search.job.spec import JobSpec
from treetune.search.planning.plan import make_plan

KEEPING = [name for name, family in FAMILIES.items() if family.keeps_monotone]
TRAINING = {"epochs": 8, "batch_size": 64, "learning_rate": 0.05}
SMALL = {"treenet": {"width": 16}, "dndt": {"trees": 8}, "readable": {"rounds": 1}}
FORMS = [
    ("treenet", {"embedding": "periodic", "frequency": 2.0, "exact_values": True, "loss": "mcl", "dropout": 0.1}),
    ("treenet", {"embedding": "bins", "numbers": "rank", "share_depth": 0, "diversity": "bagging"}),
    ("treenet", {"loss": "score_averaged", "depth": 1, "optimizer": "soap"}),
    ("dndt", {"mode": "tree", "cuts": {"debt": 4, "age": 2, "plan": 1}, "anneal": 0.2}),
    ("dndt", {"mode": "tree", "cuts": {"debt": 3, "age": 3}, "gumbel": True}),
    ("dndt", {"mode": "vote", "forest_cuts": 3, "columns_per_tree": 3}),
    ("dndt", {"mode": "joint", "forest_cuts": 1}),
    ("dndt", {"mode": "joint", "forest_cuts": 3, "columns_per_tree": 2, "temperature": 0.3}),
]


def prepared(kind, monotone=DIRECTIONS):
    return prepare_table(wavy_table(kind), KINDS[kind], missing=["-9"], monotone=monotone, n_folds=1)


def trained(data, family, params):
    result = run_trial(data, family, params | TRAINING | SMALL.get(family, {}))
    members = (*result.members, *([result.refit.member] if result.refit else []))
    return replace(saved_model(data, result), members=members, shares=(1 / len(members),) * len(members))


def check_every_answer(saved):
    model = Predictor(saved)
    for column in DIRECTIONS:
        x = model.schema.encode(swept_rows(column))
        assert_monotone(model.heads_encoded(x, {}), column, model)
        for inference in (None, *model.members[0].tree.inferences()):
            assert_monotone(model.predict_encoded(x, inference), column, model)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("family", "params"), FORMS)
def test_each_form_is_monotone_in_every_head_and_inference(family, params, kind):
    check_every_answer(trained(prepared(kind), family, params))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", KEEPING)
def test_configs_from_its_space_are_monotone_and_its_starter_still_learns(family, kind):
    data = prepared(kind)
    pick = FAMILIES[family].pick
    spec = JobSpec(**({pick.name: True} if pick else {"families": [family]}))
    [plan] = make_plan(spec, data.dataset.problem).families.values()
    starter = trained(data, family, plan.starters()[0])
    check_every_answer(starter)
    check_every_answer(trained(data, family, plan.any_feasible(random.Random(kind))))

    answers = Predictor(starter).predict_encoded(data.dataset.examples.x)[:, -1]
    targets = data.dataset.examples.y.reshape(len(answers), -1)[:, -1]
    assert np.corrcoef(answers, targets)[0, 1] > 0.5


@pytest.mark.parametrize("family", ["treenet", "dndt"])
def test_the_sweep_catches_a_model_that_is_not_constrained(family):
    with pytest.raises(AssertionError, match="the wrong way"):
        check_every_answer(trained(prepared("binary", monotone={}), family, {}))


def test_the_onnx_graph_is_monotone(tmp_path):
    data = prepared("binary")
    members = tuple(trained(data, *FORMS[place]).members[0] for place in (0, 6))
    saved = replace(trained(data, *FORMS[6]), members=members, shares=(0.5, 0.5))
    write_onnx(saved, tmp_path)
    import onnxruntime  # only after write_onnx has switched its telemetry off

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for column in DIRECTIONS:
        assert_monotone(session.run(None, {"x": data.schema.encode(swept_rows(column))})[0], column, Predictor(saved))
