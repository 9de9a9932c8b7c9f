"""What an export adds for the printed models: the query, and the scorecard's spreadsheet."""

import zipfile
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
import support
from databases import Sqlite
from made_up_models import TARGETS, Inventor, as_predictor, loans, with_codes
from openpyxl.utils.escape import unescape

import treetune
from treetune.inputs.errors import InputError
from treetune.models.base.point_scale import PointScale
from treetune.models.scorecard.exports.workbook import ScorecardWorkbook
from treetune.models.sql import features
from treetune.search.shipping.spreadsheet import write_workbook

ODD_TEXTS = ["=1+1", "@SUM(A1)", "+x", "#NAME?", "007", "1e5", "a\x1b\x00b", "c\rd", "_x0041_", "<&>"]


class SheetReader:
    """Scores rows by what the workbook says, and knows nothing of treetune."""

    def __init__(self, file):
        self.sheets = {
            sheet.title: [[unescape(cell) if isinstance(cell, str) else cell for cell in row] for row in sheet.values]
            for sheet in openpyxl.load_workbook(file)
        }
        self.facts = {row[0]: row[1:] for row in self.sheets["Card"]}
        self.bins, self.values = (
            [dict(zip(self.sheets[title][0], row, strict=True)) for row in self.sheets[title][1:]]
            for title in ("Bins", "Values")
        )
        self.headings = [cell for cell in self.sheets["Card"][2] if cell]

    def totals(self, rows):
        return np.array([[self._total(row, each) for each in self.headings] for row in rows.to_dict("records")])

    def _total(self, row, heading):
        total = self.facts["Base"][self.headings.index(heading)]
        for term in {each["Term"] for each in self.bins}:
            columns = dict.fromkeys(each["Column"] for each in self.bins if each["Term"] == term)
            found = [self._bin(term, column, row[column]) for column in columns]
            if len(found) == 1:
                total += found[0][heading]
            else:
                grids = self.sheets["Pairs"]
                top = [line[:2] for line in grids].index([f"Term {term}", heading])
                total += grids[top + 2 + found[0]["Bin"]][1 + found[1]["Bin"]]
        return total

    def _bin(self, term, column, cell):
        bins = [each for each in self.bins if (each["Term"], each["Column"]) == (term, column)]
        text = str(cell).removesuffix(".0")
        for listed in self.values:
            if (listed["Term"], listed["Column"], listed["Value"]) == (term, column, text):
                return bins[listed["Bin"] - 1]
        if pd.isna(cell) or text in self.facts["Also missing, unless in Values"]:
            (found,) = [each for each in bins if each["Missing"]]
        else:
            (found,) = [each for each in bins if each["Other values"] or (each["Numbers"] and _within(cell, each))]
        return found


def _within(number, bounds):
    is_above = bounds["Above"] is None or number > bounds["Above"]
    return is_above and (bounds["At most"] is None or number <= bounds["At most"])


def odd_loans(kind, seed):
    rows = loans(kind, seed=seed).drop(columns=["opened", "amount"])
    return rows.assign(**{"=cmd|x": np.random.default_rng(seed).choice(ODD_TEXTS, len(rows))})


def card_and_sheets(kind, folder, scale=None):
    data = with_codes(odd_loans(kind, seed=0), TARGETS[kind])
    model = as_predictor(data, Inventor(data).card())
    writer = ScorecardWorkbook(model.members[0].tree, data.schema, data.dataset.problem, scale)
    write_workbook(writer.sheets(), folder / "card.xlsx")
    return model, SheetReader(folder / "card.xlsx")


@pytest.mark.parametrize("kind", TARGETS)
def test_rows_scored_from_the_spreadsheet_alone_get_the_answers_of_predict(kind, tmp_path):
    model, reader = card_and_sheets(kind, tmp_path)
    rows = odd_loans(kind, seed=1).head(60)
    rows.loc[:5, "home"] = "a boat"
    rows.loc[6:9, "rate"] = -999  # declared, but never seen in this column
    totals = reader.totals(rows)
    if kind == "binary":
        assert reader.headings == ["Points for yes"]
        np.testing.assert_allclose(1 / (1 + np.exp(-totals[:, 0])), model.predict_proba(rows)[:, 1])
    elif kind == "multiclass":
        np.testing.assert_allclose(np.exp(totals) / np.exp(totals).sum(1, keepdims=True), model.predict_proba(rows))
    else:
        np.testing.assert_allclose(totals, model.predict(rows).reshape(totals.shape), atol=1e-12)


