"""A setting is declared once, and is the same as a flag, a key of a job file and a Python argument."""

import inspect
import pickle

import pytest
import typer
from typer.testing import CliRunner

import treetune
from treetune.commands.flags.options import taking
from treetune.commands.flags.settings import dialect_options, job_options
from treetune.inputs.errors import InputError
from treetune.search.job.spec import SETTINGS, make_spec


def spec_from_flags(*flags):
    specs = []
    app = typer.Typer()

    @app.command()
    @taking(job=job_options, dialect=dialect_options)
    def search(job, dialect):
        specs.append(job.spec(dialect))

    result = CliRunner().invoke(app, flags, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return specs[0]


def test_flags_a_job_file_and_arguments_give_one_spec(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "target: y\nbudget: 2m\nmax_params: 90\nreadable: true\ncolumns: {zip: category}\nmissing: [-1, n.a.]\n"
    )
    flags = "--target y --budget 2m --max-params 90 --readable --column zip=category --missing -1 --missing n.a."
    arguments = {"target": "y", "budget": 120, "max_params": 90, "readable": True, "missing": [-1, "n.a."]}
    specs = [
        spec_from_flags(*flags.split()),
        make_spec({}, tmp_path / "job.yaml"),
        make_spec(arguments | {"columns": {"zip": "category"}}),
    ]
    assert specs[0].model_dump() == specs[1].model_dump() == specs[2].model_dump()
    assert (specs[0].only_pick, specs[0].max_params) == ("readable", 90)


def test_monotone_columns_come_from_flags_and_the_job_file_with_one_direction_each(tmp_path):
    (tmp_path / "job.yaml").write_text("monotone: {age: up}\n")
    spec = spec_from_flags("--config", str(tmp_path / "job.yaml"), "--monotone=debt>=0=down")
    assert spec.monotone == {"age": "up", "debt>=0": "down"}
    for values, message in [
        (["age"], r"takes COL=up\|down"),
        (["age=rising"], "cannot be 'rising': it should be 'up' or 'down'"),
        (["age=up", "age=down"], "'age' both up and down"),
    ]:
        with pytest.raises(InputError, match=message):
            spec_from_flags(*(f"--monotone={value}" for value in values))


def test_a_flag_that_is_not_given_leaves_the_job_files_value(tmp_path):
    (tmp_path / "job.yaml").write_text("readable: true\nmissing: '-1'\nset: {ant.rounds: 2}\nseed: 4\n")
    spec = spec_from_flags("--config", str(tmp_path / "job.yaml"))
    assert (spec.readable, spec.missing, spec.set, spec.seed) == (True, ["-1"], {"ant.rounds": "2"}, 4)


@pytest.mark.parametrize(
    ("flag", "setting", "value"),
    [
        ("--set=treenet.backbone_file=/run=3/w.pt", "set", {"treenet.backbone_file": "/run=3/w.pt"}),
        ("--set=dndt.cuts.age>=18=2", "set", {"dndt.cuts.age>=18": "2"}),
        ("--column=age>=18=category", "columns", {"age>=18": "category"}),
    ],
)
def test_an_equals_sign_in_a_value_or_a_columns_name_is_kept(flag, setting, value):
    assert getattr(spec_from_flags(flag), setting) == value


def test_a_flags_bad_value_is_refused_as_a_job_files_is():
    with pytest.raises(treetune.InputError, match="trials cannot be 'many'"):
        spec_from_flags("--trials=many")


@pytest.mark.parametrize("function", [treetune.run, treetune.submit])
def test_python_takes_and_describes_every_setting(function):
    assert SETTINGS.keys() <= inspect.signature(function).parameters.keys()
    assert not [name for name in SETTINGS if f" {name}: " not in function.__doc__]


def test_an_estimator_refuses_a_setting_that_is_not_its_own():
    with pytest.raises(TypeError, match="unexpected keyword argument 'workers'"):
        treetune.TreeSearchClassifier(workers=2)


def test_an_estimator_pickled_before_a_setting_existed_gets_its_default():
    estimator = treetune.TreeSearchRegressor(trials=2)
    del estimator.readable
    assert pickle.loads(pickle.dumps(estimator)).get_params() == treetune.TreeSearchRegressor(trials=2).get_params()
