"""A saved model as an MLflow model, and back."""

import io
import shutil
import tempfile
import time
import warnings
import zipfile
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from treetune.inputs.schema import ImageSchema
from treetune.inputs.targets import Target
from treetune.models.outputs import prediction_columns, probability_columns
from treetune.models.saved import MANIFEST, SavedModel
from treetune.search.system.offline import keep_mlflow_offline
from treetune.search.tracking import loader as mlflow_loader

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.models import ModelSignature
    from mlflow.types.schema import Schema

_LOADER_MODULE = "treetune_mlflow_loader"
_DATA = "model"
_LABEL_TYPES = {str: "string", int: "long", bool: "boolean", float: "double"}
# treetune itself is not published, so its code travels with the model and is never named here.
_REQUIREMENTS = (
    "mlflow",
    "torch",
    "numpy",
    "pandas",
    "pyarrow",
    "safetensors",
    "chardet",
    "openpyxl",
    "pillow",
    "psutil",
    "scikit-learn",
    "scipy",
)


def log_model(
    client: "MlflowClient",
    experiment_id: str,
    run_id: str,
    name: str,
    folder: Path,
    tags: dict[str, str],
    metrics: Mapping[str, float],
) -> str:
    """Log a saved model and return its URI. `mlflow.pyfunc.log_model` would use global state.

    Args:
        client: For the store that has the run.
        experiment_id: The run's experiment.
        run_id: The run that made the model.
        name: The logged model's name.
        folder: Holds the saved model.
        tags: The logged model's tags.
        metrics: Logged to the run, as this model's.
    """
    from mlflow.entities import LoggedModelOutput, Metric

    logged = client.create_logged_model(experiment_id, name, run_id, tags)
    with tempfile.TemporaryDirectory() as scratch:
        packaged = package_model(SavedModel.read(folder), Path(scratch), run_id, logged.model_id)
        client.log_model_artifacts(logged.model_id, str(packaged))
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=0)])
    now = round(1000 * time.time())
    of_the_model = [Metric(key, value, now, 0, model_id=logged.model_id) for key, value in metrics.items()]
    client.log_batch(run_id, of_the_model, synchronous=True)
    client.finalize_logged_model(logged.model_id, "READY")
    return str(logged.model_uri)


def prepare_packaging() -> None:
    """Do now, while there is time, the slow work that comes before the first model is packaged."""
    from treetune.search.tracking.mlflow_internals import list_installed_files

    import_module("mlflow.pyfunc")
    list_installed_files()
    _code_archive()


def saved_model_folder(folder: Path) -> Path:
    """Return the saved model inside an MLflow model's folder, or `folder` itself if it is no such thing."""
    inner = folder / "data" / _DATA
    return inner if (inner / MANIFEST).exists() else folder


def package_model(saved: SavedModel, scratch: Path, run_id: str | None = None, model_id: str | None = None) -> Path:
    """Write an MLflow model somewhere in the empty folder `scratch`, and return its folder.

    It names the run and the logged model that it belongs to, if their ids are given.
    """
    keep_mlflow_offline()
    import mlflow.pyfunc
    from mlflow.models import Model

    # MLflow asks for an input example, but the user's rows are not ours to publish.
    warnings.filterwarnings("ignore", message=".*An input example was not provided")
    data = scratch / _DATA
    saved.write(data)
    (data / mlflow_loader.CODE_ARCHIVE).write_bytes(_code_archive())
    loader = shutil.copy(mlflow_loader.__file__, scratch / f"{_LOADER_MODULE}.py")
    requirements = [*_REQUIREMENTS, *(["timm", "torchvision"] if saved.backbones else [])]
    mlflow.pyfunc.save_model(
        str(scratch / "packaged"),
        loader_module=_LOADER_MODULE,
        data_path=str(data),
        code_paths=[str(loader)],
        mlflow_model=Model(run_id=run_id, model_id=model_id),
        signature=_signature(saved),
        pip_requirements=[f"{name}=={version(name).partition('+')[0]}" for name in requirements],
        uv_project_path=scratch,  # or MLflow would pack the working folder's uv.lock, and build from that
    )
    return scratch / "packaged"


def _signature(saved: SavedModel) -> "ModelSignature":
    from mlflow.models import ModelSignature
    from mlflow.types.schema import ParamSchema, ParamSpec

    types = {bool: "boolean", int: "long", float: "double"}
    params = [ParamSpec(name, types[type(default)], default) for name, default in mlflow_loader.PARAMS.items()]
    return ModelSignature(_input_schema(saved), _output_schema(saved.schema.target), ParamSchema(params))


def _input_schema(saved: SavedModel) -> "Schema | None":
    """Give names without types: MLflow's type check turns down frames that trained the model, and ours does not."""
    from mlflow.types.schema import AnyType, ColSpec, Schema

    if isinstance(saved.schema, ImageSchema):
        names = [mlflow_loader.IMAGE_COLUMN]
    else:
        names = [column.name for column in saved.schema.inputs]
    # A frame made from an array has the numbers 0, 1, ... for names, which MLflow would not match to "0", "1", ...
    if any(name.isdigit() for name in names):
        return None
    return Schema([ColSpec(AnyType(), name) for name in names])


def _output_schema(target: Target) -> "Schema":
    from mlflow.types.schema import ColSpec, Schema

    prediction_type = _LABEL_TYPES[type(target.labels[0])] if target.labels else "double"
    predictions = [ColSpec(prediction_type, name) for name in prediction_columns(target)]
    probabilities = [ColSpec("double", name) for name in probability_columns(target)]
    return Schema([*predictions, *probabilities])


@cache
def _code_archive() -> bytes:
    """Zip the code that a model needs to predict where treetune is not installed."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("treetune/__init__.py", "")
        for package in ("inputs", "models"):
            root = Path(str(import_module(f"treetune.{package}").__file__)).parent
            for path in sorted(set(root.rglob("*.py")) - set(root.glob("onnx/*.py"))):
                archive.writestr(f"treetune/{package}/{path.relative_to(root).as_posix()}", path.read_bytes())
    return buffer.getvalue()