def test_whole_points_are_on_the_scale_that_was_asked_for_and_text_stays_text(tmp_path):
    model, reader = card_and_sheets("binary", tmp_path, PointScale(500, 40, 10, favour="no"))
    rows = odd_loans("binary", seed=1).head(60)
    scores = reader.totals(rows)[:, reader.headings.index("Whole points for no")]
    good, bad = model.predict_proba(rows).T
    exact = 500 + 40 * np.log2(good / bad / 10)
    assert (scores % 1 == 0).all()
    assert np.abs(scores - exact).max() <= reader.facts["Most points that rounding moves a score"][0] < 6
    assert [reader.facts[name][0] for name in ("Base score", "Points to double", "Base odds")] == [500, 40, 10]

    assert {each["Value"] for each in reader.values if each["Column"] == "=cmd|x"} == set(ODD_TEXTS)
    with zipfile.ZipFile(tmp_path / "card.xlsx") as archive:
        content = b"".join(archive.read(name) for name in archive.namelist() if "worksheets/" in name)
    assert b"<f>" not in content
    assert b't="e"' not in content


def test_the_spreadsheet_names_the_monotone_columns_and_what_a_yes_counts_as():
    data = with_codes(loans(), ["bad"], monotone={"phone": "down"})
    tree = as_predictor(data, Inventor(data).card()).members[0].tree
    rows = ScorecardWorkbook(tree, data.schema, data.dataset.problem, None).sheets()[0].rows
    assert ["Yes or true is 1, and no or false is 0, in", "phone"] in rows
    assert "in 'phone' never raises the probability of 'yes', nor lowers that of 'no'" in rows[-1][0]


@pytest.fixture
def card_folder(tmp_path):
    data = with_codes(loans(), ["bad"])
    as_predictor(data, Inventor(data).card()).save(tmp_path / "card")
    return tmp_path / "card"


def test_the_command_writes_the_query_and_the_spreadsheet_and_says_what_the_table_must_be(card_folder, home):
    out = card_folder.with_name("out")
    options = ["--sql=sqlite", "--keep=key", "--base-score=700"]
    done = support.treetune(home, "export", card_folder, "--out", out, *options)
    assert str(out / "model.sql") in done.stdout
    assert "Note: Column 'opened' must have a date or time type" in done.stderr
    assert SheetReader(out / "scorecard.xlsx").facts["Base score"][0] == 700
    rows = loans(seed=1).assign(key=range(300))
    database = Sqlite()
    database.load_typed(rows)
    answers = database.run((out / "model.sql").read_text(encoding="utf-8"))
    pd.testing.assert_frame_equal(answers, rows[["key"]].join(treetune.load(out).predict_frame(rows)))


def test_a_form_that_the_model_lacks_is_refused_and_nothing_is_written(card_folder, tmp_path):
    data = support.prepared()
    saved = support.saved_model(data, support.run_trial(data, "treenet", {"width": 4, "epochs": 1}))
    saved.write(tmp_path / "net")
    card = treetune.load(card_folder).saved
    replace(card, members=card.members * 2, shares=(0.5, 0.5)).write(tmp_path / "ensemble")
    for model, options, message in [
        ("net", {"sql": "sqlite"}, "family treenet, which cannot .* Export JOB:readable or JOB:scorecard"),
        ("ensemble", {"sql": "sqlite"}, "an ensemble of 2 models"),
        ("net", {"base_score": 600}, "Only a scorecard has whole points"),
        ("card", {"sql": "postgres"}, "Did you mean 'postgresql'"),
        ("card", {"keep": "key"}, "it needs --sql"),
        ("card", {"sql": "sqlite", "keep": ["prediction"]}, "two columns named 'prediction'"),
    ]:
        with pytest.raises(InputError, match=message):
            treetune.export(tmp_path / model, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_query_that_answers_otherwise_is_not_written(card_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "upper_bound", repr)  # as if the model's numbers had 64 bits
    with pytest.raises(treetune.ExportError, match=r"SQLite answers otherwise than treetune for \d+ of 500"):
        treetune.export(card_folder, tmp_path / "out", sql="sqlite")
    assert not (tmp_path / "out").exists()
