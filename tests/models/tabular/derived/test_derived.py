from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from support import DERIVE_ALL, TARGETS, customers, reviews, run_trial, saved_model

from treetune.inputs.dataset import Examples
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.metrics import DEFAULT_METRICS
from treetune.models.predictor import Predictor
from treetune.models.registry import FAMILIES
from treetune.models.tabular.derived.cross_fitting import parts_of
from treetune.models.tabular.derived.naming import DerivedNames
from treetune.models.tabular.derived.ridge import cross_fit_ridge

GROWN = {"mode": "grown", "rounds": 60, "depth": 3, "shrinkage": 0.2}
DENSE = {"width": 16, "epochs": 10, "batch_size": 32, "learning_rate": 0.02}


def fitted_encoder(dataset, **settings):
    family = FAMILIES["dndt"]
    scaling = family.learner(family.configure(GROWN | settings), dataset.problem).scaling()
    scaling.fit(dataset, 0)
    return scaling.encoder


def derived_frame(data, x, is_training=False, **settings):
    encoder = fitted_encoder(data.dataset, **settings)
    names = [name for names in DerivedNames(encoder, data.schema).by_kind().values() for name in names]
    x = torch.from_numpy(x)
    derived = encoder.derive(x, parts_of(x) if is_training else None)
    return pd.DataFrame(derived[:, len(data.schema.used) :].numpy(), columns=names)


def with_ids(frame, n_ids):
    """Add ids that say nothing: as a category, and as the words of a text."""
    ids = np.random.default_rng(1).integers(n_ids, size=(3, len(frame)))
    return frame.assign(key=[f"k{n}" for n in ids[0]], keys=[f"a{first} b{second}" for first, second in ids[1:].T])


AS_FORCED = {"kinds": {"key": "category", "keys": "text"}}


@pytest.mark.parametrize("n_ids", [500, 10**9])
def test_random_ids_gain_nothing_and_are_not_learned_by_heart(n_ids):
    rows = customers("regression", 1000)
    rows["spend"] += np.random.default_rng(2).normal(0, 200, len(rows))
    errors = {}
    for name, frame, options in (("plain", rows, {}), ("ids", with_ids(rows, n_ids), AS_FORCED)):
        data = prepare_table(frame, ["spend"], n_folds=2, **options)
        result = run_trial(data, "dndt", GROWN | DERIVE_ALL)
        model = Predictor(saved_model(data, result))
        training = frame.iloc[data.dataset.training_rows(0)]
        errors[name] = (result.scores["rmse"], np.sqrt(np.mean((model.predict(training) - training.spend) ** 2)))
    assert errors["ids"][0] == pytest.approx(errors["plain"][0], rel=0.03)
    assert errors["ids"][1] > 0.93 * errors["plain"][1]


@pytest.mark.parametrize("weight", [1, 3])
def test_no_training_row_reads_its_own_target_from_ids(weight):
    rows = with_ids(pd.DataFrame({"y": np.random.default_rng(0).normal(size=2000)}), n_ids=1000)
    data = prepare_table(rows.assign(half=np.arange(2000) % 2 == 0), ["y"], n_folds=1, **AS_FORCED)
    data = replace(data, dataset=replace(data.dataset, repeats=np.full(2000, weight, np.int32)))
    training = data.dataset.training_rows(0)
    x = data.dataset.examples.x[training]
    y = pd.Series(data.dataset.examples.y[training, 0])
    fitted = ["word score for y", "mean y by key", "mean y by key and half"]
    settings = {"word_score": True, "target_means": "all", "crosses": 1}

    def correlations(is_training):
        columns = derived_frame(data, x, is_training, **settings)
        return columns.rename(columns={"mean y by half and key": fitted[2]})[fitted].corrwith(y)

    assert (correlations(is_training=True).abs() < 0.08).all()
    assert (correlations(is_training=False) > 0.4).all()  # what cross-fitting keeps from the trees


@pytest.mark.parametrize("kind", ["binary", "multiclass", "several"])
def test_nothing_of_a_validation_row_reaches_a_derived_column(kind):
    dataset = prepare_table(reviews(kind), TARGETS[kind], n_folds=2).dataset
    x = dataset.examples.x.copy()
    y = dataset.examples.y.copy()
    x[dataset.validation_rows(0)] = 1
    y[dataset.validation_rows(0)] = 0
    first = fitted_encoder(dataset, **DERIVE_ALL)
    second = fitted_encoder(replace(dataset, examples=Examples(x, y)), **DERIVE_ALL)
    assert len(first.derivations) == 5
    rows = torch.from_numpy(dataset.examples.x)
    torch.testing.assert_close(first(rows), second(rows), rtol=0, atol=0)
    torch.testing.assert_close(first.encode_training(rows), second.encode_training(rows), rtol=0, atol=0)


