"""What a trial makes of tables whose true card is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import prepared, run_trial

from treetune.inputs.dataset import Examples
from treetune.inputs.preparing.roles import Roles
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.base.family import Rival
from treetune.models.loading import load_member
from treetune.models.registry import FAMILIES

QUICK = {"teachers": 2}


def loans(n_rows=3000, seed=0):
    """Steps at odd places, an interaction, groups of categories, a gap and two codes that each mean something."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, n_rows)
    debt = rng.integers(0, 20, n_rows)
    region = rng.integers(0, 12, n_rows)
    history = rng.choice([1, 2, 3, -7, -9, np.nan], n_rows)
    loss = 10.0 * (age > 37) + 8 * (age > 61) * (debt > 13) + 4 * (region % 3)
    loss += 5 * (history == -7) - 5 * (history == -9) + 2 * np.isnan(history) + rng.normal(0, 0.5, n_rows)
    columns = {"age": age, "debt": debt, "region": [f"r{code}" for code in region], "history": history}
    return pd.DataFrame(columns | {"noise": rng.random(n_rows), "loss": loss})


@pytest.fixture(scope="module")
def data():
    return prepare_table(loans(), ["loss"], missing=["-7", "-9"], n_folds=3)


def fit(data, **params):
    result = run_trial(data, "scorecard", QUICK | params.pop("params", {}), **params)
    return load_member(result.refit.member, data.dataset.problem), result


def terms_by_names(model, data):
    names = [column.name for column in data.schema.used]
    return {frozenset(names[axis.column] for axis in term.axes): term for term in model.tree.card.terms}


def test_the_true_cuts_pairs_groups_and_codes_are_found(data):
    model, result = fit(data)
    terms = terms_by_names(model, data)
    assert result.scores["rmse"] < 0.6
    assert result.metrics["cells"] == model.tree.card.n_cells < 60
    assert not any("noise" in names for names in terms)

    pair = terms[frozenset({"age", "debt"})]
    assert {61, 13} <= {cut for axis in pair.axes for cut in axis.cuts}
    [region] = terms[frozenset({"region"})].axes
    levels = data.schema.used[region.column].levels
    assert sorted(len({int(levels[code][1:]) % 3 for code in group}) for group in region.groups) == [1, 1, 1]
    history = terms[frozenset({"history"})]
    [axis] = history.axes
    assert len({0, axis.missing_bin, *axis.code_bins}) == axis.n_bins == 4
    points = sorted(leaf[0] - history.points[0][0] for leaf in history.points)
    np.testing.assert_allclose(points, [-5, 0, 2, 5], atol=0.15)


def test_the_shipped_card_is_fitted_on_all_rows_and_each_folds_on_its_own(data):
    model, result = fit(data)
    assert {sum(term.support) for term in model.tree.card.terms} == {3000}
    first_fold = load_member(result.members[0], data.dataset.problem)
    assert {sum(term.support) for term in first_fold.tree.card.terms} == {2000}


def test_validation_rows_of_the_users_own_are_never_fitted():
    data = prepared("regression")
    dataset = replace(data.dataset, validation_is_given=True)
    result = run_trial(replace(data, dataset=dataset), "scorecard", QUICK)
    card = load_member(result.members[0], dataset.problem).tree.card
    assert result.refit is None
    assert sum(card.terms[0].support) == len(dataset.training_rows(0))


def test_shuffled_targets_give_a_small_card_and_no_flattering_error():
    data = prepared("binary", n_folds=5)
    examples = data.dataset.examples
    y = np.random.default_rng(0).permutation(examples.y)
    shuffled = replace(data, dataset=replace(data.dataset, examples=Examples(examples.x, y)))
    _, result = fit(shuffled)
    share = y.mean()
    assert result.scores["log_loss"] > 0.98 * -(share * np.log(share) + (1 - share) * np.log(1 - share))
    assert result.metrics["cells"] < 20


@pytest.mark.parametrize(("terms", "pairs", "cuts"), [(2, 1, 1), (3, 0, 2), (1, 1, 3)])
def test_the_caps_hold_in_every_card(data, terms, pairs, cuts):
    _, result = fit(data, params={"max_terms": terms, "max_pairs": pairs, "max_cuts": cuts})
    for member in (*result.members, result.refit.member):
        card = load_member(member, data.dataset.problem).tree.card
        assert 0 < len(card.terms) <= terms
        assert sum(len(term.axes) == 2 for term in card.terms) <= pairs
        assert max(axis.n_value_bins for term in card.terms for axis in term.axes) <= cuts + 1


