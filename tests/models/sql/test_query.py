"""The query gives predict's answers in real databases, however the table was loaded."""

import unicodedata
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import support
from databases import DuckDb, Sqlite, postgresql_server
from holdings import RELEASES
from made_up_models import TARGETS, Inventor, as_predictor, loans, with_codes

import treetune
from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.answers.decision import Decision
from treetune.models.predictor import Predictor
from treetune.models.readable.rules import Condition, Formula, LeafRule, Question, Rules, SplitRule, Summand
from treetune.models.scorecard.card import Axis, Scorecard, Term
from treetune.models.sql.literals import upper_bound
from treetune.search.shipping.sql_export import model_as_sql


@pytest.fixture(scope="module")
def postgresql():
    with postgresql_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql", "duckdb"])
def database(request):
    if request.param == "postgresql":
        return request.getfixturevalue("postgresql")
    return Sqlite() if request.param == "sqlite" else DuckDb()


def assert_answers(database, model, rows, dialect=None):
    """Run the model's query on the loaded table, and compare with predict on `rows`."""
    expected = model.predict_frame(rows).reset_index(drop=True)
    answers = database.run(model_as_sql(model, dialect or database.name).text)
    pd.testing.assert_frame_equal(answers, expected, check_dtype=False, rtol=1e-9, atol=1e-11)


def assert_answers_as_text(database, model, frame, folder, dialect=None):
    frame.to_csv(file := folder / "rows.csv", index=False)
    database.load_text(file)
    assert_answers(database, model, frame.astype(object), dialect)


def telling_card(data):
    """A card of a regression in which each category, code, gap and new value of each column has points of its own."""
    rng = np.random.default_rng(0)
    inventor = Inventor(data)
    terms = []
    for column in inventor.columns:
        (axis,) = inventor.term([column]).axes
        size = inventor.features[column].n_categories
        if size:
            code_bins = tuple(range(size + 2, size + 2 + len(axis.code_bins)))
            groups = (*((code,) for code in range(size)), ())
            axis = Axis(column, size + 1, groups=groups, other_bin=size, code_bins=code_bins)
        terms.append(Term((axis,), tuple((points,) for points in rng.normal(size=axis.n_bins)), (1,) * axis.n_bins))
    return as_predictor(data, Scorecard((0.0,), tuple(terms)))


def with_target(**columns):
    """Repeat each column's values down 120 rows, beside a number to predict."""
    cells = {name: np.resize(np.array(values, dtype=object), 120) for name, values in columns.items()}
    return pd.DataFrame(cells).assign(y=np.linspace(0, 1, 120))


@pytest.mark.parametrize(
    ("kind", "decision"),
    [
        ("binary", Decision(0.4, 1)),
        ("binary", Decision(0.3, 0)),
        ("multiclass", Decision(class_weights=(1, 2.7, 1.3, 9))),
    ],
)
@pytest.mark.parametrize("linear", [False, True])
def test_the_query_labels_by_the_models_threshold_or_weights(database, kind, decision, linear, tmp_path):
    data = with_codes(loans(kind), TARGETS[kind])
    plain = as_predictor(data, Inventor(data).rules(linear=linear))
    model = Predictor(replace(plain.saved, decision=decision))
    assert (model.predict(loans(kind)) != plain.predict(loans(kind))).any()
    assert_answers_as_text(database, model, loans(kind), tmp_path)


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize("form", ["card", "constant leaves", "linear leaves"])
def test_a_table_of_types_or_of_text_gets_the_answers_of_predict(database, kind, form, tmp_path):
    data = with_codes(loans(kind), TARGETS[kind])
    inventor = Inventor(data)
    model = as_predictor(data, inventor.card() if form == "card" else inventor.rules(linear=form == "linear leaves"))
    rows = loans(kind, seed=1)
    rows.loc[:20, "home"] = "a boat"
    database.load_typed(rows.assign(branch=rows.branch.astype(float)))
    assert_answers(database, model, rows)
    assert_answers_as_text(database, model, rows, tmp_path)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "several"])
def test_standard_sql_runs_in_all_three(database, kind, tmp_path):
    data = with_codes(loans(kind).drop(columns="opened"), TARGETS[kind])
    rows = loans(kind, seed=1)
    for model in (Inventor(data).card(), Inventor(data).rules(depth=4)):
        database.load_typed(rows)
        assert_answers(database, as_predictor(data, model), rows, "ansi")
        assert_answers_as_text(database, as_predictor(data, model), rows, tmp_path, "ansi")


