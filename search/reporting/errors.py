"""Where the best pick is wrong, from its stored validation predictions: a confusion matrix, or residuals."""

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.models.explanation import Share, Table, short_number
from treetune.models.metrics import Array
from treetune.reports.charts import Axis, Chart, Point, Series
from treetune.reports.pages import PALETTE
from treetune.reports.report_page import Matrix, Section
from treetune.search.job.records import JobSummary
from treetune.search.storage.trial_store import StoredTrials
from treetune.search.system.workspace import JobFolder

_DRAWN_CLASSES = 30
_LISTED_CONFUSIONS = 12
_DRAWN_TARGETS = 8
_DRAWN_ROWS = 1200
_BINS = 31


def errors_section(folder: JobFolder, summary: JobSummary, dataset: Dataset) -> Section | None:
    if "best" not in summary.picks:
        return None
    pick, stored, y = summary.picks["best"], StoredTrials(folder), dataset.validation_targets()
    predicted = np.zeros((len(y), dataset.problem.n_outputs))
    for number, share in zip(pick.trials, pick.shares, strict=True):
        predicted += share * stored.predictions(number)
    source = f"Of `best`, on {len(y):,} validation rows, each answered by models that did not train on it."
    show = _confusions if dataset.problem.task == "classification" else _residuals
    return show(y, predicted, dataset.problem.outputs, source)


def _confusions(y: Array, predicted: Array, labels: tuple[str, ...], source: str) -> Section:
    n = len(labels)
    counts = np.bincount(y * n + predicted.argmax(axis=1), minlength=n * n).reshape(n, n)
    wrong = counts * ~np.eye(n, dtype=bool)
    places = np.flatnonzero(wrong)
    commonest = [divmod(int(p), n) for p in places[np.argsort(-wrong.flat[places], kind="stable")[:_LISTED_CONFUSIONS]]]
    rows = tuple((labels[a], labels[b], int(wrong[a, b]), Share(wrong[a, b] / counts[a].sum())) for a, b in commonest)
    table = Table("The commonest mistakes", ("True", "Predicted", "Rows", "Of the true class"), rows)
    if n > _DRAWN_CLASSES:
        return Section("Confusions", [source, f"{n} classes are too many for a matrix."], tables=[table])
    notes = [f"{source} A cell's shade is its share of the true class."]
    return Section(
        "Confusion matrix", notes, matrix=Matrix(labels, counts.tolist()), tables=[table] * bool(n > 2 and rows)
    )


def _residuals(y: Array, predicted: Array, names: tuple[str, ...], source: str) -> Section:
    charts = []
    drawn = np.random.default_rng(0).permutation(len(y))[: _DRAWN_ROWS // min(len(names), 4)]
    for name, truth, answers in zip(names[:_DRAWN_TARGETS], y.T, predicted.T, strict=False):
        residuals = truth - answers
        points = [
            Point(x, residual) for x, residual in zip(answers[drawn].tolist(), residuals[drawn].tolist(), strict=True)
        ]
        title = f"{name}: mean {short_number(residuals.mean(), 3)}, RMSE {short_number(np.sqrt((residuals**2).mean()))}"
        charts.append(
            Chart(title, Axis("predicted"), Axis("residual"), [Series("dots", PALETTE[0], points)], [("", 0.0)])
        )
        if len(names) == 1:
            reach = float(np.quantile(np.abs(residuals), 0.99)) or 1.0
            counts, edges = np.histogram(residuals.clip(-reach, reach), _BINS, (-reach, reach))
            bars = [Point(x, n) for x, n in zip(((edges[1:] + edges[:-1]) / 2).tolist(), counts.tolist(), strict=True)]
            title = "Their spread; the end bars hold all beyond them"
            charts.append(Chart(title, Axis("residual"), Axis("rows", "whole"), [Series("bars", PALETTE[0], bars)]))
    notes = [f"{source} A residual is the true value less the predicted one."]
    notes += [f"The dots are a sample of {len(drawn):,} rows."] if len(drawn) < len(y) else []
    notes += [f"Only the first {_DRAWN_TARGETS} targets are drawn."] if len(names) > _DRAWN_TARGETS else []
    return Section("Residuals", [" ".join(notes)], charts=charts)
