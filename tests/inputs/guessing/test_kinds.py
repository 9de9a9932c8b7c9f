"""Quantities, codes, stray words, local times and extreme sizes, each with its right value."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.tables import TableFile

N = 100
COUNTS = np.random.default_rng(0).permutation(N) + 1
NOISE = np.random.default_rng(1).normal(size=N)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)


def read(cells, **options):
    return prepare_table(pd.DataFrame({"x": cells, "other": NOISE[::-1], "y": NOISE}), ["y"], **options)


def values_of(data):
    column = data.schema.columns[0]
    return (data.dataset.examples.x[:, 0].astype(float) + column.origin) * column.spelling.scale


def new(data, cells, notes=None):
    return data.schema.encode(pd.DataFrame({"x": cells, "other": 0.0}), notes)[:, :-1]


@pytest.mark.parametrize(
    ("write", "value", "unit"),
    [
        (lambda n: f"{n // 7}h {n % 7 * 5}m", lambda n: n // 7 * 60 + n % 7 * 5, "min"),
        (lambda n: f"{n} hours and 30 minutes" if n % 2 else f"{n} min", lambda n: n * 60 + 30 if n % 2 else n, "min"),
        (lambda n: f"PT{n}M5S", lambda n: n * 60 + 5, "s"),
        (lambda n: f"{n}M" if n % 2 else f"{n}k", lambda n: n * 1e6 if n % 2 else n * 1e3, ""),
        (lambda n: f"€{n}.5K" if n % 2 else f"€{n}", lambda n: n * 1e3 + 500 if n % 2 else n, "€"),
        (lambda n: f"{n},5 GB" if n % 2 else f"{n} MB", lambda n: n * 1e3 + 500 if n % 2 else n, "mb"),
        (lambda n: f"{n} kg" if n % 2 else f"{n}g", lambda n: n * 1e3 if n % 2 else n, "g"),
        (lambda n: f"{n // 12}'{n % 12}\"", lambda n: n, "in"),
        (lambda n: f"{n} m", lambda n: n, "m"),
    ],
)
def test_a_quantity_in_several_units_is_a_number_as_an_input_and_as_a_target(write, value, unit):
    cells = list(map(write, COUNTS))
    data = read(cells)
    assert data.schema.columns[0].spelling.unit == unit
    np.testing.assert_allclose(values_of(data), list(map(value, COUNTS)), rtol=1e-6)
    np.testing.assert_allclose(new(data, [write(333)]), [[value(333)]], rtol=1e-6)
    as_target = prepare_table(pd.DataFrame({"x": NOISE, "y": cells}), ["y"])
    np.testing.assert_allclose(as_target.dataset.examples.y[:, 0], list(map(value, COUNTS)))


@seeded
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 23), st.integers(0, 59)), min_size=1, max_size=5))
def test_any_duration_has_one_value_however_it_is_spelled(spans):
    data = read([f"{n}h {n % 60}m" for n in COUNTS])
    minutes = [(days * 24 + hours) * 60 + rest for days, hours, rest in spans]
    typed = pd.to_timedelta(minutes, unit="min")
    texts = ("{}d {}h {}m", "{} days, {} hrs {} mins", "P{}DT{}H{}M")
    for cells in (typed, typed.astype(str), *([text.format(*span) for span in spans] for text in texts)):
        np.testing.assert_allclose(new(data, cells)[:, 0], minutes, rtol=1e-6)


def test_amounts_in_an_unknown_form_are_not_categories_silently():
    assert "no numbers that can be read" in read([f"{n % 40} to {n % 40 + 5} years" for n in COUNTS]).warnings[0]


def test_digits_with_leading_zeros_are_codes_but_months_are_numbers():
    data = read([f"{n % 9 * 2208:05}" for n in COUNTS])
    assert data.schema.columns[0].kind == "category"
    assert "leading zero" in data.warnings[0]
    assert read([f"{n % 12 + 1:02}" for n in COUNTS]).schema.columns[0].kind == "number"


NUMBERS = pd.Series(COUNTS * 1.5).astype(str)
FEW_NUMBERS = pd.Series(COUNTS % 5).astype(str)
DATES = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(COUNTS * 3, unit="D")).dt.strftime("%d/%m/%Y")


@pytest.mark.parametrize("share", [0.03, 0.3, 0.7])
@pytest.mark.parametrize(("clean", "kind"), [(NUMBERS, "number"), (FEW_NUMBERS, "number"), (DATES, "date")])
def test_stray_words_are_never_silent_and_declaring_the_kind_makes_them_all_gaps(clean, kind, share):
    is_stray = np.arange(N) < share * N
    cells = clean.mask(is_stray, pd.Series(["unknown", "ask", "12 - 15"] * N)[:N])
    try:
        said = " ".join(read(cells).warnings)
    except InputError as error:
        said = str(error)
    assert f"--column 'x={kind}'" in said

    declared = read(cells, kinds={"x": kind})
    np.testing.assert_array_equal(declared.dataset.examples.x, read(clean.mask(is_stray)).dataset.examples.x)
    assert f"no {kind}s, and are read as gaps: 'unknown', 'ask'" in " ".join(declared.warnings)
    notes = []
    assert np.isnan(new(declared, ["a new word"], notes)).all()
    assert "'a new word'" in notes[0]


def test_one_flag_gets_past_the_strays_of_every_column_in_training_and_in_new_data(tmp_path):
    frame = pd.DataFrame({"x": NUMBERS, "day": DATES, "y": NOISE.astype(str)})
    strict = prepare_table(frame, ["y"]).schema
    frame.iloc[0, 0], frame.iloc[1, 1], frame.iloc[2, 2], frame.iloc[3, 0] = "tbd", "never", "lost", "3 acres"
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    forgiving = TableFile(path, Dialect(strays_as_gaps=True))
    data = prepare_table(forgiving, ["y"])
    assert ([column.kind for column in data.schema.inputs], data.dataset.problem.n_rows) == (["number", "date"], N - 1)
    with pytest.raises(InputError, match="--strays-as-gaps"):
        strict.encode(path)
    assert np.isnan(strict.encode(forgiving)[:4, :2]).tolist() == [[1, 0], [0, 1], [0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("cells", "missing", "expected"),
    [
        (["999,000", "999", "1,234.5", "999.0"], "999", [999_000, np.nan, 1234.5, np.nan]),
        (["999,000", "999", "12,5", "999.000"], "999", [np.nan, np.nan, 12.5, 999_000]),
        (["9,999", "9999", "1,234.5", "12"], "9999", [np.nan, np.nan, 1234.5, 12]),
    ],
)
def test_a_declared_gap_is_matched_by_the_columns_own_decimal_mark(cells, missing, expected):
    np.testing.assert_array_equal(values_of(read(cells * 25, missing=[missing]))[:4], expected)


def test_a_time_is_read_by_its_own_clock_and_a_new_one_is_brought_to_trainings_zone():
    days = pd.Series(pd.date_range("2024-02-03", periods=N, tz="Europe/Berlin"))
    plain = read(days.dt.tz_localize(None)).dataset.examples.x
    typed, written = read(days), read(days.astype(str))
    for data in (typed, written):
        np.testing.assert_array_equal(data.dataset.examples.x, plain)
    in_utc = days.dt.tz_convert("UTC").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    np.testing.assert_array_equal(new(typed, in_utc), plain[:, :-1])
    notes = []
    new(written, in_utc, notes)
    assert "is in UTC, and in training it had local times" in notes[0]


def test_numbers_taken_for_classes_are_said_to_be():
    def warnings(y, **options):
        return " ".join(prepare_table(pd.DataFrame({"x": NOISE, "y": y}), ["y"], **options).warnings)

    assert "7 numbers, from 3 to 9, and is taken for classes" in warnings(COUNTS % 7 + 3)
    assert not warnings(COUNTS % 7, task="classification") + warnings(COUNTS % 2)


@pytest.mark.parametrize(
    ("formula", "said"),
    [
        ("shop + online", "a sum or a difference of 'shop', 'online'"),
        ("shop + online - returns", "a sum or a difference of 'shop', 'online', 'returns'"),
        ("shop * online", "a product or a ratio of 'shop', 'online'"),
        ("shop + online + noise", None),
    ],
)
def test_columns_of_which_the_target_is_a_formula_are_named(formula, said):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(10, 99, (N, 4)).round(2), columns=["shop", "online", "returns", "staff"])
    y = frame.assign(noise=NOISE * 3).eval(formula).round(2)
    warnings = prepare_table(frame.assign(y=y, lookalike=y + NOISE[::-1] * y.std() / 3), ["y"]).warnings
    assert [said in warning for warning in warnings] == ([True] if said else [])


def test_a_wide_table_that_is_read_all_at_once_reads_as_column_by_column(monkeypatch, tmp_path):
    columns = {"decimals": NOISE.round(4), "gaps": NUMBERS.mask(COUNTS < 9), "codes": FEW_NUMBERS.str.zfill(3)}
    columns |= {"id": COUNTS, "doubtful": (COUNTS + 0.125), "day": DATES, "y": NOISE}
    pd.DataFrame(columns).to_csv(path := tmp_path / "table.csv", index=False)
    apart = prepare_table(path, ["y"])
    monkeypatch.setattr("treetune.inputs.files.grid._WIDE_COLUMNS", 1)
    at_once = prepare_table(path, ["y"])
    assert (at_once.schema, at_once.warnings, at_once.dataset.digest()) == (
        apart.schema,
        apart.warnings,
        apart.dataset.digest(),
    )


@pytest.mark.parametrize("one_in", [5, 50])
def test_a_word_among_converted_amounts_is_a_gap_with_a_warning(one_in):
    data = read([f"{n}{'kM'[n % 2]}" if n % one_in else "Varies" for n in COUNTS])
    expected = np.where(COUNTS % one_in, COUNTS * np.where(COUNTS % 2, 1e6, 1e3), np.nan)
    np.testing.assert_allclose(values_of(data), expected, rtol=1e-6)
    assert any("'x'" in warning and "Varies" in warning for warning in data.warnings)


@pytest.mark.parametrize("lookalike", ["car.", "\uff43\uff41\uff52"])
def test_categories_that_look_alike_are_pointed_out(lookalike):
    data = read([lookalike, *["car", "home", "school"] * 33])
    assert len(data.schema.columns[0].levels) == 4
    assert any(f"'car' and {lookalike!r} are read as two values" in warning for warning in data.warnings)
