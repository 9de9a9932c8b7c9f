"""Predictions as CSV or Parquet."""

import io
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from treetune.commands.common import ModelName, complain, writing, writing_bytes
from treetune.commands.flags.addresses import address_options
from treetune.commands.flags.options import taking
from treetune.commands.flags.settings import dialect_options, with_dialect
from treetune.inputs.errors import InputError
from treetune.search.job.remote_data import is_uri
from treetune.search.job.spec import make_spec
from treetune.search.system.addresses import require_jobs_api

if TYPE_CHECKING:
    import pandas as pd

_PARQUET = (".parquet", ".parq", ".pq")


@taking(dialect=dialect_options, ray=address_options)
def predict(
    model: ModelName,
    data: Annotated[str, Argument(metavar="DATA", help="A table; or an image, a folder of them or an .npz.")],
    dialect: dict[str, Any],
    ray: str | None,
    out: Annotated[str | None, Option(metavar="FILE", help="CSV, or Parquet by its ending. Default: stdout.")] = None,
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
        bool, Option("--unfamiliar", help="Name each row's new or out-of-range values; mark images like none.")
    ] = False,
    inference: Annotated[str | None, Option(metavar="NAME", help="Such as single_path or hard.")] = None,
    heads: Annotated[bool, Option("--heads", help="Add each head's own answer.")] = False,
) -> None:
    """Write a line of predictions for each row or image. A table of any length takes the same memory.

    With --address, all of a cluster's workers score Parquet files or a folder of images into the folder --out.
    """
    from treetune.display.progress import showing_progress

    extras: dict[str, Any] = {
        "keep": list(dict.fromkeys(keep or ())),
        "threshold": threshold,
        "reasons": reasons,
        "interval": interval,
        "unfamiliar": unfamiliar,
        "heads": heads,
        "inference": inference,
    }
    has_a_terminal = sys.stderr.isatty() and (out is not None or not sys.stdout.isatty())
    progress = showing_progress("Predicting", has_a_terminal)
    if _is_for_the_cluster(data, out, ray):
        from treetune.api import predict_on_cluster

        if out is None:
            raise InputError("A cluster writes its answers as Parquet. Name a folder or a URI for them with --out.")
        with warnings.catch_warnings(record=True) as caught, progress as show:
            done = predict_on_cluster(model, data, out, dialect=make_spec(dialect).dialect, on_progress=show, **extras)
        complain(f"{done.n_rows:,} answers are in {done.folder}. Workers used: {done.n_workers}.", "Done")
    else:
        from treetune.search.control.references import read_model

        if out is not None and Path(out).expanduser().resolve() == Path(data).expanduser().resolve():
            raise InputError(f"--out would overwrite the data in {out}. Choose another file.")
        source = with_dialect(data, dialect)
        saved = read_model(model)
        from treetune.models.predictor import Predictor

        predictor = Predictor(saved)
        if predictor.takes_images:  # which are answered in one part
            progress = showing_progress("Predicting", has_a_terminal, by_steps=True)
        with warnings.catch_warnings(record=True) as caught, progress as show:
            parts = predictor.predict_parts(source, on_progress=show, **extras)
            _write(parts, None if out is None else Path(out), len(extras["keep"]))
    for warning in caught:
        complain(warning.message, "Warning")


def _is_for_the_cluster(data: str, out: str | None, address: str | None) -> bool:
    """Say whether workers are to score. With CSV in or out, an address only says where the model may be."""
    if is_uri(data) or is_uri(out):
        return True
    path = Path(data).expanduser()
    can_be_cut = path.is_dir() or path.suffix.lower() in _PARQUET
    if not (address and out and can_be_cut and Path(out).suffix.lower() in ("", *_PARQUET)):
        return False
    require_jobs_api(address)
    return True


def _write(parts: Iterator["pd.DataFrame"], out: Path | None, n_kept: int) -> None:
    from treetune.reports.csv_output import write_csv_parts

    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # as a file would be, whatever the locale
        write_csv_parts(parts, sys.stdout, n_kept)
    elif out.suffix.lower() in _PARQUET:
        from treetune.reports.parquet_output import write_parquet

        with writing_bytes(out) as binary:
            write_parquet(parts, binary)
    else:
        with writing(out) as file:
            write_csv_parts(parts, file, n_kept)
