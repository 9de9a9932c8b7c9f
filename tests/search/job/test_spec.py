import math

import pytest

from treetune.inputs.errors import InputError
from treetune.search.job.spec import make_spec


def from_file(tmp_path, text, **flags):
    (tmp_path / "job.yaml").write_text(text)
    return make_spec(flags, tmp_path / "job.yaml")


@pytest.mark.parametrize(("budget", "seconds"), [("60s", 60), ("10m", 600), ("1h30m", 5400), ("2.5", 2.5), (7, 7)])
def test_budgets(budget, seconds):
    assert make_spec({"budget": budget}).seconds == seconds


def test_the_budget_is_a_minute_unless_trials_are_counted():
    assert (make_spec({}).seconds, make_spec({"trials": 3}).seconds) == (60, math.inf)


def test_flags_overrule_the_file_and_add_to_its_settings(tmp_path):
    text = "data: d.csv\ntarget: no\nbudget: 5m\nmax-params: 900\nset:\n  ant: {width: 8, epochs: 3}\n"
    spec = from_file(tmp_path, text, budget="1m", seed=None, set={"ant.width": 16})
    assert (spec.data, spec.target, spec.seconds, spec.max_params) == (str(tmp_path / "d.csv"), ["no"], 60, 900)
    assert spec.set == {"ant.width": 16, "ant.epochs": "3"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budgte: 5m", "no job setting 'budgte'. Did you mean 'budget'"),
        ("budget: soon", "budget cannot be 'soon'.*60s"),
        ("budget: 0s", "greater than 0"),
        ("trials: many", "trials cannot be 'many'"),
        ("task: ranking", "'classification' or 'regression'"),
        ("- a\n- b", "must hold settings"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_bad_job_file_is_refused_with_its_cause(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, text)
