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
from typing import TYPE_CHECKING, Any

from treetune.inputs.schema import ImageSchema
from treetune.models.saved import MANIFEST, SavedModel
from treetune.search.system.offline import keep_mlflow_offline
from treetune.search.tracking import loader as mlflow_loader

if TYPE_CHECKING:
    from mlflow import MlflowClient

_LOADER_MODULE = "treetune_mlflow_loader"
_DATA = "model"
# treetune itself is not published, so its code travels with the model and is never named here.
_REQUIREMENTS = (
    "mlflow",
    "torch",
    "numpy",
    "pandas",
    "pyarrow",
    "safetensors",
    "charset-normalizer",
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
    """Log the saved model in `folder` and return its URI. `mlflow.pyfunc.log_model` would use global state."""
    from mlflow.entities import LoggedModelOutput, Metric

    logged = client.create_logged_model(experiment_id, name, run_id, tags)
    with tempfile.TemporaryDirectory() as scratch:
        packaged = package_model(SavedModel.read(folder), Path(scratch), run_id, logged.model_id)
        client.log_model_artifacts(logged.model_id, str(packaged))
    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=0)])
    now = round(1000 * time.time())
    client.log_batch(run_id, [Metric(key, value, now, 0, model_id=logged.model_id) for key, value in metrics.items()])
    client.finalize_logged_model(logged.model_id, "READY")
    return str(logged.model_uri)


def prepare_packaging() -> None:
    """MLflow lists every installed file before it saves its first model. That is done now, while there is time."""
    from mlflow.utils.requirements_utils import warn_dependency_requirement_mismatches

    import_module("mlflow.pyfunc")
    warn_dependency_requirement_mismatches(["mlflow"])
    _code_archive()


def saved_model_folder(folder: Path) -> Path:
    """The saved model inside an MLflow model's folder, or `folder` itself if it is no such thing."""
    inner = folder / "data" / _DATA
    return inner if (inner / MANIFEST).exists() else folder


def package_model(saved: SavedModel, scratch: Path, run_id: str | None = None, model_id: str | None = None) -> Path:
    """Write an MLflow model somewhere in the empty folder `scratch`, and say where."""
    keep_mlflow_offline()
    import mlflow.pyfunc
    from mlflow.models import Model

    # MLflow asks for an input example, but the user's rows are not ours to publish.
    warnings.filterwarnings("ignore", message=".*An input example was not provided")
    saved.write(data := scratch / _DATA)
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


def _signature(saved: SavedModel) -> Any:
    """Names without types: MLflow's type check turns down frames that trained the model, and ours does not."""
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, Schema

    target = saved.schema.target
    if len(target.names) > 1:
        outputs = [ColSpec("double", f"prediction_{name}") for name in target.names]
    else:
        types = {str: "string", int: "long", bool: "boolean", float: "double"}
        outputs = [ColSpec(types[type(target.labels[0]) if target.labels else float], "prediction")]
        outputs += [ColSpec("double", f"proba_{label}") for label in target.labels]
    if isinstance(saved.schema, ImageSchema):
        return ModelSignature(Schema([ColSpec(AnyType(), mlflow_loader.IMAGE_COLUMN)]), Schema([*outputs]))
    names = [column.name for column in saved.schema.inputs]
    # A frame made from an array has the numbers 0, 1, ... for names, which MLflow would not match to "0", "1", ...
    named = not any(name.isdigit() for name in names)
    return ModelSignature(Schema([ColSpec(AnyType(), name) for name in names]) if named else None, Schema([*outputs]))


@cache
def _code_archive() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("treetune/__init__.py", "")
        for package in ("inputs", "models"):
            root = Path(str(import_module(f"treetune.{package}").__file__)).parent
            for path in sorted(set(root.rglob("*.py")) - set(root.glob("onnx/*.py"))):
                archive.writestr(f"treetune/{package}/{path.relative_to(root).as_posix()}", path.read_bytes())
    return buffer.getvalue()
