"""Where the best pick is wrong, from its stored validation predictions: a confusion matrix, or residuals."""

from collections.abc import Sequence

import numpy as np

from treetune.inputs.dataset import Dataset
from treetune.models.explanation import Share, Table, short_number
from treetune.models.metrics import Array
from treetune.models.report import PALETTE, Axis, Chart, ConfusionMatrix, Point, Section, Series
from treetune.search.job.records import JobSummary
from treetune.search.storage.trial_store import StoredTrials
from treetune.search.system.workspace import JobFolder

_DRAWN_CLASSES = 30
_LISTED_CONFUSIONS = 12
_DRAWN_TARGETS = 8
_DRAWN_ROWS = 1200
_BINS = 31


def errors_sections(folder: JobFolder, summary: JobSummary, dataset: Dataset) -> list[Section]:
    """Show the mistakes of `best` on the validation rows. There is no section if the job has no picks."""
    if "best" not in summary.picks:
        return []
    best = summary.picks["best"]
    y = dataset.validation_targets()
    predicted = StoredTrials(folder).blended_predictions(best.shares_by_trial)
    source = f"Of `best`, on {len(y):,} validation rows, each answered by models that did not train on it."
    if dataset.problem.task == "classification":
        return [
            _confusions_section(
                y, best.decision(dataset.problem.positive).votes(predicted), dataset.problem.outputs, source
            )
        ]
    return [_residuals_section(y, predicted, dataset.problem.outputs, source)]


def _confusions_section(y: Array, predicted: Array, labels: Sequence[str], source: str) -> Section:
    n_classes = len(labels)
    cells = y * n_classes + predicted.argmax(axis=1)
    counts = np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)  # [true, predicted]
    mistakes = _mistakes_table(counts, labels)
    if n_classes > _DRAWN_CLASSES:
        return Section("Confusions", [source, f"{n_classes} classes are too many for a matrix."], tables=[mistakes])
    return Section(
        "Confusion matrix",
        [f"{source} A cell's shade is its share of the true class."],
        matrix=ConfusionMatrix(labels, counts.tolist()),
        tables=[mistakes] if n_classes > 2 and mistakes.rows else [],
    )


def _mistakes_table(counts: Array, labels: Sequence[str]) -> Table:
    mistakes = counts * ~np.eye(len(labels), dtype=bool)
    cells = np.flatnonzero(mistakes)
    commonest_first = cells[np.argsort(-mistakes.flat[cells], kind="stable")]
    rows = []
    for cell in commonest_first[:_LISTED_CONFUSIONS]:
        true, predicted = divmod(int(cell), len(labels))
        count = mistakes[true, predicted]
        rows.append((labels[true], labels[predicted], int(count), Share(count / counts[true].sum())))
    return Table("The commonest mistakes", ("True", "Predicted", "Rows", "Of the true class"), tuple(rows))


def _residuals_section(y: Array, predicted: Array, targets: Sequence[str], source: str) -> Section:
    residuals = y - predicted  # [rows, targets]
    n_drawn = _DRAWN_ROWS // min(len(targets), 4)
    drawn_rows = np.random.default_rng(0).permutation(len(y))[:n_drawn]
    charts = [
        _residuals_chart(target, predicted[:, column], residuals[:, column], drawn_rows)
        for column, target in enumerate(targets[:_DRAWN_TARGETS])
    ]
    if len(targets) == 1:
        charts.append(_histogram(residuals[:, 0]))
    note = f"{source} A residual is the true value less the predicted one."
    if len(drawn_rows) < len(y):
        note += f" The dots are a sample of {len(drawn_rows):,} rows."
    if len(targets) > _DRAWN_TARGETS:
        note += f" Only the first {_DRAWN_TARGETS} targets are drawn."
    return Section("Residuals", [note], charts=charts)


def _residuals_chart(target: str, predicted: Array, residuals: Array, drawn_rows: Array) -> Chart:
    rmse = np.sqrt((residuals**2).mean())
    title = f"{target}: mean {short_number(residuals.mean(), 3)}, RMSE {short_number(rmse)}"
    dots = Series("dots", PALETTE[0], _points(predicted[drawn_rows], residuals[drawn_rows]))
    return Chart(title, Axis("predicted"), Axis("residual"), [dots], levels=[("", 0.0)])


def _histogram(residuals: Array) -> Chart:
    limit = float(np.quantile(np.abs(residuals), 0.99)) or 1.0
    counts, edges = np.histogram(residuals.clip(-limit, limit), _BINS, (-limit, limit))
    bars = Series("bars", PALETTE[0], _points((edges[1:] + edges[:-1]) / 2, counts))
    return Chart("Their spread; the end bars hold all beyond them", Axis("residual"), Axis("rows", "whole"), [bars])


def _points(xs: Array, ys: Array) -> list[Point]:
    return [Point(x, y) for x, y in zip(xs.tolist(), ys.tolist(), strict=True)]
