"""The report's leaderboard, and what each family's own pick gives up against the other models."""

from collections.abc import Mapping

from treetune.models.base.family import FamilyPick
from treetune.models.explanation import Cell, Figure, Table
from treetune.models.metrics import error_name
from treetune.models.registry import family_picks
from treetune.models.report import Section, error_figure
from treetune.search.job.records import JobSummary
from treetune.search.results.comparing.baseline_models import BASELINE_WORDS
from treetune.search.results.leaderboard import Entry, Leaderboard, footnotes

_RIVALS = {"best": "`best`", "boosted": "boosted trees", "cart": "CART", "linear": "the linear model"}
_FEW_OUTPUTS = 7
_LEAST_CHANGE = 5e-4  # a smaller one would be written as 0.0%


def picks_sections(summary: JobSummary) -> list[Section]:
    """Show the picks beside the baselines."""
    board = Leaderboard.of(summary)
    if not board.picks and not board.baselines:
        return [Section("Picks", ["The search made no model."])]
    errors = {entry.name: board.error(entry) for entry in board.picks + board.baselines}
    rows = [_row(board, entry, entry.name, entry.model, errors.get("best")) for entry in board.picks]
    for entry in sorted(board.baselines, key=board.error):
        rows.append(_row(board, entry, "baseline", BASELINE_WORDS.get(entry.name, entry.name), errors.get("best")))
    table = Table("", _header(board, summary.metric), tuple(rows), _note(board, summary))
    prices = [
        _price(pick, errors, _compared_by(board, summary, name))
        for name, pick in family_picks().items()
        if name in summary.picks
    ]
    return [Section("Picks and baselines", prices, tables=[table], footnotes=footnotes(summary))]


def _compared_by(board: Leaderboard, summary: JobSummary, pick: str) -> str:
    error = error_name(summary.metric)
    if board.is_tested:
        return f"test {error}"
    is_cross_validated = summary.picks[pick].refitted and summary.data.folds > 1
    return f"cross-validated {error}" if is_cross_validated else f"validation {error}"


def _header(board: Leaderboard, metric: str) -> tuple[str, ...]:
    header = ["Pick", "Model", f"Validation {error_name(metric)}"]
    if board.is_tested:
        header.append(f"Test {error_name(metric)}")
    header.append("Against best")
    if board.has_accuracy:
        header.append("Test accuracy" if board.is_tested else "Validation accuracy")
    return (*header, "Params", "Leaves", "ms a row")


def _row(board: Leaderboard, entry: Entry, label: str, model: str, best_error: float | None) -> tuple[Cell, ...]:
    cells: list[Cell] = [label, model, Figure(entry.mark + error_figure(entry.scores.val_error))]
    if board.is_tested:
        cells.append(error_figure(board.error(entry)))
    if best_error and entry.name != "best":
        cells.append(Figure(f"{board.error(entry) / best_error - 1:+.1%}"))
    else:
        cells.append(None)
    if board.has_accuracy:
        accuracy = board.accuracy(entry)
        cells.append(None if accuracy is None else Figure(f"{accuracy:.1%}"))
    return (*cells, entry.params, entry.leaves, entry.latency_ms)


def _note(board: Leaderboard, summary: JobSummary) -> str:
    note = (
        "The baselines are scikit-learn's, on the same split, with little tuning and a few seconds between them. The "
        "picks were chosen on the validation rows, which flatters them there"
    )
    note += ", and then scored once on the test data." if board.is_tested else ". Give `--test` for a fair comparison."
    n_outputs = summary.data.classes or len(summary.data.targets)
    if "boosted" in summary.baselines and n_outputs > _FEW_OUTPUTS:
        note += " With so many outputs, boosting gets few rounds here, and would do better with more."
    return note


def _price(pick: FamilyPick, errors: Mapping[str, float], compared_by: str) -> str:
    """Say how far a family's own pick is from each rival, given the errors of all picks and baselines by name."""
    if pick.noun == f"{pick.name} tree":  # the name is an adjective
        opening = f"The price of being {pick.name}: the `{pick.name}` tree's"
    else:
        opening = f"The price of the {pick.noun}: the `{pick.name}` pick's"
    error = errors[pick.name]
    price = f"{opening} {compared_by} is {error_figure(error)}."
    comparisons = [_comparison(error / errors[name] - 1, rival) for name, rival in _RIVALS.items() if errors.get(name)]
    return f"{price} That is {'; '.join(comparisons)}." if comparisons else price


def _comparison(change: float, rival: str) -> str:
    if abs(change) >= _LEAST_CHANGE:
        return f"{abs(change):.1%} {'above' if change > 0 else 'below'} {rival}"
    return f"level with {rival}"
