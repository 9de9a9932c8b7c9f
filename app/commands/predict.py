"""Predictions as CSV."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from treetune.commands.common import ModelName, complain, writing
from treetune.commands.options import taking
from treetune.commands.settings import dialect_options, with_dialect
from treetune.inputs.errors import InputError


@taking(dialect=dialect_options)
def predict(
    model: ModelName,
    data: Annotated[str, Argument(metavar="DATA", help="A table; or an image, a folder of them or an .npz.")],
    dialect: dict[str, Any],
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: stdout.")] = None,
    inference: Annotated[str | None, Option(metavar="NAME", help="Such as single_path or hard.")] = None,
    heads: Annotated[bool, Option("--heads", help="Add each head's own answer.")] = False,
) -> None:
    """Write a CSV line of predictions for each row or image."""
    from treetune.api import load
    from treetune.reports.csv_output import write_csv

    if out is not None and out.resolve() == Path(data).resolve():
        raise InputError(f"--out would overwrite the data in {out}. Choose another file.")
    source = with_dialect(data, dialect)
    predictor = load(model)
    with warnings.catch_warnings(record=True) as caught:
        predictions = predictor.predict_heads(source) if heads else predictor.predict_frame(source, inference)
    for warning in caught:
        complain(warning.message, "Warning")
    if out is None:
        write_csv(predictions, sys.stdout)
        return
    with writing(out) as file:
        write_csv(predictions, file)
