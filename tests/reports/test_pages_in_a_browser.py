"""The pages as Chromium lays them out: alone, and in the sandboxed frame of MLflow's UI."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from made_up_models import TARGETS, Inventor, as_predictor, loans, with_codes
from support import customers, start, treetune

from treetune import evaluate
from treetune.models.explanation import Card, Explanation, Share, Table, Vertex
from treetune.models.readable.rules import SplitRule
from treetune.models.scorecard.card import Axis, Scorecard, Term
from treetune.reports.explanation_page import as_html
from treetune.search.tracking.browsing.ui_server import serve_ui
from treetune.search.tracking.client import open_client

HOSTILE = '</title></svg><img src=x onerror="document.title=1"> {{ 7*7 }} & é'
SPILLING_TEXTS = """[...document.querySelectorAll('.node text')].filter(text => {
    const own = text.getBoundingClientRect(), box = text.parentNode.querySelector('.box').getBoundingClientRect();
    return own.right > box.right || own.bottom > box.bottom;
}).map(text => text.textContent)"""
COLLIDING_TEXTS = """[...document.querySelectorAll('svg.chart, svg.tree, svg.shape')].flatMap(svg => {
    const texts = [...svg.querySelectorAll('text')].map(text => [text.textContent, text.getBoundingClientRect()]);
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
    return texts.flatMap(([text, a], n) => texts.slice(0, n).filter(([, b]) => meet(a, b)).map(([o]) => [text, o]));
})"""
OVERFLOW = "document.documentElement.scrollWidth - innerWidth"
SCROLLING_PARTS = """[...document.querySelectorAll('.scrolls, pre, td, th')]
    .filter(part => part.scrollWidth > part.clientWidth + 1).map(part => part.textContent.slice(0, 80))"""
SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll('body *')]
    .filter(each => each.checkVisibility() && [...each.childNodes].some(node => node.nodeValue?.trim()))
    .map(each => parseFloat(getComputedStyle(each).fontSize) * (each.getScreenCTM?.().a ?? 1)))"""
A4_WIDTH = 718  # in pixels, within the margins
LONG_NAMES = {name: f"{name}_of_the_applicant_as_of_the_last_statement_date" for name in ("rate", "months", "home")}


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        yield context.new_page()


def assert_tidy_and_self_contained(page, path):
    requests = []
    complaints = []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(path.as_uri())
    assert (set(requests), complaints) == ({path.as_uri()}, [])
    assert page.evaluate(SPILLING_TEXTS) == []
    assert page.evaluate(COLLIDING_TEXTS) == []
    page.set_viewport_size({"width": 420, "height": 800})
    assert page.evaluate(OVERFLOW) <= 0


def test_long_and_hostile_text_stays_text_inside_its_box(page, tmp_path):
    texts = (HOSTILE, "W" * 90, "月々の支払額 " * 12, "a plain but long sentence " * 6)
    mix = ((HOSTILE, 0.7), ("b", 0.3))
    leaves = tuple((text, Vertex(Card(text, texts[:n], mix=mix), traffic=0.25)) for n, text in enumerate(texts))
    table = Table(HOSTILE, (HOSTILE, "share"), tuple((text, Share(0.5)) for text in texts), HOSTILE)
    explanation = Explanation(HOSTILE, texts, Vertex(Card(HOSTILE), leaves), (Card(HOSTILE, texts),), (table,), texts)
    path = tmp_path / "page.html"
    path.write_text(as_html(explanation), encoding="utf-8")
    assert_tidy_and_self_contained(page, path)
    assert page.title() == page.inner_text("h1") == HOSTILE
    assert page.locator("img, script").count() == 0