def test_duckdb_may_guess_the_types_of_a_file(tmp_path):
    model = telling_card(with_codes(loans("regression"), ["loss"]))
    loans("regression", seed=1).to_csv(file := tmp_path / "rows.csv", index=False)
    database = DuckDb()
    database.load_text(file, guess_types=True)
    assert database.run("SELECT typeof(phone) FROM data").iloc[0, 0] == "BOOLEAN"
    assert_answers(database, model, file)


@pytest.fixture(scope="module")
def trained():
    data = support.prepared("multiclass")
    tree = {"rounds": 1, "epochs": 3, "teacher_rows": 0, "max_leaves": 4, "leaves": "linear"}
    results = [support.run_trial(data, "readable", tree), support.run_trial(data, "scorecard", {})]
    return [Predictor(support.saved_model(data, result)) for result in results]


def test_trained_models_and_the_trees_that_releases_stored(database, trained):
    rows = support.customers(seed=1)
    database.load_typed(rows)
    for model in [*trained, *(treetune.load(release / "models/ant-readable") for release in RELEASES)]:
        assert_answers(database, model, rows)


def test_a_text_counts_by_the_length_that_predict_gives_it(database, tmp_path):
    data = with_codes(support.reviews("regression"), ["spend"], missing=("no answer", "-9"))
    cuts = tuple(map(float, range(40)))
    points = tuple((float(length),) for length in range(42))
    model = as_predictor(data, Scorecard((0.0,), (Term((Axis(0, 41, cuts=cuts),), points, (1,) * 42),)))
    texts = ["two  words", " padded\u00a0\t", "line\r\nbreak", "Zürich 東京 🙂", "x" * 3000, "None", "null", "007"]
    rows = support.reviews("regression", 15).assign(review=[*texts, "", None, "NULL", "N/A", "?", "No  Answer", "-9"])
    assert model.predict(rows).tolist() == [10, 6, 10, 11, 40, 4, 4, 3, *[41] * 7]
    assert_answers_as_text(database, model, rows, tmp_path)
    assert_answers_as_text(database, model, rows.drop(index=[1, 2, 13]), tmp_path, "ansi")
    assert "'review' counts by its length" in " ".join(model_as_sql(model, database.name).cautions)
    tree = as_predictor(data, Inventor(data).rules())
    assert_answers_as_text(database, tree, support.reviews("regression", seed=1), tmp_path)


def test_untidy_text_is_read_as_predict_reads_it(database, tmp_path):
    training = with_target(
        town=["New York", "Zürich", "Straße", "None", "(missing)", "(other)", "not asked"],
        gene=["aa", "Aa", "AA"],
        code=pd.Categorical(["007", "7", "1e999", "2,5", "-9"]),
        paid=["Y", "N"],
        share=["0", "0.25", "1", "-9", "not asked"],
    )
    data = with_codes(training, ["y"], missing=("-9,0", "Not Asked"), kinds={"code": "category"})
    towns = [" new\u00a0 york\t", "NEW\nYORK", "ZÜRICH", unicodedata.normalize("NFD", "Zürich"), "STRASSE", "NONE"]
    rows = with_target(
        town=[*towns, "n/a", "null", "", "(missing)", "(MISSING)", "(other)", "Oslo", "\ufeffNOT  ASKED", "-9.0"],
        gene=["aa", "Aa", "AA", "aA", " Aa ", "b", "?"],
        code=["007", "7", "7.0", "+7", "1e999", "2.50", "2,5", "-9,0", "8", "x", "NaN"],
        paid=["y", "TRUE", "0", "1.0", "No", "f", "maybe", "-"],
        share=[
            " 0.25 ",
            ".5",
            "2.5E-1",
            "+1",
            "Yes",
            "false",
            "NA",
            "-inf",
            "-9.00",
            "-9,0",
            "NOT ASKED",
            "",
            "#N/A",
            "0",
        ],
    )
    assert_answers_as_text(database, telling_card(data), rows, tmp_path)