def test_each_derived_column_is_what_its_name_says():
    rows = reviews("multiclass", 1000).assign(age=lambda rows: rows.age + 100 * rows.title.str.contains("Chief"))
    data = prepare_table(rows, ["tier"], n_folds=1)
    training = data.dataset.training_rows(0)
    rows = rows.iloc[training].reset_index()
    derived = derived_frame(data, data.dataset.examples.x[training], **DERIVE_ALL)
    for label in ("007", "12", "B"):
        rates = (rows.tier == label).groupby(rows.title).transform("mean")
        assert derived[f'rate of "{label}" by title'].corr(rates) > 0.97
    assert derived['word score for "B"'].corr(rows.tier == "B") > 0.6
    np.testing.assert_allclose(
        np.expm1(derived["training rows with this plan"]), rows.groupby("plan").age.transform(len), 1e-4
    )
    assert derived["age less its mean by title"].corr(rows.age - rows.groupby("title").age.transform("mean")) > 0.95
    assert ((derived['review has "superb"'] == 0) == rows.review.str.contains("superb", na=False)).all()
    assert ((derived['title has "chief"'] == 0) == rows.title.str.contains("Chief")).all()


def test_the_first_cross_is_the_pair_that_matters_only_together():
    rng = np.random.default_rng(0)
    codes = pd.DataFrame(rng.integers(6, size=(1500, 5)), columns=list("abcde"))
    data = prepare_table(("v" + codes.astype(str)).assign(y=(codes.b + codes.d) % 2 == 0), ["y"], n_folds=1)
    [cross] = DerivedNames(fitted_encoder(data.dataset, crosses=1), data.schema).by_kind()["cross"]
    assert cross in ('rate of "True" by b and d', 'rate of "True" by d and b')


def test_a_value_that_only_validation_has_is_read_as_a_new_one():
    rows = with_ids(customers(), n_ids=200).drop(columns="keys")
    data = prepare_table(rows, ["churn"], kinds={"key": "category"}, n_folds=2)
    unseen = rows[~rows.key.isin(rows.key.iloc[data.dataset.training_rows(0)])]
    encoder = fitted_encoder(data.dataset, target_means="many")
    known, new = (encoder(torch.from_numpy(data.schema.encode(frame))) for frame in (unseen, unseen.assign(key="new")))
    assert len(unseen) > 20
    torch.testing.assert_close(known, new)


def test_the_ridge_is_the_exact_one_of_each_fits_rows():
    from scipy.sparse import csr_array

    rng = np.random.default_rng(0)
    design = (rng.random((200, 12)) < 0.3).astype(np.float32)
    targets = design @ rng.normal(size=(12, 2))
    is_fitted_on = np.arange(200)[:, None] % 2 != np.arange(3)
    for weights, is_seen in zip(cross_fit_ridge(csr_array(design), targets, is_fitted_on), is_fitted_on.T, strict=True):
        seen = design[is_seen]
        exact = np.linalg.solve(seen.T @ seen + 0.1 * np.eye(12), seen.T @ targets[is_seen])
        np.testing.assert_allclose(weights, exact, atol=0.03)


@pytest.mark.parametrize(
    ("family", "settings", "words", "kind"),
    [
        ("dndt", GROWN, {"word_score": True}, "multiclass"),
        ("dndt", GROWN, {"word_flags": 30}, "regression"),
        ("treenet", DENSE, DERIVE_ALL, "binary"),
        ("ant", DENSE | {"growth_epochs": 2, "max_levels": 1}, {"word_score": True}, "several"),
    ],
)
def test_words_help_where_the_signal_is_in_them_and_survive_saving(family, settings, words, kind, tmp_path):
    rows = reviews(kind)
    data = prepare_table(rows, TARGETS[kind], n_folds=1)
    without, result = (run_trial(data, family, settings | derived) for derived in ({}, words))
    metric = DEFAULT_METRICS[data.dataset.problem.task]
    assert result.scores[metric] < 0.7 * without.scores[metric]
    saved_model(data, result).write(tmp_path)
    model = Predictor.load(tmp_path)
    x = model.schema.encode(rows.iloc[data.dataset.validation_rows(0)])
    np.testing.assert_allclose(model.predict_encoded(x), result.predictions, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("dndt", GROWN | DERIVE_ALL),
        ("dndt", {"mode": "joint", "trees": 2, "epochs": 1}),
        ("treenet", DENSE | DERIVE_ALL | {"epochs": 1}),
        ("readable", {"rounds": 1, "epochs": 1, "teacher_rows": 100, "max_leaves": 4}),
        ("scorecard", {}),
    ],
)
def test_a_table_whose_only_input_is_a_text_trains_and_is_explained(family, settings):
    rows = reviews(n_rows=150)[["review"]].assign(long=lambda rows: rows.review.str.len() > 37)
    data = prepare_table(rows, ["long"], n_folds=1)
    model = Predictor(saved_model(data, run_trial(data, family, settings)))
    assert [*model.explain(measure=rows).figures["importance"]["rises"]] == ["review"]
    assert model.explain(rows, row=3).figures["prediction"] == model.predict(rows)[3]
    if family in ("readable", "scorecard"):
        assert (model.predict(rows) == rows.long).mean() > 0.95
        assert "count of its characters" in " ".join(model.explain().notes)


@pytest.mark.parametrize(("family", "settings"), [("dndt", GROWN), ("treenet", DENSE)])
def test_a_monotone_column_stays_so_beside_derived_ones(family, settings):
    rows = reviews("regression")
    data = prepare_table(rows, ["spend"], monotone={"age": "down"}, n_folds=1)
    assert any("rises with it" in note for note in data.warnings)
    model = Predictor(saved_model(data, run_trial(data, family, settings | DERIVE_ALL)))
    answers = [model.predict(rows.assign(age=age)) for age in (18, 35, 50, 65, 80)]
    assert (np.diff(answers, axis=0) <= 1e-3).all()
