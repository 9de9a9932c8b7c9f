"""Showing how a model decides."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from treetune.commands.common import (
    BaseOdds,
    BaseScore,
    Favour,
    Json,
    ModelName,
    PointsToDouble,
    require_page_name,
    writing,
)
from treetune.commands.flags.options import taking
from treetune.commands.flags.settings import dialect_options, with_dialect
from treetune.inputs.errors import InputError


@taking(dialect=dialect_options)
def explain(
    model: ModelName,
    dialect: dict[str, Any],
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="A table; or an image, a folder of them or an .npz.")
    ] = None,
    row: Annotated[
        int | None, Option(metavar="N", help="Which row or image of DATA, counted from 0. Default: 0.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="PAGE.html", help="Also draw it, as a page.")] = None,
    member: Annotated[int | None, Option(metavar="N", help="Explain this member of an ensemble.")] = None,
    measure: Annotated[
        str | None, Option(metavar="DATA", help="Measure the figures anew on this table, which has the target.")
    ] = None,
    base_score: BaseScore = None,
    points_to_double: PointsToDouble = None,
    base_odds: BaseOdds = None,
    favour: Favour = None,
    as_json: Json = False,
) -> None:
    """Show how a model decides: as a whole, or for one row or image."""
    from treetune.api import load
    from treetune.display import printable
    from treetune.display.progress import showing_reading
    from treetune.reports import explanation_page, explanation_text

    require_page_name(out)
    if row is not None and data is None:
        raise InputError(f"--row {row} needs the data that the row is in: treetune explain MODEL DATA --row {row}.")
    with showing_reading():
        explanation = load(model).explain(
            None if data is None else with_dialect(data, dialect),
            row or 0,
            member=member,
            measure=None if measure is None else with_dialect(measure, dialect),
            base_score=base_score,
            points_to_double=points_to_double,
            base_odds=base_odds,
            favour=favour,
        )
    if out is not None:
        page = explanation_page.as_html(explanation)
        with writing(out) as file:
            file.write(page)
    if as_json:
        print(json.dumps(explanation_text.as_json(explanation)))
        return
    print(printable(explanation_text.as_text(explanation)))
    if out is None:
        print("Add --out PAGE.html to see it drawn.", file=sys.stderr)
