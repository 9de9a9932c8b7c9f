import dataclasses
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from support import customers, prepared, run_trial, saved_model

import treetune
from treetune.models.predictor import Predictor
from treetune.search.control.jobs import find_job
from treetune.search.evaluation.named_model import NamedModel
from treetune.search.promotion import registry as promotion
from treetune.search.promotion.gate import check_no_worse, check_schema
from treetune.search.storage.study import Study
from treetune.search.tracking.client import open_client


@pytest.fixture
def ranked(job):
    """References to the job's best trial and its worst."""
    study = Study(find_job("churn").store)
    numbers = sorted(study.complete_numbers(), key=lambda number: study.record(number).rank)
    return f"churn:{numbers[0]}", f"churn:{numbers[-1]}"


@pytest.fixture
def without_replay(monkeypatch):
    """Each takes seconds, and has its own tests."""
    monkeypatch.setattr(promotion, "replay", lambda *arguments: None)


def champion(name):
    return open_client().get_model_version_by_alias(name, "champion")


def test_a_version_carries_its_origin_and_is_made_once(job):
    first, again = treetune.promote("churn:single", "once"), treetune.promote("churn:single", "once")
    assert (first.version, again.version) == (1, 1)
    tags, pick = champion("once").tags, job.result["picks"]["single"]
    assert (tags["treetune.job"], tags["treetune.trial"]) == ("churn", str(pick["trials"][0]))
    assert (float(tags["treetune.test_error"]), len(tags["treetune.data_digest"])) == (pick["test_error"], 64)
    expected = treetune.load("churn:single").predict_proba(customers())
    np.testing.assert_array_equal(treetune.load("models:/once@champion").predict_proba(customers()), expected)


def test_a_pick_and_the_trial_that_is_the_same_model_share_a_version(job, without_replay):
    trial = job.result["picks"]["scorecard"]["trials"][0]
    assert [treetune.promote(f"churn:{name}", "card").version for name in ("scorecard", trial)] == [1, 1]


def test_a_model_that_was_damaged_in_mlflow_is_not_registered(job):
    logged = open_client().get_logged_model(job.result["picks"]["best"]["model_uri"].removeprefix("models:/"))
    file = next(Path(logged.artifact_location.removeprefix("file://")).rglob("member-0.safetensors"))
    whole = file.read_bytes()
    try:
        tensors = safetensors.torch.load(whole)
        safetensors.torch.save_file(
            {k: -v if k.startswith("tree") and v.is_floating_point() else v for k, v in tensors.items()}, file
        )
        with pytest.raises(treetune.ReplayError, match="differ from the search's"):
            treetune.promote("churn", "damaged", force=True)
    finally:
        file.write_bytes(whole)
    assert not open_client().search_registered_models("name = 'damaged'")


def test_a_worse_model_needs_force_and_rollback_undoes_it(job, ranked, without_replay):
    good, bad = ranked
    treetune.promote(bad, "gated")
    planned = treetune.promote(good, "gated", dry_run=True)
    assert (planned.version, planned.previous, int(champion("gated").version)) == (2, 1, 1)
    assert "on the same validation rows" in treetune.promote(good, "gated").comparison
    for data in (None, customers(seed=5)):
        with pytest.raises(treetune.InputError, match="worse than version 2 of gated"):
            treetune.promote(bad, "gated", data=data)
    assert treetune.promote(bad, "gated", alias="challenger").version == 1
    assert treetune.promote(bad, "gated", force=True).version == 1
    assert [treetune.rollback("gated").version for _ in range(2)] == [2, 1]
    with pytest.raises(treetune.InputError, match="nothing to go back to"):
        treetune.rollback("gated")
    assert int(champion("gated").version) == 1


def test_jobs_on_different_data_are_compared_only_on_given_rows(job, ranked, without_replay):
    good, bad = ranked
    treetune.promote(bad, "moved")
    open_client().set_model_version_tag("moved", "1", "treetune.data_digest", "of last year's rows")
    with pytest.raises(treetune.InputError, match=r"cannot be compared.*different data.*--data FILE.*--force"):
        treetune.promote(good, "moved")
    assert "on the given data" in treetune.promote(good, "moved", data=job.folder / "test.csv").comparison


