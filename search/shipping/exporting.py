"""A model as a folder that needs no treetune: an MLflow model and, if asked for, an ONNX graph."""

import shutil
import tempfile
from pathlib import Path

from treetune.inputs.errors import InputError
from treetune.models.saved import SavedModel
from treetune.search.tracking.logged_models import package_model

ONNX_FOLDER = "onnx"


def require_room(folder: Path) -> None:
    """Raise an `InputError` unless `folder` is new or empty."""
    try:
        is_taken = any(folder.iterdir()) if folder.is_dir() else folder.exists() or folder.is_symlink()
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.") from error
    if is_taken:
        raise InputError(f"{folder} is already there, and nothing is overwritten. Give a new or empty folder.")


def export_model(saved: SavedModel, folder: Path, onnx: bool = False) -> float | None:
    """Write a model to a new or empty folder. Nothing is written unless all of it works.

    Returns:
        With `onnx`, how far onnxruntime's answers are from ours, and otherwise None.
    """
    from treetune.models.onnx.export import write_onnx
    from treetune.models.predictor import Predictor

    require_room(folder)
    Predictor(saved)  # damaged weights are found here, and not by whoever gets the folder
    try:
        with tempfile.TemporaryDirectory() as scratch:
            packaged = package_model(saved, Path(scratch))
            gap = write_onnx(saved, packaged / ONNX_FOLDER) if onnx else None
            require_room(folder)  # again, since that may have taken minutes
            _move_into(packaged, folder)
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror or error}.") from error
    return gap


def _move_into(source: Path, folder: Path) -> None:
    """Move files by way of a hidden folder on the same disk, so that a full disk or Ctrl-C leaves no half model."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".treetune", dir=folder) as staging:
        for entry in list(shutil.copytree(source, Path(staging, "model")).iterdir()):
            entry.rename(folder / entry.name)