def test_max_params_caps_the_cells(data):
    model, result = fit(data, max_params=9)
    assert 3 <= model.tree.card.n_cells == result.refit.size[0] <= 9


def test_a_small_table_gets_no_more_than_a_leaf_for_three_rows():
    x = np.linspace(0, 1, 93)
    exact = prepare_table(pd.DataFrame({"x": x, "z": x * 7 % 1, "y": x + x * 7 % 1}), ["y"], n_folds=3)
    _, result = fit(exact, params={"size_price": 0.0})
    most_accurate = min(result.artifacts["sizes.json"], key=lambda size: size["val_error"])
    assert result.metrics["cells"] <= 31 < most_accurate["cells"]


def test_a_higher_price_gives_a_smaller_card():
    data = prepared("regression", n_folds=3)
    cheap, dear = (fit(data, params={"size_price": price})[1] for price in (0.0, 0.5))
    assert dear.metrics["cells"] < cheap.metrics["cells"]
    assert dear.scores["rmse"] > cheap.scores["rmse"]


def test_among_trials_twice_the_size_must_pay_their_price():
    def chosen(error_of_the_larger):
        sizes = [(error_of_the_larger, 300), (1.0, 100)]
        return FAMILIES["scorecard"].choose([Rival(*size, {"size_price": 0.01}, list) for size in sizes])

    assert [chosen(0.995), chosen(0.985)] == [1, 0]


@pytest.mark.parametrize("kind", ["binary", "several"])
@pytest.mark.parametrize("directions", [{"a": 1}, {"a": -1, "b": 1}])
def test_a_monotone_column_holds_on_any_row_though_the_data_says_otherwise(kind, directions):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=1500), "b": rng.normal(size=1500), "c": rng.choice([*"xyz"], 1500)})
    trend = directions["a"] * table.a * (1 + (table.c == "x")) + 2 * np.sin(3 * table.a) + table.b * (1 + table.a)
    table.loc[::20, "b"] = np.nan
    signal = trend + rng.normal(0, 0.3, 1500)
    targets = {"y": signal > 0} if kind == "binary" else {"y": signal, "z": np.cos(signal)}
    data = prepare_table(table.assign(**targets), list(targets), n_folds=2)
    problem = data.dataset.problem
    features = tuple(replace(feature, monotone=directions.get(feature.name, 0)) for feature in problem.features)
    model, result = fit(replace(data, dataset=replace(data.dataset, problem=replace(problem, features=features))))

    rows = np.column_stack([rng.normal(0, 2, (60, 2)), rng.choice([-1, 0, 1, 2, np.nan], 60)]).astype(np.float32)
    rows[::5, 1] = np.nan
    sweep = np.concatenate([[-1e30], np.linspace(-4, 4, 200), [1e30]])
    for column, direction in enumerate(directions.values()):
        swept = np.repeat(rows, len(sweep), axis=0)
        swept[:, column] = np.tile(sweep, len(rows))
        for own in (model, *(load_member(member, problem) for member in result.members)):
            answers = own.predict(swept)[:, -len(targets) :].reshape(len(rows), len(sweep), -1)
            steps = direction * np.diff(answers, axis=1)
            assert steps.min() >= 0 < steps.max()


@pytest.mark.parametrize(
    "columns",
    [
        {"x": np.arange(12.0), "y": np.arange(12.0) * 1e-9},
        {"x": np.arange(40) % 2, "y": np.arange(40) % 2 * 7.5e12},
        {"x": [*np.ones(39), np.nan], "y": [*"ab"] * 20},
        {"x": np.sqrt(np.arange(120)), "y": [f"class {number // 3}" for number in range(120)]},
    ],
    ids=["twelve rows", "no noise", "no signal", "forty classes"],
)
def test_an_odd_table_gets_a_card_with_finite_answers(columns):
    task = "classification" if isinstance(columns["y"][0], str) else "regression"
    data = prepare_table(pd.DataFrame(columns), ["y"], task=task, n_folds=2)
    model, _ = fit(data, seconds=1e-3)
    assert np.isfinite(model.predict(np.array([[-1e30], [0.5], [np.nan]], np.float32))).all()


def test_the_copies_that_weights_make_are_no_evidence():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((600, 6)), columns=list("abcdef"))
    rows["bad"] = rng.random(600) < np.where(rows.a > 0.5, 0.8, 0.2)
    rows["weight"] = rng.choice([1, 2, 5], 600)
    model, result = fit(prepare_table(rows, ["bad"], roles=Roles(weight="weight"), n_folds=3))
    assert result.scores["log_loss"] < 0.56  # the truth has 0.50
    assert model.tree.card.n_cells < 30