def assert_fits_the_window_and_a4(page, explanation, path):
    """Return the text that is on paper, without its white space."""
    path.write_text(as_html(explanation), encoding="utf-8")
    assert_tidy_and_self_contained(page, path)
    for media, width in (("screen", 1280), ("print", A4_WIDTH)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert (page.evaluate(OVERFLOW), page.evaluate(SCROLLING_PARTS)) == (0, [])
        assert page.evaluate(SMALLEST_TEXT) >= 7.9  # 6 points
    assert page.locator("script").count() == 0
    pdf = page.pdf(prefer_css_page_size=True)
    sizes = {tuple(round(float(side)) for side in box) for box in re.findall(rb"MediaBox \[0 0 (\S+) (\S+)\]", pdf)}
    assert sizes == {(595, 842)}
    if not shutil.which("pdftotext"):
        pytest.skip("pdftotext is not on the PATH")
    text = subprocess.run(["pdftotext", "-raw", "-", "-"], input=pdf, capture_output=True, check=True).stdout.decode()
    assert "Approved by" in text
    return "".join(text.split())


def tree_of_32_leaves(kind, is_lopsided):
    rows = loans(kind).drop(columns="stamp").rename(columns=LONG_NAMES | {"phone": HOSTILE})
    data = with_codes(rows, TARGETS[kind])
    inventor = Inventor(data)
    rules = inventor.rules(depth=5)
    if is_lopsided:
        root = inventor.rules(depth=0).root
        for _ in range(31):
            root = SplitRule(inventor.rules(depth=1).root.question, root, inventor.rules(depth=0).root)
        rules = replace(rules, root=root)
    return as_predictor(data, replace(rules, support=(10,) * 32)).explain(measure=rows)


def large_card(kind):
    """A pair of 20 by 20 bins, a column of 64 bins, and 400 long categories in four groups."""
    rng = np.random.default_rng(0)
    names = [*LONG_NAMES.values(), HOSTILE]
    rows = pd.DataFrame(rng.integers(10**6, 2 * 10**6, (2400, 3)), columns=names[:3])
    rows[HOSTILE] = [f"Regional branch office no. {number % 400}" for number in range(len(rows))]
    rows[TARGETS[kind]] = loans(kind, len(rows))[TARGETS[kind]].map(lambda y: y if isinstance(y, str) else 10**6 * y)
    data = with_codes(rows, TARGETS[kind], kinds={HOSTILE: "category"})
    n_outputs = len(Inventor(data).card(n_pairs=0).base)

    def ranges(column, n_bins):
        cuts = np.quantile(data.dataset.examples.x[:, column], np.arange(1, n_bins) / n_bins)
        return Axis(column, 0, cuts=tuple(cuts.round().tolist()))

    def term(*axes):
        n_leaves = int(np.prod([axis.n_bins for axis in axes]))
        return Term(axes, tuple(map(tuple, rng.normal(size=(n_leaves, n_outputs)).round(2).tolist())), (6,) * n_leaves)

    groups = Axis(3, 0, groups=tuple(tuple(range(start, 400, 4)) for start in range(4)))
    side = 20 if n_outputs == 1 else 9
    terms = (term(ranges(0, 64)), term(groups), term(ranges(1, side), ranges(2, side)), term(ranges(0, 3), groups))
    return as_predictor(data, Scorecard((0.0,) * n_outputs, terms)).explain(measure=rows)


@pytest.mark.parametrize(("kind", "is_lopsided"), [("multiclass", False), ("binary", True), ("several", True)])
def test_a_tree_of_32_leaves_fits_the_window_and_prints_whole(page, tmp_path, kind, is_lopsided):
    explanation = tree_of_32_leaves(kind, is_lopsided)
    on_paper = assert_fits_the_window_and_a4(page, explanation, tmp_path / "page.html")
    assert (page.locator(".outline .leaf").count(), page.locator(".outline .fork").count()) == (32, 31)
    for vertex in explanation.root.walk():
        for text in (vertex.card.title, *vertex.card.lines, *(check.interval_text for check in vertex.checks)):
            assert "".join(text.split()) in on_paper


def test_each_term_of_a_linear_leaf_has_a_line_of_its_own():
    leaves = [vertex.card for vertex in tree_of_32_leaves("regression", False).root.walk() if not vertex.edges]
    for card in leaves:
        assert (len(card.drawn_lines), " ".join(card.drawn_lines)) == (3, *card.lines)


def test_a_small_tree_is_also_drawn(page, tmp_path):
    rows = loans()
    data = with_codes(rows, ["bad"])
    rules = replace(Inventor(data).rules(depth=3, linear=False), support=(10,) * 8)
    assert_fits_the_window_and_a4(page, as_predictor(data, rules).explain(measure=rows), tmp_path / "page.html")
    assert page.locator("svg.tree .leaf").count() == 8


@pytest.mark.parametrize("kind", ["binary", "several"])
def test_a_large_card_fits_the_window_and_prints_whole(page, tmp_path, kind):
    explanation = large_card(kind)
    on_paper = assert_fits_the_window_and_a4(page, explanation, tmp_path / "page.html")
    entries = [entry for term in explanation.sheet.terms for own in term.entries.values() for entry in own]
    assert sorted(page.locator(".points").all_text_contents()) == sorted(entry.text for entry in entries)
    assert all(entry.text in on_paper and entry.check.predicted_text in on_paper for entry in entries)
    assert len(set(re.findall(r'officeno\.(\d+)"', on_paper))) == 400
    assert page.locator("svg.shape").count() == 2 * len(explanation.sheet.base.rows)


def test_a_rows_page_marks_its_path(page, job, tmp_path):
    rows = tmp_path / "rows.csv"
    customers(n_rows=5).to_csv(rows, index=False)
    trial = job.result["families"]["dndt"]["best_trial"]
    done = treetune(job.home, "explain", f"churn:{trial}", rows, "--row", 4, "--out", tmp_path / "page.html")
    assert_tidy_and_self_contained(page, tmp_path / "page.html")
    assert page.inner_text("h1") == done.stdout.splitlines()[0]
    assert page.locator(".steps li").count() > 0


def test_a_searchs_report_is_whole_alone_and_inside_mlflow(page, job):
    assert_tidy_and_self_contained(page, job.home / "jobs/churn/report.html")
    text = page.inner_text("body")
    n_charts = page.locator("svg.chart").count()
    for words in ("boosted trees", "CART", "The front", "Progress", "Confusion matrix", "against k", "ANT: growth"):
        assert words in text
    assert "could not be made" not in text

    uri = job.result["tracking_uri"]
    run_id = job.result["run_id"]
    experiment = open_client(uri).get_run(run_id).info.experiment_id
    page.set_viewport_size({"width": 1280, "height": 800})
    with serve_ui(uri, None) as (address, _):
        page.goto(f"{address}/#/experiments/{experiment}/runs/{run_id}/artifacts/report.html")
        frame = page.wait_for_selector("iframe[sandbox]", timeout=120_000).content_frame()
        frame.wait_for_selector("svg.chart")
        assert frame.inner_text("body") == text
        assert frame.locator("svg.chart").count() == n_charts
        assert frame.evaluate(OVERFLOW) <= 0
        assert frame.evaluate("getComputedStyle(document.querySelector('.charts')).display") == "flex"


def test_an_evaluations_page_is_tidy(page, job, tmp_path):
    rows = customers(seed=3).assign(plan=lambda frame: frame.plan.replace("None", HOSTILE))
    (tmp_path / "page.html").write_text(evaluate(["churn", "churn:readable"], rows, by="plan").as_html())
    assert_tidy_and_self_contained(page, tmp_path / "page.html")
    assert HOSTILE in page.inner_text("body")


def test_the_link_of_ui_opens_on_the_runs_with_the_least_error_first(page, job):
    server = start(job.home, "ui", "churn")
    try:
        page.set_viewport_size({"width": 2200, "height": 1400})
        page.goto(re.search(r"http://\S+", server.stdout.readline())[0])
        page.wait_for_selector(".ag-row >> text=heads,", timeout=120_000)
        headings = page.locator(".ag-header-cell").all_inner_texts()
        cells = page.locator('.ag-row [col-id*="val_error"]')
        by_row = cells.evaluate_all(
            "cells => cells.map(cell => [+cell.parentNode.getAttribute('row-index'), parseFloat(cell.innerText)])"
        )
    finally:
        server.terminate()
        server.communicate(timeout=60)
    assert {"val_error", "test_error", "params", "latency_ms", "family", "depth"} <= set(headings)
    errors = [error for _, error in sorted(by_row)]
    assert len(errors) == 1 + job.result["trials"]["complete"]
    assert errors == sorted(errors)
    assert errors[0] == pytest.approx(job.result["picks"]["best"]["val_error"], abs=1e-3)
