"""A model's held-out performance as tables: alone, and beside the other models of its search."""

from collections.abc import Mapping, Sequence
from typing import Any

from treetune.inputs.problem import Task
from treetune.inputs.targets import Target
from treetune.models.base.held_out import check_of
from treetune.models.explain.provenance import Provenance, Standing, estimate_mark, estimate_notes
from treetune.models.explanation import Cell, Figure, Table
from treetune.models.metrics import error_name, metric_name
from treetune.models.report import error_figure

_SHOWN_METRICS = {"classification": ("log_loss", "roc_auc", "accuracy"), "regression": ("rmse", "mae", "r2")}
_SCORES_TITLES = {
    "given": "This model on the {rows:,} given rows",
    "test": "This model on the {rows:,} test rows",
    "validation": "This model on the {rows:,} validation rows",
    "cross_validation": "Cross-validated estimate for this model, on {rows:,} rows",
}


def scores_table(held_out: Mapping[str, Any], task: Task) -> Table:
    """Tabulate a model's usual scores on the rows that its leaves were checked on."""
    names = _SHOWN_METRICS[task]
    title = _SCORES_TITLES[held_out["source"]].format(rows=held_out["rows"])
    header = tuple(metric_name(name)[0].upper() + metric_name(name)[1:] for name in names)
    scores = [held_out["scores"][name] for name in names]
    cells = [
        _percent(score) if name == "accuracy" else error_figure(score)
        for name, score in zip(names, scores, strict=True)
    ]
    return Table(title, header, (tuple(cells),))


def calibration_table(bands: Mapping[str, Any], target: Target, output: str) -> Table:
    """Tabulate what was observed of a class or target in each band of held-out rows, from the least predicted up."""
    index = target.output_names.index(output)
    checks = [check_of(bands, target, band, index) for band in range(len(bands["rows"]))]
    checks.sort(key=lambda check: check.predicted or 0)
    header = ("Band", "Rows", f"Observed {checks[0].subject}", "95% interval", "Predicted")
    rows = tuple((number, check.rows, *check.cells()) for number, check in enumerate(checks, start=1))
    return Table("The same rows in bands, from the lowest prediction to the highest", header, rows)


def comparison_table(provenance: Provenance) -> Table:
    """Tabulate the pick beside its search's best model and baselines, with the pick first."""
    own = provenance.own_standing
    standings = [own, *(standing for standing in provenance.standings if standing is not own)]
    is_tested = all(standing.test_error is not None for standing in standings)
    has_accuracy = own.val_accuracy is not None
    error = error_name(provenance.metric)
    compared_on = "Test" if is_tested else "Validation"

    def compared(standing: Standing) -> float:
        return standing.test_error if is_tested and standing.test_error is not None else standing.val_error

    header = ["", "Model", f"Validation {error}"]
    if is_tested:
        header.append(f"Test {error}")
    header.append("Error against this")
    if has_accuracy:
        header.append(f"{compared_on} accuracy")
    rows = []
    for standing in standings:
        name = "baseline" if standing.is_baseline else standing.name
        cells: list[Cell] = [f"{name} (this)" if standing is own else name, standing.model]
        cells.append(Figure(_mark(standing) + error_figure(standing.val_error)))
        if is_tested:
            cells.append(error_figure(compared(standing)))
        is_comparable = standing is not own and compared(own) > 0
        cells.append(Figure(f"{compared(standing) / compared(own) - 1:+.1%}") if is_comparable else None)
        if has_accuracy:
            cells.append(_percent(standing.test_accuracy if is_tested else standing.val_accuracy))
        rows.append(tuple(cells))
    note = _note(standings, is_tested, provenance.folds)
    return Table("Beside the search's other models", tuple(header), tuple(rows), note)


def _percent(share: float | None) -> Figure | None:
    return None if share is None else Figure(f"{share:.1%}")


def _mark(standing: Standing) -> str:
    return estimate_mark(standing.refitted, standing.is_ensemble)


def _note(standings: Sequence[Standing], is_tested: bool, n_folds: int) -> str:
    sentences = ["A lower error is better. The picks were chosen on the validation rows, which flatters them there."]
    if is_tested:
        sentences.append("The test rows were used once, after that.")
    if any(standing.is_baseline for standing in standings):
        sentences.append("The baselines had little tuning, and were never fitted on all rows.")
    sentences += estimate_notes(list(map(_mark, standings)), n_folds)
    return " ".join(sentences)