def test_picks_of_one_split_differ_by_an_interval_that_says_what_is_noise(job, without_replay):
    picks = sorted(job.result["picks"], key=lambda name: job.result["picks"][name]["val_error"])
    treetune.promote(f"churn:{picks[-1]}", "close")
    promotion = treetune.promote(f"churn:{picks[0]}", "close")
    low, high = promotion.difference.interval
    assert low < promotion.difference.value < high
    assert ("may be noise" in promotion.comparison) == (high >= 0)


def test_a_saved_model_is_promoted_and_is_the_same_version_as_its_pick(job, tmp_path):
    treetune.load("churn:scorecard").save(tmp_path / "card")
    assert treetune.promote(tmp_path / "card", "saved").version == 1
    assert champion("saved").tags["treetune.job"] == "churn"
    assert treetune.promote("churn:scorecard", "saved").version == 1
    with pytest.raises(treetune.InputError, match="cannot be compared"):
        treetune.promote(Predictor(tiny("binary")), "saved")


def tiny(kind):
    data = prepared(kind)
    return saved_model(data, run_trial(data, "treenet", {"epochs": 1, "width": 4, "depth": 1}))


def test_a_model_that_callers_could_not_use_is_refused():
    model = tiny("binary")
    age, *others = model.schema.columns

    def with_columns(*columns):
        return dataclasses.replace(model, schema=dataclasses.replace(model.schema, columns=columns))

    check_schema(with_columns(*others), model, "it")  # needing less is fine
    as_text, as_category = (with_columns(dataclasses.replace(age, kind=kind)) for kind in ("text", "category"))
    check_schema(as_text, as_category, "it")
    for old, message in [
        (with_columns(*others), "needs the new columns 'age'"),
        (with_columns(dataclasses.replace(age, kind="category"), *others), "reads 'age' as a number"),
        (tiny("multiclass"), "predicts churn and not tier"),
    ]:
        with pytest.raises(treetune.InputError, match=message):
            check_schema(model, old, "it")


def test_a_model_must_keep_the_champions_monotone_columns():
    free = tiny("binary")
    age, *others = free.problem.features

    def with_sign(sign):
        features = (dataclasses.replace(age, monotone=sign), *others)
        return dataclasses.replace(free, problem=dataclasses.replace(free.problem, features=features))

    check_schema(with_sign(1), free, "it")
    check_schema(with_sign(1), with_sign(1), "it")
    for model in (free, with_sign(-1)):
        with pytest.raises(treetune.InputError, match="not searched with --monotone 'age=up'"):
            check_schema(model, with_sign(1), "it")


def test_rows_without_the_target_cannot_settle_a_comparison():
    model, tags = NamedModel("it", tiny("binary")), {"treetune.metric": "log_loss"}
    with pytest.raises(treetune.InputError, match="churn"):
        check_no_worse(model, tags, model, tags, "log_loss", customers().drop(columns="churn"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("chrun", "x"), "Did you mean 'churn'"),
        (("churn:smal", "x"), "Did you mean 'small'"),
        (("churn:999", "x"), "no complete trial"),
        (("../churn", "x"), "holds no whole treetune model"),
        (("churn", "a/b"), "cannot be the name of a model"),
        (("churn", "x", "latest"), "cannot be an alias"),
    ],
)
def test_a_bad_promotion_is_refused(job, arguments, message):
    with pytest.raises(treetune.InputError, match=message):
        treetune.promote(*arguments)


def test_a_registry_that_mlflows_variable_names_gets_the_version(job, without_replay, tmp_path, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("MLFLOW_REGISTRY_URI", f"sqlite:///{tmp_path}/registry.db")
        assert treetune.promote("churn:small", "elsewhere").version == 1
        answers = treetune.load("models:/elsewhere@champion").predict_proba(customers())
    logged = open_client().get_logged_model(job.result["picks"]["small"]["model_uri"].removeprefix("models:/"))
    np.testing.assert_array_equal(answers, treetune.load("churn:small").predict_proba(customers()))
    assert logged.tags[promotion.REGISTERED_ELSEWHERE] == "elsewhere"
    assert not open_client().search_registered_models("name = 'elsewhere'")
