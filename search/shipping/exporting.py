"""A model as a folder that needs no treetune: an MLflow model and, beside it, a graph, a query or a spreadsheet."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from treetune.inputs.errors import InputError
from treetune.inputs.schema import TableSchema
from treetune.models.base.point_scale import PointScale
from treetune.models.saved import SavedModel
from treetune.search.errors import ExportError
from treetune.search.shipping.learners import sole_learner
from treetune.search.shipping.spreadsheet import write_workbook
from treetune.search.tracking.logged_models import package_model

if TYPE_CHECKING:
    from treetune.models.base.workbook import Sheet
    from treetune.models.predictor import Predictor

ONNX_FOLDER = "onnx"
QUERY = "model.sql"


@dataclass(frozen=True)
class Export:
    """What an export wrote. A path is None if that file was not written.

    Args:
        folder: The MLflow model, which holds the others.
        graph: The ONNX graph.
        graph_gap: How far onnxruntime's answers were from ours.
        query: The model as SQL.
        cautions: What the query needs of the table that it reads.
        workbook: The model as a spreadsheet.
    """

    folder: Path
    graph: Path | None = None
    graph_gap: float | None = None
    query: Path | None = None
    cautions: tuple[str, ...] = ()
    workbook: Path | None = None


def require_room(folder: Path) -> None:
    """Raise an `InputError` unless `folder` is new or empty."""
    try:
        is_taken = any(folder.iterdir()) if folder.is_dir() else folder.exists() or folder.is_symlink()
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.") from error
    if is_taken:
        raise InputError(f"{folder} is already there, and nothing is overwritten. Give a new or empty folder.")


def export_model(
    saved: SavedModel,
    folder: Path,
    onnx: bool = False,
    *,
    sql: str | None = None,
    keep: Sequence[str] = (),
    scale: PointScale | None = None,
) -> Export:
    """Write a model to a new or empty folder. Nothing is written unless all of it works.

    Args:
        saved: The model.
        folder: Where to write it.
        onnx: Whether to add an ONNX graph.
        sql: The dialect of a query to add.
        keep: Columns of the table that the query gives first.
        scale: That of whole points to add to the spreadsheet, which is written for any model that has one.

    Raises:
        InputError: The folder is taken, or the model has no such form.
        ExportError: The graph or the query does not give the model's answers.
    """
    if keep and sql is None:
        raise InputError("--keep names columns for the query to pass on, so it needs --sql.")
    require_room(folder)
    # Only now, so that a mistake is told before torch loads.
    from treetune.models.onnx.export import GRAPH, OnnxError, write_onnx
    from treetune.models.predictor import Predictor
    from treetune.search.shipping.sql_export import model_as_sql

    predictor = Predictor(saved)
    assert predictor.members  # damaged weights are found here, and not by whoever gets the folder
    query = None if sql is None else model_as_sql(predictor, sql, keep)
    workbook, sheets = _lay_out_workbook(predictor, scale)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            packaged = package_model(saved, Path(scratch))
            if query:
                (packaged / QUERY).write_text(query.text, encoding="utf-8", newline="")
            if workbook:
                write_workbook(sheets, packaged / workbook)
            gap = write_onnx(saved, packaged / ONNX_FOLDER) if onnx else None
            require_room(folder)  # again, since that may have taken minutes
            _move_into(packaged, folder)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror or error}.") from error
    except OnnxError as error:
        raise ExportError(f"{error} Nothing was written. Export another pick, or leave out --onnx.") from error
    return Export(
        folder,
        graph=folder / ONNX_FOLDER / GRAPH if onnx else None,
        graph_gap=gap,
        query=folder / QUERY if query else None,
        cautions=query.cautions if query else (),
        workbook=folder / workbook if workbook else None,
    )


def _lay_out_workbook(predictor: "Predictor", scale: PointScale | None) -> tuple[str | None, list["Sheet"]]:
    """Return the name and the sheets of the model's spreadsheet, if its family has one."""
    learner = sole_learner(predictor.saved)
    writer = learner.workbook_writer if learner else None
    if writer and isinstance(predictor.schema, TableSchema):
        saved = predictor.saved
        sheets = writer(predictor.members[0].tree, predictor.schema, saved.problem, scale, saved.decision).sheets()
        return writer.file_name, sheets
    if scale is not None:
        raise InputError(
            "Only a scorecard has whole points. Export JOB:scorecard, or leave out --base-score, --points-to-double, "
            "--base-odds and --favour."
        )
    return None, []


def _move_into(source: Path, folder: Path) -> None:
    """Move files by way of a hidden folder on the same disk, so that a full disk or Ctrl-C leaves no half model."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".treetune", dir=folder) as staging:
        for entry in list(shutil.copytree(source, Path(staging, "model")).iterdir()):
            entry.rename(folder / entry.name)
