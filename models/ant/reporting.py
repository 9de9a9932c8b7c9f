"""ANT's section of a search's report: how its best tree grew."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from treetune.models.explanation import Cell, Table, short_number
from treetune.models.report import INK, PALETTE, Axis, Chart, Point, ScoredTrial, Section, Series, error_figure

Step = Mapping[str, Any]
"""An entry of growth.json: the candidates that were tried at one leaf, and the decision."""

_GROWTH = "growth.json"
_COLOURS = {"split": PALETTE[0], "deepen": PALETTE[1]}
_MOST_LISTED = 20


def growth_sections(trials: Sequence[ScoredTrial]) -> list[Section]:
    """Show each step of the first of `trials` that grew. There is no section if none did."""
    grown = [trial for trial in trials if trial.artifacts.get(_GROWTH)]
    if not grown:
        return []
    steps = grown[0].artifacts[_GROWTH]
    decisions = Counter(step["decision"] for trial in grown for step in trial.artifacts[_GROWTH])
    note = (
        "The best ANT that grew, on its first fold. At each leaf it tries a split and a deepening, and takes the "
        f"better if that lowers the loss enough; the line is the tree. All ANT trials together: {decisions['split']} "
        f"split, {decisions['deepen']} deepened and {decisions['keep']} kept."
    )
    chart = _growth_chart(f"Trial {grown[0].number}", steps)
    return [Section("ANT: growth", [note], list(_COLOURS.items()), [chart], tables=[_decisions_table(steps)])]


def _candidate_losses(step: Step, kind: str) -> list[float]:
    """List the validation losses of a step's candidates of one kind. One that diverged has none."""
    losses = [candidate["val_loss"] for candidate in step["candidates"] if candidate["kind"] == kind]
    return [loss for loss in losses if loss is not None]


def _tree_losses(steps: Sequence[Step]) -> list[float]:
    """List the tree's validation loss before the first step, and after each."""
    losses = [steps[0]["val_loss_before"]]
    for step in steps:
        accepted = _candidate_losses(step, step["decision"])
        losses.append(step.get("val_loss_rescored", min(accepted)) if accepted else losses[-1])
    return losses


def _growth_chart(title: str, steps: Sequence[Step]) -> Chart:
    series = [Series("steps", INK, [Point(number, loss) for number, loss in enumerate(_tree_losses(steps))])]
    for kind, colour in _COLOURS.items():
        points = []
        for number, step in enumerate(steps, start=1):
            points += [Point(number, loss, f"{kind}: {short_number(loss)}") for loss in _candidate_losses(step, kind)]
        series.append(Series("dots", colour, points))
    return Chart(title, Axis("step", "whole"), Axis("validation loss"), series, height=260)


def _decisions_table(steps: Sequence[Step]) -> Table:
    tree_losses = _tree_losses(steps)
    rows = [
        (
            index + 1,
            step.get("path") or "root",
            error_figure(tree_losses[index]),
            _least_loss(step, "split"),
            _least_loss(step, "deepen"),
            step["decision"],
        )
        for index, step in enumerate(steps[:_MOST_LISTED])
    ]
    note = f"The first {_MOST_LISTED} of {len(steps)} steps." if len(steps) > _MOST_LISTED else ""
    return Table("Its decisions", ("Step", "Leaf", "Before", "Split", "Deepen", "Decision"), tuple(rows), note)


def _least_loss(step: Step, kind: str) -> Cell:
    losses = _candidate_losses(step, kind)
    return error_figure(min(losses)) if losses else None
