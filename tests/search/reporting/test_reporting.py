import html
import re
import subprocess
import sys

import numpy as np
import pytest
from support import TARGETS, customers

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.base.family import FamilyPick
from treetune.models.registry import FAMILIES
from treetune.models.report import PALETTE, Section
from treetune.search.job.records import DataSummary, JobSummary, Pick, Scores, TrialRecord
from treetune.search.reporting.page import render_report
from treetune.search.system.workspace import JobFolder

HOSTILE = "<script>alert(1)</script>"
GROWTH = [
    {"path": "", "val_loss_before": 0.5, "decision": "split", "candidates": [{"kind": "split", "val_loss": 0.25}]},
    {"path": "L", "val_loss_before": 0.25, "decision": "keep", "candidates": [{"kind": "deepen", "val_loss": None}]},
]


def record(number, family="treenet", error=0.5, state="complete", scores=None, **config):
    fields = {"params": 100 * (number + 1), "latency_ms": 0.1, "scores": scores or {}, "error": error}
    return TrialRecord(number=number, family=family, config=config, state=state, started=number, seconds=1, **fields)


def pick(trials, shares, error):
    family = "ensemble" if len(trials) > 1 else "ant"
    return Pick(model_uri="", family=family, params=9, leaves=3, trials=trials, shares=shares, val_error=error)


@pytest.fixture
def report(tmp_path):
    """Trial 0 predicts the truth, and trial 1 the first class or the truth plus 4; `best` weighs them 1 to 3."""

    def render(records, rows=None, targets=("churn",), artifacts=None, **fields):
        dataset = prepare_table(customers() if rows is None else rows, targets, n_folds=2).dataset
        folder = JobFolder(tmp_path)
        y = dataset.validation_targets()
        n = dataset.problem.n_outputs
        for number, predicted in enumerate((np.eye(n)[y], np.eye(n)[0 * y]) if y.ndim == 1 else (y, y + 4)):
            folder.trial(number).mkdir(parents=True, exist_ok=True)
            np.save(folder.trial(number) / "predictions.npy", predicted)
        fields = {"picks": {"best": pick([0, 1], [0.25, 0.75], 0.4)}, **fields}
        data = DataSummary(targets=targets, folds=2)
        metric = "log_loss" if y.ndim == 1 else "rmse"
        summary = JobSummary(job="job", tracking_uri="", budget=60, metric=metric, data=data, **fields)
        page = render_report(folder, summary, records, dataset, artifacts or {})
        assert not re.search(r"\b(nan|inf)\b", page)
        return page

    return render


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("</style>")[2])).split())


def test_the_price_of_being_readable_is_said_against_the_best_and_the_baselines(report):
    picks = {"best": pick([0], [1.0], 0.4), "readable": pick([1], [1.0], 0.5)}
    baselines = {"cart": Scores(val_error=0.625), "boosted": Scores(val_error=0.5)}
    text = words(report([record(0), record(1, "ant", readable=True)], picks=picks, baselines=baselines))
    assert "The price of being readable: the readable tree's validation log loss is" in text
    assert "is 0.5000. That is 25.0% above best ; level with boosted trees; 20.0% below CART." in text
    assert "readable ant" in text


class Newcomer(type(FAMILIES["dndt"])):
    name = "newcomer"
    pick = FamilyPick("grid", "grid of cells")

    def report_sections(self, trials):
        seen = [f"{trial.number} {trial.is_complete} {trial.artifacts['cells.json']}" for trial in trials]
        return [Section("Its cells", [", ".join(seen)])]


def test_a_newly_registered_family_gets_its_colour_its_price_and_its_own_sections(report, monkeypatch):
    monkeypatch.setitem(FAMILIES, "newcomer", Newcomer())
    records = [
        record(0, error=0.4),
        record(1, "newcomer", 0.6),
        record(2, "newcomer", 0.1, "pruned"),
        record(3, "newcomer", 0.5),
        record(4, "newcomer", None, "failed"),
    ]
    picks = {"best": pick([0], [1.0], 0.4), "grid": pick([3], [1.0], 0.5)}
    page = report(records, picks=picks, artifacts={n: {"cells.json": 10 * n} for n in (1, 2, 3)})
    colour = PALETTE[(len(FAMILIES) - 1) % len(PALETTE)]
    assert f'<i style="background: {colour}"></i>newcomer<' in page
    assert f'<g class="dots" color="{colour}">' in page
    text = words(page)
    assert "The price of the grid of cells: the grid pick's validation log loss is 0.5000. That is 25.0% above" in text
    assert "Its cells 3 True 30, 1 True 10, 2 False 20" in text


