"""Scoring models on labelled data."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from treetune.commands.common import Json, complain, require_page_name, writing
from treetune.commands.flags.options import taking
from treetune.commands.flags.settings import dialect_options, with_dialect


@taking(dialect=dialect_options)
def evaluate(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="The later ones are compared with the first.")],
    data: Annotated[str, Option("--data", metavar="DATA", help="Labelled rows or images that no model has seen.")],
    dialect: dict[str, Any],
    by: Annotated[list[str] | None, Option(metavar="COL", help="Also score each slice of it. Repeatable.")] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="Default: that of the first model's search.")] = None,
    cost_ratio: Annotated[float | None, Option(metavar="X", help="A missed positive costs X false alarms.")] = None,
    positive: Annotated[str | None, Option(metavar="LABEL", help="Default: the first model's positive class.")] = None,
    out: Annotated[Path | None, Option(metavar="PAGE.html", help="Also draw it, as a page.")] = None,
    as_json: Json = False,
) -> None:
    """Score models on labelled data: every metric, their differences with intervals, slices and drift."""
    from treetune.display import printable
    from treetune.display.progress import showing_reading
    from treetune.search.control.evaluating import evaluate_models

    require_page_name(out)
    with showing_reading():
        evaluation = evaluate_models(models, with_dialect(data, dialect), by or (), metric, cost_ratio, positive)
    if out is not None:
        with writing(out) as file:
            file.write(evaluation.as_html())
    for warning in evaluation.warnings:
        complain(warning, "Warning")
    print(json.dumps(evaluation.as_dict()) if as_json else printable(str(evaluation)))