def test_units_decimal_commas_and_times_are_read_as_text_or_as_types(database, tmp_path):
    rows = with_target(
        weight=["0 kg", "1,5 kg", "2,25 KG", "7kg", "0", ""],
        price=["$5", "$ 7.50", "-$2", "12.25", "0"],
        seen=["2024-02-29", "2023-12-31T23:30:00-02:00", "2021-06-06 12:00:59.7", "2020-01-01T05:00:00Z", "NaT"],
        clock=["09:30", "23:59:59", "00:00", ""],
    )
    data = with_codes(rows, ["y"], missing=("0",))
    numbers = tuple(Summand(1 + column / 10, column) for column in Inventor(data).numbers)
    codes = tuple(Summand(100.0 * column, Condition(column, "missing")) for column in (1, 3))
    model = as_predictor(data, Rules(LeafRule((Formula(0, 0.0, numbers + codes),)), ()))
    assert_answers_as_text(database, model, rows, tmp_path)
    typed = rows.assign(weight=np.resize([1.5, 1.234, 0], len(rows)), price=7.5)
    database.load_typed(typed)
    assert_answers(database, model, typed)
    query = model_as_sql(model, database.name)
    assert "'weight' was written in kg and with a decimal comma" in query.cautions[0]
    assert "-- * Column 'seen' must have a date or time type" in query.text


@pytest.mark.parametrize(("column", "cell"), [("rate", "12 apples"), ("rate", "1,234.5"), ("opened", "01/02/2024")])
def test_a_cell_that_the_query_cannot_read_stops_it(database, column, cell, tmp_path):
    model = telling_card(with_codes(loans("regression"), ["loss"]))
    rows = loans("regression", n_rows=5).astype({column: object})
    rows.loc[3, column] = cell
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    database.load_text(file)
    query = model_as_sql(model, database.name).text
    with pytest.raises(database.error, match=cell):
        database.run(query)
    database.load_typed(loans("regression", n_rows=5).drop(columns=column))
    with pytest.raises(database.error, match=column):
        database.run(query)


def test_values_at_and_beside_a_cut_fall_as_their_float32_does(database):
    data = prepare_table(with_target(x=[0.5, 1.5, 2.5]), ["y"])
    cuts = (-1e30, -0.7, -0.1, 0.0, 1e-20, 0.1, float(np.float32(0.3)), 0.7, 41.0, 2.0**24, 2.0**24 + 2, 1e20)
    size = len(cuts) + 2
    term = Term((Axis(0, size - 1, cuts),), tuple((float(n),) for n in range(size)), (1,) * size)
    rounded = np.float32(cuts)
    halfway = [(rounded.astype(float) + np.nextafter(rounded, np.float32(side))) / 2 for side in (-np.inf, np.inf)]
    beside = [np.nextafter(each, side) for each in halfway for side in (-np.inf, np.inf)]
    extremes = [1e-50, -1e-300, 1e300, -1.7e308, np.inf, -np.inf, np.nan]
    rows = pd.DataFrame({"x": np.concatenate([cuts, rounded, *halfway, *beside, extremes])})
    database.load_typed(rows)
    assert_answers(database, as_predictor(data, Scorecard((0.0,), (term,))), rows)
    assert [upper_bound(cut) for cut in (41.0, 0.7, 0.1)] == ["41", "0.7", "0.100000005"]


@pytest.mark.parametrize("labels", [[False, True], [1.5, 2.0], [3, 5, 7], list(range(120))], ids=lambda each: each[-1])
def test_scores_of_any_size_give_probabilities_and_a_tie_goes_to_the_first_class(database, labels):
    frame = pd.DataFrame({"x": np.arange(1200) % 7 - 3, "y": np.resize(labels, 1200)})
    data = prepare_table(frame, ["y"], task="classification")
    summands = (Summand(0.2, 0), Summand(-0.3, 0))  # 0.1 + 0.2 - 0.3 is not quite 0
    formulas = tuple(Formula(output, 0.1, summands) for output in range(1, len(labels)))
    model = as_predictor(data, Rules(LeafRule(formulas), ()))
    rows = pd.DataFrame({"x": [1, 0, 2, 7100, -7100, 7440, -7440, 1e30, -1e30]})
    assert model.predict(rows)[:3].tolist() == [labels[0], labels[1], labels[0]]
    database.load_typed(rows)
    assert_answers(database, model, rows)
    assert_answers(database, model, rows, "ansi")


def test_names_and_values_stay_text(database, tmp_path):
    odd = [
        'a"b',
        "it's",
        "back\\slash\\",
        "two\nlines",
        "-- x",
        "*/ /*",
        "100%s",
        ":x ?",
        "é日本",
        "');DROP TABLE data;--",
    ]
    names = [*odd, "leaf", "data", "n_rows", "a_b", "it's (text)", "prediction", "é" * 31 + "xx", "x" * 55 + "1"]
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.choice([*odd, "tab\tand\x1b"], 200) for name in [*names, "x" * 55 + "2"]})
    rows["line\nbreak -- "] = rng.integers(5, size=200)
    rows["target\n; --"] = rng.choice(odd, 200)
    data = prepare_table(rows, [rows.columns[-1]])
    database.load_typed(rows)
    for model in (Inventor(data).card(), Inventor(data).rules(depth=3)):
        assert_answers(database, as_predictor(data, model), rows)
        assert_answers(database, as_predictor(data, model), rows, "ansi")


