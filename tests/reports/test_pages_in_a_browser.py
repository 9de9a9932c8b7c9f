"""The pages as Chromium lays them out: alone, and in the sandboxed frame of MLflow's UI."""

import shutil

import pytest
from support import customers, treetune

from treetune.models.explanation import Card, Explanation, Share, Table, Vertex
from treetune.reports.explanation_page import as_html
from treetune.search.tracking.client import open_client
from treetune.search.tracking.ui_server import serve_ui

HOSTILE = '</title></svg><img src=x onerror="document.title=1"> {{ 7*7 }} & é'
SPILLING_TEXTS = """[...document.querySelectorAll('.node text')].filter(text => {
    const own = text.getBoundingClientRect(), box = text.parentNode.querySelector('.box').getBoundingClientRect();
    return own.right > box.right || own.bottom > box.bottom;
}).map(text => text.textContent)"""
COLLIDING_TEXTS = """[...document.querySelectorAll('svg.chart, svg.tree')].flatMap(svg => {
    const texts = [...svg.querySelectorAll('text')].map(text => [text.textContent, text.getBoundingClientRect()]);
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
    return texts.flatMap(([text, a], n) => texts.slice(0, n).filter(([, b]) => meet(a, b)).map(([o]) => [text, o]));
})"""
OVERFLOW = "document.documentElement.scrollWidth - innerWidth"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"  # MLflow's UI names CDNs
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", only_loopback])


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
