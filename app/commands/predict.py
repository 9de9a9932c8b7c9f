"""Predictions as CSV or Parquet."""

import io
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from treetune.commands.common import ModelName, complain, writing, writing_bytes
from treetune.commands.flags.options import taking
from treetune.commands.flags.settings import dialect_options, with_dialect
from treetune.inputs.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@taking(dialect=dialect_options)
def predict(
    model: ModelName,
    data: Annotated[str, Argument(metavar="DATA", help="A table; or an image, a folder of them or an .npz.")],
    dialect: dict[str, Any],
    out: Annotated[Path | None, Option(metavar="FILE", help="CSV, or Parquet by its ending. Default: stdout.")] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="A column to put first, untouched, such as an id. Repeatable.")
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Label a row as the positive class from this probability on.")
    ] = None,
    reasons: Annotated[int, Option(metavar="N", help="Add the N columns with the most effect on each answer.")] = 0,
    interval: Annotated[
        float | None, Option(metavar="SHARE", help="Add a regression's lower and upper, for a coverage such as 0.9.")
    ] = None,
    unfamiliar: Annotated[
        bool, Option("--unfamiliar", help="Name each row's new categories and values outside training's range.")
    ] = False,
    inference: Annotated[str | None, Option(metavar="NAME", help="Such as single_path or hard.")] = None,
    heads: Annotated[bool, Option("--heads", help="Add each head's own answer.")] = False,
) -> None:
    """Write a line of predictions for each row or image. A table of any length takes the same memory."""
    from treetune.display.progress import showing_progress
    from treetune.search.control.references import read_model

    if out is not None and out.expanduser().resolve() == Path(data).expanduser().resolve():
        raise InputError(f"--out would overwrite the data in {out}. Choose another file.")
    source = with_dialect(data, dialect)
    saved = read_model(model)
    from treetune.models.predictor import Predictor

    predictor = Predictor(saved)
    kept = list(dict.fromkeys(keep or ()))
    extras = {
        "threshold": threshold,
        "reasons": reasons,
        "interval": interval,
        "unfamiliar": unfamiliar,
        "heads": heads,
    }
    has_a_terminal = sys.stderr.isatty() and (out is not None or not sys.stdout.isatty())
    with warnings.catch_warnings(record=True) as caught, showing_progress("Predicting", has_a_terminal) as show:
        _write(predictor.predict_parts(source, inference, on_progress=show, keep=kept, **extras), out, len(kept))
    for warning in caught:
        complain(warning.message, "Warning")


def _write(parts: Iterator["pd.DataFrame"], out: Path | None, n_kept: int) -> None:
    from treetune.reports.csv_output import write_csv_parts

    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # as a file would be, whatever the locale
        write_csv_parts(parts, sys.stdout, n_kept)
    elif out.suffix.lower() in (".parquet", ".pq"):
        from treetune.reports.parquet_output import write_parquet

        with writing_bytes(out) as binary:
            write_parquet(parts, binary)
    else:
        with writing(out) as file:
            write_csv_parts(parts, file, n_kept)
