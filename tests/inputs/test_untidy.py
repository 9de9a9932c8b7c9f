"""A table as people save or type it reads as the clean one does, in training and in prediction."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

from treetune.inputs.dialect import NO_HEADER, Dialect
from treetune.inputs.errors import InputError
from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.schema import schema_from_json, schema_to_json
from treetune.inputs.tables import TableFile


def clean(seed=0, n_rows=60):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, n_rows),
            "income": rng.lognormal(10, 1.5, n_rows).round(2),
            "change": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(0, 30, n_rows).round(1)),
            "plan": rng.choice(["basic", "None", "Café Süd"], n_rows),
            "joined": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(0, 900, n_rows), unit="D"),
            "active": rng.choice(["no", "yes"], n_rows),
            "churn": rng.choice(["leaves", "stays"], n_rows),
        }
    )


def respelled(column, spell):
    return lambda frame: frame.assign(**{column: frame[column].map(spell, na_action="ignore")})


def dated(form):
    return respelled("joined", lambda day: day.strftime(form))


CELLS = {
    "thousands": respelled("income", "{:,.2f}".format),
    "decimal comma": respelled("income", lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,"))),
    "spaced thousands": respelled("income", lambda x: f"{x:,.2f}".replace(",", "\u202f").replace(".", ",")),
    "swiss": respelled("income", lambda x: f"CHF {x:,.2f}".replace(",", "'")),
    "dollars": respelled("income", "${:,.2f}".format),
    "exponent": respelled("income", "{:.12E}".format),
    "per cent": respelled("change", "{} %".format),
    "accounts": respelled("change", lambda x: f"({-x})" if x < 0 else f"+{x}"),
    "typeset minus": respelled("change", lambda x: str(x).replace("-", "\u2212")),
    "gaps": lambda frame: frame.assign(change=frame.change.astype(object).fillna("N/A")),
    "units": respelled("age", "{} yrs.".format),
    "shouted": respelled("plan", lambda text: f" {text.upper()}  "),
    "some shouted": lambda frame: frame.assign(churn=frame.churn.mask(frame.index % 9 == 0, frame.churn.str.upper())),
    "booleans": respelled("active", lambda text: str(text == "yes").upper()),
    "day first": dated("%d/%m/%Y"),
    "month first": dated("%-m/%-d/%y"),
    "dots": dated("%d.%m.%Y"),
    "year first": dated("%Y/%m/%d"),
    "named month": dated("%d-%b-%y"),
    "long date": dated("%A, %B %-d, %Y"),
    "zoned": dated("%Y-%m-%dT00:00:00+02:00"),
    "names": lambda frame: frame.rename(columns=lambda name: f" {name.title()} "),
}
LINES = {
    "titles": lambda lines: ["Customers, 2024", "", "Exported by us", *lines],
    "repeated header": lambda lines: [*lines[:30], "", "Second part", *lines[:1], *lines[30:]],
    "empty rows": lambda lines: [*lines[:9], ";" * 6, "", *lines[9:], ";" * 6],
    "trailing separators": lambda lines: [line + ";" * (number % 3) for number, line in enumerate(lines)],
    "saved again with commas": lambda lines: [line + ",," for line in lines],
    "footnote": lambda lines: [*lines, "", "Source: the till"],
    "total": lambda lines: [*lines, "Total;1234,5;;;;;"],
    "units": lambda lines: [lines[0], "years;EUR;pts;;;;", *lines[1:]],
    "declared": lambda lines: ["sep=;", *lines],
}


def assert_reads_like(frame, path):
    expected = prepare_table(frame, ["churn"])
    trained = prepare_table(path, ["churn"])
    for x in (
        trained.dataset.examples.x,
        expected.schema.encode(expected.schema.read(path)),
        schema_from_json(json.loads(json.dumps(schema_to_json(trained.schema)))).encode(trained.schema.read(frame)),
    ):
        np.testing.assert_array_equal(x, expected.dataset.examples.x)
    np.testing.assert_array_equal(trained.dataset.examples.y, expected.dataset.examples.y)
    np.testing.assert_array_equal(trained.dataset.folds, expected.dataset.folds)


@pytest.mark.parametrize("change", CELLS)
def test_cells_in_another_spelling(change, tmp_path):
    CELLS[change](clean()).to_csv(tmp_path / "table.csv", index=False)
    assert_reads_like(clean(), tmp_path / "table.csv")


@pytest.mark.parametrize("change", LINES)
def test_lines_that_are_no_data(change, tmp_path):
    lines = clean().to_csv(index=False, sep=";", decimal=",").splitlines()
    (tmp_path / "table.txt").write_text("\n".join(LINES[change](lines)))
    assert_reads_like(clean(), tmp_path / "table.txt")


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_them(seed, tmp_path):
    rng = np.random.default_rng(seed)
    frame = clean(seed)
    untidy = frame
    names = list(CELLS)
    for alternatives in (names[:6], names[6:10], names[10:11], names[11:12], names[13:14], names[14:21], names[21:]):
        if rng.random() < 0.7:
            untidy = CELLS[rng.choice(alternatives)](untidy)
    text = untidy.to_csv(index=False, sep=str(rng.choice([*",;\t|"])), quoting=int(rng.choice([0, 1])))
    text = ("A title\n\n" * rng.integers(2) + text).replace("\n", rng.choice(["\n", "\r\n", "\r"]))
    (tmp_path / "table.csv").write_bytes(text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"])))
    assert_reads_like(frame, tmp_path / "table.csv")


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_file_is_read_or_refused_but_never_a_crash(seed, tmp_path):
    rng = np.random.default_rng(seed)
    content = bytearray(clean(seed, 14).to_csv(index=False).encode())
    for _ in range(rng.integers(1, 12)):
        place = rng.integers(len(content))
        content[place : place + rng.integers(12)] = rng.choice(list(b'",;\n\r\t \xff-.e9'), rng.integers(3)).tolist()
    (tmp_path / "table.csv").write_bytes(content)
    try:
        x = prepare_table(tmp_path / "table.csv", ["churn"]).dataset.examples.x
    except InputError as error:
        assert str(error)
    else:
        assert not np.isinf(x).any()


def write(tmp_path, separator=";", **columns):
    frame = pd.DataFrame({name: np.resize(cells, 30) for name, cells in columns.items()}).assign(y=np.arange(30) % 2)
    frame.to_csv(tmp_path / "table.csv", index=False, sep=separator)
    return tmp_path / "table.csv"


@pytest.mark.parametrize(
    ("cells", "message", "settled", "first"),
    [
        (["1,234", "5,678"], r"'1,234' \(line 2\).*--decimal", Dialect(decimal=","), 1.234),
        (
            ["01/02/2024", "03/04/2024"],
            r"'01/02/2024' \(line 2\).*--date-order",
            Dialect(date_order="dmy"),
            24 + 31 / 366,
        ),
        (["oops", *map(str, range(2, 60, 2))], r"'oops' \(line 2\).*--missing", Dialect(missing=["oops"]), np.nan),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(cells, message, settled, first, tmp_path):
    path = write(tmp_path, x=cells)
    with pytest.raises(InputError, match=message):
        prepare_table(path, ["y"])
    data = prepare_table(TableFile(path, settled), ["y"])
    assert data.dataset.examples.x[0, 0] == pytest.approx(first, nan_ok=True)
    np.testing.assert_array_equal(data.schema.encode(data.schema.read(path)), data.dataset.examples.x)


@pytest.mark.parametrize(("dialect", "value"), [(Dialect(), 25461), (Dialect(decimal="."), 25.461)])
def test_a_point_beside_decimal_commas_is_told_and_then_saved(dialect, value, tmp_path):
    path = write(tmp_path, ",", litres=["25.461", "3.100"], heat=["27,3", "8"])
    data = prepare_table(TableFile(path, dialect), ["y"])
    assert any("is read as 25461" in note and "--decimal" in note for note in data.warnings) == (value == 25461)
    assert data.schema.encode(data.schema.read(path))[0].tolist() == pytest.approx([value, 27.3])


def test_units_must_agree(tmp_path):
    with pytest.raises(InputError, match="mixes units, as in '1 kg' and '2 km'"):
        prepare_table(write(tmp_path, x=[f"{n + 1} {'km' if n % 2 else 'kg'}" for n in range(30)]), ["y"])
    schema = prepare_table(write(tmp_path, x=["$5", "$7"]), ["y"]).schema
    with pytest.raises(InputError, match=r"is in \$, but has '€5'"):
        schema.encode(schema.read(pd.DataFrame({"x": ["€5"]})))


def test_a_share_that_was_a_fraction_may_come_as_per_cent(tmp_path):
    schema = prepare_table(write(tmp_path, x=["0.5", "0.25"]), ["y"]).schema
    assert schema.encode(schema.read(pd.DataFrame({"x": ["12%", "0.3"]})))[:, 0].tolist() == pytest.approx([0.12, 0.3])


def test_codes_ids_and_free_text_are_told_apart(tmp_path):
    columns = {
        "genotype": ["Aa", "AA", "aa"],
        "floor": ["1st", "2nd", "3rd"],
        "doors": ["2", "4", "5more"],
        "customerID": np.random.default_rng(0).permutation(1000)[:30],
        "remark": [f"the customer said a thing or {n // 3 * 2 + n % 2} about us" for n in range(30)],
        "opens": ["8:30", "9:15 PM"],
    }
    data = prepare_table(write(tmp_path, **columns), ["y"])
    assert [(column.kind, len(column.levels)) for column in data.schema.columns] == [
        *[("category", 3)] * 3,
        ("ignored", 0),
        ("text", 0),
        ("date", 0),
    ]
    assert (data.schema.used[4].name, data.dataset.examples.x[:2, 4].tolist()) == ("opens (hour)", [8.5, 21.25])


def test_a_file_without_a_header_needs_the_option_once(tmp_path):
    path = tmp_path / "table.csv"
    clean().to_csv(path, index=False, header=False)
    with pytest.raises(InputError, match=r"seems to have no header.*--header none.*'column 7'"):
        prepare_table(path, ["churn"])
    data = prepare_table(TableFile(path, Dialect(header=NO_HEADER)), ["7"])
    named = prepare_table(clean(), ["churn"])
    clean().drop(columns="churn").to_csv(path, index=False, header=False)
    for schema, source in [(data.schema, path), (named.schema, TableFile(path, Dialect(header=NO_HEADER)))]:
        np.testing.assert_array_equal(schema.encode(schema.read(source)), named.dataset.examples.x)


def test_cells_that_ran_together_and_short_rows_are_reported_by_line(tmp_path):
    lines = clean().to_csv(index=False).splitlines()
    lines[4] = lines[4].replace(",", " ", 1).replace(",", ",,", 1)
    lines[9] = lines[9].rpartition(",")[0]
    (tmp_path / "table.csv").write_text("\n".join(lines))
    data = prepare_table(tmp_path / "table.csv", ["churn"])
    assert data.dataset.problem.n_rows == 58
    assert any("run together" in note and "line 5" in note for note in data.warnings)
    assert any("fewer cells" in note and "line 10" in note for note in data.warnings)


def test_the_sheet_with_the_target_is_read_as_the_spreadsheet_shows_it(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Our customers", "and more"]}).to_excel(book, sheet_name="Notes", index=False)
        clean().assign(change=clean().change / 100).to_excel(
            book, sheet_name="2024", index=False, startrow=2, startcol=1
        )
        for cell in book.sheets["2024"]["D"]:
            cell.number_format = "0.0%"
    assert_reads_like(clean(), path)
    book = openpyxl.load_workbook(path)
    book.copy_worksheet(book["2024"])
    book.save(path)
    with pytest.raises(InputError, match=r"'2024', '2024 Copy'. Give --sheet"):
        prepare_table(path, ["churn"])
    assert prepare_table(TableFile(path, Dialect(sheet="2024 Copy")), ["churn"]).dataset.problem.n_rows == 60


def test_a_dialect_takes_what_a_job_file_does():
    assert Dialect(header="none", missing=-200) == Dialect(header=NO_HEADER, missing=["-200"]) != Dialect()
    assert Dialect(missing="-200").missing == ("-200",)
    with pytest.raises(InputError, match="date_order must be 'dmy' or 'mdy', not 'day'"):
        Dialect(date_order="day")
