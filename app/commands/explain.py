"""Showing how a model decides."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from treetune.commands.common import Json, ModelName, writing
from treetune.inputs.errors import InputError


def explain(
    model: ModelName,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="An image, or a folder or .npz of them.")] = None,
    row: Annotated[int, Option(metavar="N", help="Which image of DATA, counted from 0.")] = 0,
    out: Annotated[Path | None, Option(metavar="PAGE.html", help="Also write a page with the pictures.")] = None,
    as_json: Json = False,
) -> None:
    """Show how a ProtoTree or a TreeNet decides: as a whole, or for one image."""
    from treetune.api import load
    from treetune.display import printable
    from treetune.reports import explanation_page, explanation_text

    if out is not None and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is an HTML page, so its name must end in .html, unlike {out}.")
    explanation = load(model).explain(data, row)
    print(
        json.dumps(explanation_text.as_json(explanation))
        if as_json
        else printable(explanation_text.as_text(explanation))
    )
    if out is None:
        print("Add --out PAGE.html to see it drawn, with its pictures.", file=sys.stderr)
        return
    page = explanation_page.as_html(explanation)
    with writing(out) as file:
        file.write(page)