def test_names_that_a_database_cannot_hold_are_refused_or_told():
    def query(dialect, labels=("a", "b"), **columns):
        data = prepare_table(with_target(**columns).assign(y=np.resize(np.array(labels, dtype=object), 120)), ["y"])
        return model_as_sql(as_predictor(data, Inventor(data).card(n_pairs=0)), dialect)

    long_names = {"x" * 63 + end: [1, 2, 3] for end in "ab"}
    assert query("sqlite", **long_names).columns == tuple(long_names)
    assert query("postgresql", age=[1, 2], Age=[3, 4, 5]).columns == ("age", "Age")
    assert "off after 63 bytes" in query("postgresql", labels=("a", "b" * 60), x=[1, 2]).cautions[0]
    for dialect, columns in [("postgresql", long_names), ("duckdb", {"age": [1, 2], "Age": [3, 4, 5]})]:
        with pytest.raises(InputError, match="would have the same name"):
            query(dialect, **columns)
    with pytest.raises(InputError, match="cannot hold the text"):
        query("postgresql", x=["a\0b", "c"])
    with pytest.raises(InputError, match="Give --sql sqlite, postgresql or duckdb"):
        query("ansi", day=["2024-01-01", "2024-03-05"])


def test_a_deep_tree_a_long_card_and_models_of_no_column_are_within_the_limits():
    database = Sqlite()  # whose limits are the narrowest
    data = prepare_table(with_target(x=range(60)), ["y"])
    rule = leaf = LeafRule((Formula(0, -1.0),))
    for cut in range(100):
        question = Question(summands=(Summand(1.0, 0), Summand(0.5, Condition(0, "missing"))), threshold=cut)
        rule = SplitRule(question, rule, LeafRule((Formula(0, cut),)))
    long_card = Scorecard((0.0,), (Inventor(data).term([0]),) * 1100)
    rows = pd.DataFrame({"x": np.arange(-1, 102)})
    database.load_typed(rows)
    for model in (Rules(rule, ()), Rules(leaf, ()), long_card, replace(long_card, terms=())):
        assert_answers(database, as_predictor(data, model), rows)
    with pytest.raises(InputError, match="2,200 columns at once"):
        model_as_sql(as_predictor(data, replace(long_card, terms=long_card.terms * 2)), database.name)


def test_kept_columns_come_first_and_the_query_can_be_a_view(database, trained):
    rows = support.customers(seed=1, n_rows=30).assign(key=[f"{number:03}" for number in range(30)])
    database.load_typed(rows)
    query = model_as_sql(trained[1], database.name, keep=["key", "age"]).text
    assert "--keep" not in query
    assert ("--keep" in model_as_sql(trained[1], database.name).text) == (database.name == "postgresql")
    answers = database.run(f"SELECT * FROM ({query}) AS scored ORDER BY 1")
    expected = pd.concat([rows[["key", "age"]], trained[1].predict_frame(rows)], axis="columns")
    pd.testing.assert_frame_equal(answers, expected, check_dtype=False)


def test_postgresql_needs_no_encoding(postgresql, trained, tmp_path):
    assert model_as_sql(trained[1], "postgresql").text.isascii()
    assert model_as_sql(trained[1], "ansi").text.isascii()
    rows = with_target(town=["città", "Zürich", "Oslo", "\u00a0Oslo\u200b", "\u2013"])
    with postgresql.another("ENCODING 'SQL_ASCII'") as database:
        assert_answers_as_text(database, telling_card(prepare_table(rows, ["y"])), rows, tmp_path)


def test_postgresql_does_not_share_the_rows_out_among_workers(postgresql):
    postgresql.load_typed(loans(n_rows=5000))
    query = model_as_sql(telling_card(with_codes(loans("regression"), ["loss"])), "postgresql").text

    def plan(text):
        as_if_large = "SET LOCAL min_parallel_table_scan_size = 0; SET LOCAL parallel_setup_cost = 0; ANALYZE data"
        as_if_wide = "SET LOCAL parallel_tuple_cost = 0.03"
        return "\n".join(postgresql.run(f"{as_if_large}; {as_if_wide}; EXPLAIN {text}").iloc[:, 0])

    assert "Gather" not in plan(query)
    assert "Gather" in plan(query.replace(" MATERIALIZED", ""))
