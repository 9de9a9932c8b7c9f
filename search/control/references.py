"""From what a user calls a model (a job, a pick, an MLflow URI or a folder) to the saved model."""

from pathlib import Path

from treetune.models.saved import MANIFEST, SavedModel
from treetune.search.control.jobs import find_job
from treetune.search.promotion.job_pick import DEFAULT_PICK, JobPick
from treetune.search.tracking.client import open_client
from treetune.search.tracking.downloads import download_model
from treetune.search.tracking.logged_models import saved_model_folder


def find_pick(reference: str) -> JobPick:
    """Return the model that JOB, JOB:PICK or JOB:TRIAL names, or raise an `InputError` with the choices."""
    name, _, pick = reference.partition(":")
    chosen = JobPick(find_job(name), pick or DEFAULT_PICK)
    chosen.require_exists()
    return chosen


def read_model(reference: str | Path) -> SavedModel:
    """Read the model that `reference` names. A folder that holds a model comes before a job of the same name."""
    text = str(reference)
    if text.startswith(("models:/", "runs:/")):
        return download_model(open_client(), text)
    folder = saved_model_folder(Path(reference).expanduser())
    if isinstance(reference, Path) or "/" in text or (folder / MANIFEST).exists():
        return SavedModel.read(folder)
    return find_pick(text).read()
