import json

import numpy as np
import pytest
from support import treetune, write_image_folder
from sweeps import DIRECTIONS, assert_monotone, swept_rows, wavy_table

from treetune import InputError, TreeSearchClassifier, load, run
from treetune.inputs.preparing.table_data import prepare_table
from treetune.search.job.spec import make_spec
from treetune.search.planning.plan import make_plan


def plan_of(**settings):
    problem = prepare_table(wavy_table("binary"), ["status"], monotone=DIRECTIONS).dataset.problem
    return make_plan(make_spec(settings), problem)


@pytest.mark.slow
def test_every_pick_of_a_search_is_monotone_and_the_output_says_so(home, tmp_path):
    wavy_table("binary").to_csv(tmp_path / "loans.csv", index=False)
    flags = "--target status --missing -9 --monotone debt=up --monotone age=down --trials 6 --folds 2 --name loans"
    pins = [f"--set={pin}" for pin in ("treenet.epochs=8", "treenet.width=16", "dndt.epochs=8", "ant.teacher_rows=0")]
    done = treetune(home, "search", tmp_path / "loans.csv", *flags.split(), *pins, "--json")
    result = json.loads(done.stdout)
    said = result["monotone"]
    assert (said["columns"], said["positive"], said["left_out"]) == (DIRECTIONS, "default", ["ant"])
    assert said["text"] in done.stderr
    assert "A higher 'debt' never lowers the probability of 'default'" in said["text"]
    assert set(result["picks"]) == {"best", "single", "small", "readable", "scorecard"}
    assert result["trials"]["failed"] == 0
    for pick in result["picks"]:
        model = load(f"loans:{pick}")
        assert model.explain().figures["monotone"]["columns"] == DIRECTIONS
        for column in DIRECTIONS:
            assert_monotone(model.predict_proba(swept_rows(column)), column, model)


def test_an_estimator_follows_the_larger_label_of_an_array():
    x = np.random.default_rng(0).normal(size=(200, 2))
    y = np.where(x[:, 0] + np.sin(4 * x[:, 0]) > 0, 10, 2)
    model = TreeSearchClassifier(monotone={"x0": "up"}, families="treenet", trials=1, folds=1, random_state=0).fit(x, y)
    rising = model.predict_proba(np.column_stack([np.linspace(-3, 3, 100), np.zeros(100)]))[:, 1]
    assert np.diff(rising).min() > -1e-6
    assert rising[-1] > rising[0] + 0.5
    assert (model.monotone_.columns, model.monotone_.positive) == ({"x0": "up"}, "10")


def test_only_forms_that_keep_it_are_planned():
    plan = plan_of()
    assert {own.family.name for own in plan.all_plans} == {"treenet", "dndt", "readable", "scorecard"}
    assert {starter["activation"] for starter in plan.families["treenet"].starters()} == {"relu"}
    assert [own.family.name for own in plan_of(families="treenet,ant").all_plans] == ["treenet", "readable"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"families": "ant"}, "ant cannot guarantee --monotone. Choose --families from treenet, dndt, or give --read"),
        ({"set": {"ant.width": 8}}, "ant.width is set, but ant cannot guarantee --monotone"),
        ({"set": {"treenet.activation": "silu"}}, "only with treenet.activation=relu"),
    ],
)
def test_settings_that_cannot_keep_it_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        plan_of(**settings)


def test_images_are_refused(tmp_path):
    with pytest.raises(InputError, match="monotone cannot be given for images"):
        run(write_image_folder(tmp_path / "photos", n_rows=12), monotone={"age": "up"})