def test_a_family_whose_sections_fail_costs_the_page_nothing_else(report, monkeypatch):
    monkeypatch.setitem(FAMILIES, "newcomer", Newcomer())
    assert "Its cells" not in report([record(0)])
    text = words(report([record(0), record(1, "newcomer")]))
    assert "newcomer This part could not be made. KeyError: 'cells.json'" in text
    assert "The effect of each structure parameter" in text


def test_mistakes_are_those_of_the_weighted_ensemble(report):
    n_yes = (customers().churn == "yes").sum()
    assert f"yes as no: {n_yes} of {n_yes}" in words(report([record(0), record(1)]))
    for kind in ("regression", "several"):
        text = words(report([record(0), record(1)], customers(kind), TARGETS[kind]))
        assert all(f"{name}: mean -3, RMSE 3" in text for name in TARGETS[kind])


def test_a_setting_is_compared_only_among_the_trials_that_used_it(report):
    forests = [record(n, "dndt", mode="joint", trees=8 << n, epochs=n + 1, cuts={}) for n in range(4)]
    trees = [record(n, "dndt", mode="tree", trees=128, epochs=n, cuts={"age": n}) for n in (4, 5)]
    page = report(forests + trees)
    charts = dict(re.findall(r"<figcaption>(.*?)</figcaption>(.*?)</figure>", page, re.DOTALL))
    assert [charts[name].count("<circle") for name in ("mode", "trees")] == [6, 4]
    assert "epochs" not in charts
    assert "too few trials to compare: cuts.age" in page


def test_accuracy_against_k_and_growth_come_from_the_trials(report):
    def treenet(number, loss, k, mean, oracle):
        return record(number, scores={"accuracy": mean, "oracle_accuracy": oracle}, loss=loss, k=k, heads=4)

    heads = [treenet(0, "mcl", 1, 0.6, 0.95), treenet(1, "independent", 1, 0.8, 0.85), treenet(2, "mcl", 4, 0.7, 0.9)]
    text = words(report([*heads, record(3, "ant")], artifacts={3: {"growth.json": GROWTH}}))
    assert "1 1 60.0% 95.0% all heads 2 80.0% 90.0%" in text
    assert "1 root 0.5000 0.2500 split 2 L 0.2500 keep" in text


def test_users_text_stays_text(report):
    rows = customers().rename(columns={"churn": HOSTILE, "age": "<b>"}).replace({"yes": HOSTILE})
    trials = [record(n, "dndt", mode="tree", cuts={"<b>": n}) for n in range(4)]
    failed = record(4, error=None, state="failed").model_copy(update={"reason": HOSTILE})
    page = report([*trials, failed], rows, [HOSTILE], warnings=[HOSTILE])
    assert "<script" not in page
    assert "cuts.&lt;b&gt;" in page
    assert words(page).count(HOSTILE) >= 5


def test_a_job_without_a_model_or_with_a_lost_file_still_gets_a_page(report):
    text = words(report([record(0, error=None, state="failed")], picks={}, error="No trial finished."))
    assert "The search made no model. Warnings No trial finished." in text
    text = words(report([record(0, error=0.0)], picks={"best": pick([7], [1.0], 0.0)}))
    assert text.count("could not be made") == 2
    assert "The front" in text


def test_a_thousand_trials_make_a_small_page(report):
    errors = np.random.default_rng(0).lognormal(size=1000)
    page = report([record(n, error=error, width=n + 1, heads=n % 7) for n, error in enumerate(errors)])
    assert f"Trial {errors.argmin()}," in page
    assert len(page) < 300_000


def test_the_report_needs_no_heavy_library():
    check = (
        "import sys, treetune.search.reporting.page; from treetune.models.registry import FAMILIES;"
        "FAMILIES['treenet'].report_sections([]); FAMILIES['ant'].report_sections([]);"
        "print({'torch', 'sklearn', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", check], text=True).strip() == "set()"


def test_a_refitted_picks_error_is_named_an_estimate_with_its_size_and_notes(report):
    own = {"refitted": True, "terms": 4, "cells": 31, "notes": [HOSTILE]}
    picks = {"best": pick([0, 1], [0.25, 0.75], 0.4), "scorecard": pick([1], [1.0], 0.5).model_copy(update=own)}
    page = report([record(0), record(1)], picks=picks)
    for sentence in (
        "pick's cross-validated log loss is 0.5000",
        "† 0.5000",
        f"scorecard: 4 terms, 31 cells. {HOSTILE}",
    ):
        assert sentence in words(page)
    assert "<script" not in page
